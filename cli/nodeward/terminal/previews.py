"""Showing what an order would do. Nothing is left out, however long the list."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from nodeward.terminal import output
from nodeward_common import hostlist
from nodeward_common.api.resources import NodePreview, Preview, Workload
from nodeward_common.durations import format_duration
from nodeward_common.text import count

_MOST_URGENT_FIRST = ("blocked", "wait", "evict", "stay")
_FATES = {"evict": "to evict", "wait": "to wait for", "blocked": "blocked"}


def show_preview(preview: Preview) -> None:
    for change in preview.changes:
        output.line(change)
    if not (preview.changes or preview.nodes):
        output.line("nothing needs to change")
    alike: defaultdict[str, list[NodePreview]] = defaultdict(list)
    for node in preview.nodes:
        alike[node.message].append(node)
    for message, nodes in alike.items():
        output.line(f"{hostlist.compress(each.node for each in nodes)}: {message}")
        show_workloads(by_urgency(each for node in nodes for each in node.workloads), with_nodes=len(nodes) > 1)


def at_stake(preview: Preview) -> list[str]:
    """Such as "3 pods to evict". A job that spans nodes counts once."""
    distinct = {(each.action, each.kind, each.name) for node in preview.nodes for each in node.workloads}
    tally = sorted(Counter((action, kind) for action, kind, _ in distinct).items())
    return [
        f"{count(many, kind)} {_FATES[fate]}" for fate in _FATES for (action, kind), many in tally if action == fate
    ]


def by_urgency(workloads: Iterable[Workload]) -> list[Workload]:
    return sorted(workloads, key=lambda each: _MOST_URGENT_FIRST.index(each.action))


def show_workloads(workloads: Iterable[Workload], *, with_nodes: bool = False) -> None:
    rows = (
        (output.state(each.action), each.kind, each.name, *([f"on {each.node}"] if with_nodes else []), _why(each))
        for each in workloads
    )
    output.table((), rows, indent=2)


def _why(workload: Workload) -> str:
    if workload.time_limit_seconds is None:
        return workload.reason + (", with no time limit" if workload.kind == "job" else "")
    until = f", until {output.when(workload.ends_at)}" if workload.ends_at else ""
    return f"{workload.reason}, with a time limit of {format_duration(workload.time_limit_seconds)}{until}"
