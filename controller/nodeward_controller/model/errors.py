"""The ways in which a request can be turned down. Each carries a sentence that names the cause."""


class NotFound(Exception):
    pass


class Invalid(Exception):
    pass


class Refused(Exception):
    """A guard says no."""
