"""What `check set` and `check unset` send and get."""

from typing import Literal

from nodeward_common.api.orders import Lifetime, NodeOrder
from nodeward_common.protocol.health import Record


class UnsetCheck(NodeOrder):
    """It begins no operation, so it has no dry run."""

    dry_run: Literal[False] = False
    if_digest: None = None


class SetCheck(UnsetCheck):
    status: Literal["ok", "warn", "fail"]
    message: str = ""
    """Its first 500 characters are kept."""
    ttl: Lifetime | None = None
    """After this long the result is unknown. With none, it stands until it is set again or unset."""


class CheckChange(Record):
    check: str
    nodes: list[str]
    """Those on which it was set, or from which it was removed."""
