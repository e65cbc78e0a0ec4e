"""Running the probe, with never more than one of it on the machine."""

import asyncio
import contextlib
import fcntl
import json
import math
import sys
from pathlib import Path

from pydantic import ValidationError

from nodeward_agent.checks.gpu.config import GpuConfig
from nodeward_agent.checks.gpu.survey import Survey
from nodeward_common.runtime.processes import StillRunning, Worker
from nodeward_common.text import one_line

_PROBE = [sys.executable, "-P", "-m", "nodeward_agent.checks.gpu.probe"]
_MAX_OUTPUT = 512 * 1024
_LOCK_POLL = 0.1


class Hung(Exception):
    """The driver does not answer."""


class Broken(Exception):
    """The probe gave no survey, which says nothing about the GPUs."""


class Prober:
    def __init__(self, state_dir: Path, *, one_off: bool) -> None:
        # The worker knows of our own child. The lock also knows of one left by an earlier agent, or by `check`.
        self._lock = state_dir / "gpu-probe.lock"
        self._worker = Worker([*_PROBE, str(self._lock)], max_output=_MAX_OUTPUT)
        self._one_off = one_off
        if not one_off:
            with contextlib.suppress(OSError):
                state_dir.mkdir(parents=True, exist_ok=True)
                self._lock.touch(mode=0o600)

    async def survey(
        self, config: GpuConfig, *, had_nvidia: bool = False, needs_ready_container: bool = False
    ) -> Survey:
        """With `needs_ready_container`, the driver is left alone unless its container is marked as ready."""
        options = {
            "root": str(config.sysfs),
            "had_nvidia": had_nvidia,
            "needs_fabric_manager": bool(config.fabric_manager),
            "needs_ready_container": needs_ready_container,
        }
        request = {"options": options, "lifetime": math.ceil(config.timeout) + 1, "stay": not self._one_off}
        try:
            async with asyncio.timeout(config.timeout):
                while self._is_locked():  # noqa: ASYNC110 - nothing tells when a lock is released
                    await asyncio.sleep(_LOCK_POLL)
                finished = await self._worker.ask(json.dumps(request))
        except (TimeoutError, StillRunning):
            raise Hung(f"NVML or the GPU driver hangs: no answer within {config.timeout:g}s") from None
        except OSError as error:
            raise Broken(f"cannot start the GPU probe: {error.strerror}") from None
        try:
            return Survey.model_validate_json(finished.stdout)
        except ValidationError:
            ending = f"signal {-finished.code}" if finished.code < 0 else f"exit code {finished.code}"
            said = one_line(finished.stderr.rstrip().rpartition("\n")[2], 150)
            raise Broken(f"the GPU probe ended with {ending} and no readings{said and ': '}{said}") from None

    def close(self) -> None:
        """The next survey starts a new probe."""
        self._worker.dismiss()

    def _is_locked(self) -> bool:
        try:
            with self._lock.open("rb") as file:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                fcntl.flock(file, fcntl.LOCK_UN)  # a child that is just starting may hold a copy of the descriptor
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False
