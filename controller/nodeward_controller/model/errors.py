"""The ways in which a request can be turned down."""

from nodeward_controller.model.reasons import Reason


class NotFound(Exception):
    pass


class UnknownName(NotFound):
    def __init__(self, kind: str, sentence: str, hint: str) -> None:
        super().__init__(sentence + hint)
        self.kind = kind
        self.without_hint = sentence


class Forbidden(Exception):
    pass


class Invalid(Exception):
    pass


class TooOften(Exception):
    def __init__(self, message: str, retry_after: float) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class Explained(Exception):
    def __init__(self, reason: Reason) -> None:
        super().__init__(reason)
        self.reason = reason


class Refused(Explained):
    """A guard says no."""
