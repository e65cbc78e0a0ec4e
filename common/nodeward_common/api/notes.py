"""Notes that people leave on a node or an incident. A note holds nothing and changes nothing."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import AfterValidator

from nodeward_common.api.orders import NodeOrder, Reason
from nodeward_common.config import Section
from nodeward_common.protocol.health import Record


def _not_blank(text: str) -> str:
    if not text.strip():
        raise ValueError("must not be empty")
    return text.strip()


class IncidentNote(Section):
    text: Annotated[Reason, AfterValidator(_not_blank)]


class NodeNote(IncidentNote, NodeOrder):
    """It begins no operation, so it has no dry run, and its text is its reason."""

    reason: Literal[""] = ""
    dry_run: Literal[False] = False
    if_digest: None = None


class Note(Record):
    time: datetime
    actor: str
    node: str
    incident: int | None
    """Set if it was left on an incident of the node."""
    text: str
