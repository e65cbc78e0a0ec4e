"""`explain`: one node's story, and the next command."""

from collections.abc import Iterator

import typer

from nodeward.api.client import Client
from nodeward.arguments.options import ClusterName, Json, NodeName, Watch, aimed, aimed_message
from nodeward.errors import NodewardError
from nodeward.terminal import mutes, notes, output
from nodeward.terminal.claims import describe_claim
from nodeward.terminal.previews import by_urgency, show_workloads
from nodeward.terminal.watch import present
from nodeward_common import hostlist
from nodeward_common.api.resources import Agent, AgentState, Hold, Maintenance, Node, NodeStatus, SchedulerView
from nodeward_common.durations import format_duration
from nodeward_common.protocol.health import Status
from nodeward_common.text import count, one_line

app = typer.Typer()

_LATEST_EVENTS = 10
_LATEST_NOTES = 5
_MOST_WORKLOADS = 15


@app.command()
def explain(node: NodeName, watch: Watch = False, cluster: ClusterName = None, as_json: Json = False) -> None:
    """Show why a node has its status, what runs there, and what to do next.

    It lists the node's checks, holds, pods and jobs, the nodes that share its fault, and its recent history.
    """
    client = Client(cluster=cluster)
    present(lambda: client.node(node), lambda found: _show(client, found, cluster), as_json=as_json, watch=watch)


def _show(client: Client, node: Node, cluster: str | None) -> None:
    output.line(f"{node.name} is ", output.state(node.status), f": {node.status_message}")
    output.line()
    output.table((), [*_facts(node), *_company(client, node)], indent=2)
    notes.show(list(client.notes(node.name, limit=_LATEST_NOTES)))
    if node.checks:
        output.heading("Checks")
        output.table((), _check_rows(node), indent=2)
    if node.schedulers:
        output.heading("Running there, and what a drain would do")
        _show_workloads(client, node, cluster)
    if events := list(client.events(node=node.name, limit=_LATEST_EVENTS + 1)):
        output.heading("Story")
        if events[_LATEST_EVENTS:]:
            earlier = aimed(f"nodeward events --node {node.name} --all", cluster)
            output.paragraph(f"(for what came before: {earlier})", indent=2)
        latest = reversed(events[:_LATEST_EVENTS])
        rows = (
            (output.when(each.time), each.actor, output.quote(aimed_message(each.message, cluster, each.data)))
            for each in latest
        )
        output.table((), rows, indent=2)
    output.heading("Next")
    for step in list(_next_steps(client, node)) or ["nothing to do"]:
        output.line(f"  {aimed(step, cluster)}")  # not wrapped, so that it can be copied


def _company(client: Client, node: Node) -> Iterator[tuple[str, output.Cell]]:
    """A fault that many share is seldom the node's own."""
    for group in () if node.health is Status.OK and node.status is not NodeStatus.NOT_READY else client.problems():
        if node.name in group.nodes and (others := set(group.nodes) - {node.name}):
            rack = f" in rack {group.rack}" if group.rack else ""
            yield (
                "not alone",
                f"the same on {count(len(others), 'other node')}{rack}: {one_line(hostlist.compress(others), 200)}",
            )


def _show_workloads(client: Client, node: Node, cluster: str | None) -> None:
    if away := [view.name for view in node.schedulers if not view.reachable]:
        output.paragraph(f"not known, as {' and '.join(away)} cannot be reached", indent=2)
        return
    try:
        workloads = by_urgency(client.workloads(node.name))
    except NodewardError as error:  # the rest of the story matters most when a scheduler is in trouble
        output.paragraph(f"not known: {error}", indent=2)
        return
    show_workloads(workloads[:_MOST_WORKLOADS])
    if not workloads:
        output.line("  nothing")
    elif rest := workloads[_MOST_WORKLOADS:]:
        output.line(aimed(f"  and {len(rest)} more: nodeward drain {node.name} --dry-run", cluster))


def _next_steps(client: Client, node: Node) -> Iterator[str]:
    for operation in client.operations(finished=False):
        if operation.cluster == client.cluster_name() and node.name in operation.nodes:
            yield f"its {operation.kind} is {operation.state}: nodeward op show {operation.id}"
    if node.next_step:
        yield node.next_step
    if hidden := mutes.hidden_checks(node):
        yield f"see who muted {' and '.join(hidden)}, and for how long: nodeward automation status"
    if node.status is not NodeStatus.RUNNING:
        for incident in client.incidents(node.name, is_open=True, limit=1):
            yield f"whom its fault has hit: nodeward incidents show {incident.id}"
    if any(check.fatal for check in node.checks):
        yield f"for an RMA: nodeward evidence {node.name}"


def _facts(node: Node) -> Iterator[tuple[str, output.Cell]]:
    yield "pool", node.pool
    if node.rack:
        yield "rack", node.rack
    if node.nvlink_domain not in (None, node.rack):
        yield "NVLink domain", node.nvlink_domain
    yield "health", mutes.health(node)
    yield "schedulable", "yes" if node.schedulable else "no"
    yield "agent", _agent(node.agent)
    for scheduler in node.schedulers:
        yield scheduler.name, _scheduler(scheduler)
    if node.gpus:
        models = ", ".join(sorted({gpu.model for gpu in node.gpus if gpu.model}))
        yield "GPUs", f"{len(node.gpus)} {models}"
    for hold in node.holds:
        yield "hold", _hold(hold)
        if hold.overdue:
            yield "", f"it is past its expiry, and stays as {hold.overdue}"
    yield from (("planned", _planned(each)) for each in node.maintenance)
    for claim in node.claims:
        yield "claim", describe_claim(claim)
    if node.automation:
        yield "automation", node.automation
    if node.recent_faults:
        yield "history", f"{count(node.recent_faults, 'confirmed fault')} in seven days"


def _check_rows(node: Node) -> Iterator[tuple[output.Cell, ...]]:
    for check in node.checks:
        words = ((f"from {check.source}", check.source != "agent"), ("fatal", check.fatal), ("muted", check.muted))
        marks = "".join(f"({word}) " for word, applies in words if applies)
        yield check.name, output.state(check.status), marks + check.message
        for finding in check.findings:
            if finding.message not in check.message:
                repeats = f" ({finding.count:,} times)" if finding.count > 1 else ""
                yield "", output.state(finding.status), finding.message + repeats


def _agent(agent: Agent) -> str:
    if agent.state is AgentState.NONE:
        return "has never reported"
    heard = "" if agent.heard_seconds_ago is None else f", last heard {format_duration(agent.heard_seconds_ago)} ago"
    return f"{agent.state}, version {agent.version}{heard}"


def _scheduler(view: SchedulerView) -> str:
    openness = "schedulable" if view.schedulable else view.outside_cordon or "closed by our hold"
    return f"{'' if view.reachable else 'unreachable; when last read: '}{view.problem or 'ready'}, {openness}"


def _planned(work: Maintenance) -> str:
    times = output.span_ahead(work.at, work.until)
    return f"{times}: {work.kind} by {work.by}" + (f" ({work.reason})" if work.reason else "")


def _hold(hold: Hold) -> str:
    seconds = hold.expires_in_seconds
    left = "" if seconds is None or hold.overdue else f", expires in {format_duration(seconds)}"
    why = f": {hold.reason}" if hold.reason else ""
    return f"{hold.name}, by {hold.actor} {format_duration(hold.age_seconds)} ago{left}{why}"
