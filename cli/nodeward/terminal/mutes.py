"""Showing mutes, so that a fleet which only looks well does not pass for one that is."""

from collections.abc import Iterable

from nodeward.terminal import output
from nodeward_common.api.resources import Mute, NodeSummary
from nodeward_common.durations import format_duration
from nodeward_common.protocol.health import Status


def describe(mute: Mute) -> str:
    why = f": {mute.reason}" if mute.reason else ""
    return f"{mute.summary}, by {mute.actor}, {format_duration(mute.expires_in_seconds)} left{why}"


def rows(mutes: Iterable[Mute]) -> list[tuple[output.Cell, ...]]:
    return [(output.state("muted"), describe(each)) for each in mutes]


def hidden_checks(node: NodeSummary) -> list[str]:
    """Those that do not pass, and that its health leaves out."""
    return [each.name for each in node.checks if each.muted and each.status not in (Status.OK, Status.SKIPPED)]


def health(node: NodeSummary) -> output.Cell:
    return output.state("muted" if node.health is Status.OK and hidden_checks(node) else node.health)
