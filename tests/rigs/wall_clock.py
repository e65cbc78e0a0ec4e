"""A wall clock of a program's own, which a test can step. libfaketime leaves its monotonic clocks as they are."""

from pathlib import Path

from tests.rigs.tools import missing


class WallClock:
    """Programs that are started with `env` read it."""

    def __init__(self, file: Path, days: int = 0) -> None:
        library = next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"), None)
        self.env = {
            "LD_PRELOAD": str(library or missing("libfaketime", "run `sudo tests/rigs/install.sh`")),
            "FAKETIME_TIMESTAMP_FILE": str(file),
            "FAKETIME_CACHE_DURATION": "1",
            "FAKETIME_DONT_FAKE_MONOTONIC": "1",
        }
        self._file = file
        self.set(days)

    def set(self, days: int) -> None:
        """To so many days from the true time. It shows within two seconds."""
        draft = self._file.with_suffix(".draft")
        draft.write_text(f"{days:+}d\n")
        draft.rename(self._file)
