"""`explain`: one node's story, and the next command."""

from collections.abc import Iterator

import typer

from nodeward import output
from nodeward.client import Client, path
from nodeward.options import ClusterName, Json
from nodeward_common.durations import format_duration
from nodeward_common.resources import Agent, AgentState, Event, Hold, Node, Page, SchedulerView
from nodeward_common.text import count

app = typer.Typer()

_LATEST_EVENTS = 8


@app.command()
def explain(node: str, cluster: ClusterName = None, as_json: Json = False) -> None:
    """Say why a node has its status, and what to do next."""
    client = Client()
    name = client.cluster_name(cluster)
    found = client.get(Node, path("clusters", name, "nodes", node))
    if as_json:
        output.as_json(found)
        return
    output.line(f"{found.name} is ", output.state(found.status), f": {found.status_message}")
    output.line()
    output.table((), _facts(found), indent=2)
    if found.checks:
        output.heading("Checks")
        output.table((), _checks(found), indent=2)
    if events := client.get(Page[Event], path("clusters", name, "events"), node=node, limit=_LATEST_EVENTS).items:
        output.heading("Lately")
        output.table((), ((output.when(each.time), each.actor, each.message) for each in reversed(events)), indent=2)
    if found.next_step:
        output.heading("Next")
        output.line(f"  {found.next_step}")


def _facts(node: Node) -> Iterator[tuple[str, output.Cell]]:
    yield "pool", node.pool
    yield "health", output.state(node.health)
    yield "schedulable", "yes" if node.schedulable else "no"
    yield "agent", _agent(node.agent)
    for scheduler in node.schedulers:
        yield scheduler.name, _scheduler(scheduler)
    if node.gpus:
        models = ", ".join(sorted({gpu.model for gpu in node.gpus if gpu.model}))
        yield "GPUs", f"{len(node.gpus)} {models}"
    for hold in node.holds:
        yield "hold", _hold(hold)
    if node.automation:
        yield "automation", node.automation
    if node.recent_faults:
        yield "history", f"{count(node.recent_faults, 'confirmed fault')} in seven days"


def _checks(node: Node) -> Iterator[tuple[output.Cell, ...]]:
    for check in node.checks:
        marks = "".join(f"({word}) " for word, applies in (("fatal", check.fatal), ("muted", check.muted)) if applies)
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


def _hold(hold: Hold) -> str:
    left = "" if hold.expires_in_seconds is None else f", expires in {format_duration(hold.expires_in_seconds)}"
    why = f": {hold.reason}" if hold.reason else ""
    return f"{hold.name}, by {hold.actor} {format_duration(hold.age_seconds)} ago{left}{why}"
