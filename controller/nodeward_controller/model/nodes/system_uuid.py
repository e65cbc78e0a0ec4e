"""The UUID in a machine's firmware, which its operating system and its BMC both show."""

import contextlib
from uuid import UUID

from nodeward_controller.model.nodes.node import Node
from nodeward_controller.model.nodes.presence import begins_by_saying

_PLACEHOLDERS = (
    UUID(int=0),
    UUID(int=2**128 - 1),
    UUID("03000200-0400-0500-0006-000700080009"),
    UUID("12345678-1234-5678-90ab-cddeefaabbcc"),
)
"""What boards show when their maker has set none."""


def parse(text: object) -> UUID | None:
    """None unless it can tell one machine from another."""
    with contextlib.suppress(ValueError):
        if isinstance(text, str) and not any(is_same(UUID(text), each) for each in _PLACEHOLDERS):
            return UUID(text)
    return None


def is_same(one: UUID, other: UUID) -> bool:
    """SMBIOS, IPMI and RFC 4122 each order the bytes in their own way, and BMCs mix them up."""
    return not {one.bytes, one.bytes_le}.isdisjoint({other.bytes, other.bytes[::-1]})


def of(node: Node) -> UUID | None:
    """The scheduler's word comes first, as its view of the node is what says that the node is drained."""
    if listed := _listed(node):
        return parse(listed)
    report = node.last_report()
    return parse(report.system_uuid) if report else None


def is_shown_by(node: Node, uuid: UUID) -> bool:
    """Quick enough to ask of a whole fleet."""
    text, run = str(uuid), node.presence.latest
    return _listed(node).lower() == text or (run is not None and begins_by_saying(run.report, text))


def _listed(node: Node) -> str:
    return next((each.identity.system_uuid for each in node.listings.values() if each.identity.system_uuid), "")
