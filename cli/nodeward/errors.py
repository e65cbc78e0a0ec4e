"""What the client raises. The text of each is a sentence that names the cause."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from nodeward_common.api.resources import Cause, Operation


class NodewardError(Exception):
    """The base of all the others, and by itself a failure inside the controller or a scheduler."""


class Invalid(NodewardError):
    """An argument or a setting is wrong. Nothing was changed."""


class NotFound(NodewardError):
    """Nothing has that name. Nothing was changed."""


class Denied(NodewardError):
    """The token is missing or unknown, or its role is too low."""


class Refused(NodewardError):
    """A guard says no. Nothing was changed."""

    def __init__(self, message: str = "", cause: "Cause | None" = None) -> None:
        super().__init__(message)
        self.cause = cause


class Unreachable(NodewardError):
    """No controller answers, or none can serve just now."""


class _Unsuccessful(NodewardError):
    def __init__(self, operation: "Operation") -> None:
        super().__init__(operation)
        self.operation = operation


class OperationFailed(_Unsuccessful):
    """The operation has failed, or was cancelled."""

    def __str__(self) -> str:
        return f"{self.operation.kind} {self.operation.state}: {self.operation.message}"


class StillRunning(_Unsuccessful):
    """The wait has ended, and the operation goes on."""

    def __str__(self) -> str:
        return f"still {self.operation.state}: {self.operation.message}"
