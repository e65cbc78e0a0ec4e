"""Nodeward's Python client. What `__all__` and `nodeward.models` name is public, and all other modules are internal."""

from typing import TYPE_CHECKING

from nodeward.errors import (
    Denied,
    Invalid,
    NodewardError,
    NotFound,
    OperationFailed,
    Refused,
    StillRunning,
    Unreachable,
)

__all__ = [
    "Client",
    "Denied",
    "Invalid",
    "NodewardError",
    "NotFound",
    "OperationFailed",
    "Refused",
    "StillRunning",
    "Unreachable",
]

if TYPE_CHECKING:
    from nodeward.api.client import Client
else:

    def __getattr__(name: str) -> type:
        """The client is imported on first use, as the `nodeward` command passes through here before it needs one."""
        if name != "Client":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from nodeward.api.client import Client

        return Client
