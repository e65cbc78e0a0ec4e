"""What the agent remembers across restarts: one small versioned JSON file a subject, in `state_dir`."""

import contextlib
import logging
import threading
from pathlib import Path
from typing import Generic, TypeVar

from pydantic import ValidationError

from nodeward_common.protocol.health import Record
from nodeward_common.runtime.files import write_atomically

log = logging.getLogger(__name__)

RUNTIME_DIR = Path("/run/nodeward-agent")

_PATIENCE = 1.0


class Remembered(Record):
    """The content of a state file. Every field needs a default, so that files from earlier releases still open."""

    version: int = 1


Content = TypeVar("Content", bound=Remembered)


class StateFile(Generic[Content]):
    """A value and its file. While the disk takes no writes, the value is at `fallback`, or at worst only in memory."""

    def __init__(self, path: Path, fallback: Path, model: type[Content], *, read_only: bool) -> None:
        self._path = path
        self._fallback = fallback
        self._read_only = read_only
        self._unsaved = False
        self._writing = False
        self._lock = threading.Lock()
        self.value = model()
        self.existed = False
        self.damaged = False
        self.only_in_memory = False
        for place in (fallback, path):  # a fallback is there only while it is the newer one
            try:
                self.value = model.model_validate_json(place.read_bytes())
            except (FileNotFoundError, NotADirectoryError):
                pass
            except OSError as error:
                self.damaged = True
                log.warning("cannot read %s: %s", place, error.strerror)
            except ValidationError:
                self.damaged = True
                log.warning("%s is damaged, so its content is not used", place)
            else:
                self.existed = True
                break

    def save(self, value: Content) -> None:
        """Returns once the value is on disk, unless the disk hangs: that is the moment to report, not to wait."""
        with self._lock:
            unchanged = self.existed and value == self.value and not self._unsaved
            self.value = value
            if unchanged or self._read_only or self._writing:
                return
            self._writing = True
        writer = threading.Thread(target=self._write_until_current, daemon=True)
        writer.start()
        writer.join(_PATIENCE)

    def _write_until_current(self) -> None:
        while True:
            value = self.value
            self._write(value)
            with self._lock:
                if self.value is value:
                    self._writing = False
                    return

    def _write(self, value: Content) -> None:
        try:
            write_atomically(self._path, value.model_dump_json().encode(), durable=True)
        except (OSError, ValueError) as error:
            if not self._unsaved:
                log.warning("cannot write %s: %s", self._path, error)
            self._unsaved = True
            self._write_fallback(value)
        else:
            self.existed, self._unsaved, self.only_in_memory = True, False, False
            with contextlib.suppress(OSError):
                self._fallback.unlink()

    def _write_fallback(self, value: Content) -> None:
        try:
            write_atomically(self._fallback, value.model_dump_json().encode())
        except (OSError, ValueError) as error:
            if not self.only_in_memory:
                log.warning("cannot fall back on %s: %s", self._fallback, error)
            self.only_in_memory = True
        else:
            self.only_in_memory = False


class StateDir:
    def __init__(self, folder: Path, *, read_only: bool = False) -> None:
        """`read_only` is for one-off commands, which must not disturb a running agent."""
        self.folder = folder
        self.fallback = RUNTIME_DIR / folder.resolve().relative_to("/")
        """In memory until the next boot, for when the disk is full or read-only."""
        self.read_only = read_only

    def open(self, subject: str, model: type[Content]) -> StateFile[Content]:
        name = f"{subject}.json"
        return StateFile(self.folder / name, self.fallback / name, model, read_only=self.read_only)
