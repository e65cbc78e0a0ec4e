"""The time that the driver and its links get to come up: after a boot, and again after the driver was unloaded."""

from nodeward_agent.checks.gpu.survey import Survey
from nodeward_agent.state import Remembered, StateFile

_DRIVER_GONE = (9, 12)  # no module, or no library


class DriverHistory(Remembered):
    """It is stored, so that a restart of the agent neither ends a grace nor renews it."""

    boot_id: str = ""
    works: bool = False
    """It has answered since the grace began."""
    in_container: bool = False
    """Its container was marked as ready then."""
    grace_began: float = 0.0


class Grace:
    def __init__(self, file: StateFile[DriverHistory], boot_id: str, length: float, *, one_off: bool) -> None:
        """A `one_off` command begins no grace: it stores nothing, so each would begin another."""
        self._may_begin = not one_off
        self._file = file
        self._boot_id = boot_id
        self._length = length

    def holds(self, survey: Survey, now: float) -> bool:
        """Take in a survey made at the uptime `now`."""
        history = self._history
        if survey.error is None and survey.gpus:
            history = history.model_copy(update={"works": True, "in_container": survey.container_ready})
        elif survey.error in _DRIVER_GONE and history.works and self._may_begin:
            history = history.model_copy(update={"works": False, "grace_began": now})
        if history != self._history:
            self._file.save(history)
        return now - history.grace_began < self._length

    def needs_ready_container(self, now: float) -> bool:
        """The GPU Operator takes its mark away before it unloads the driver, which fails while anything uses NVML."""
        history = self._history
        allowed = self._may_begin if history.works else now - history.grace_began < self._length
        return history.in_container and allowed

    @property
    def _history(self) -> DriverHistory:
        return self._file.value if self._file.value.boot_id == self._boot_id else DriverHistory(boot_id=self._boot_id)
