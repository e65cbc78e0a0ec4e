"""What was last observed of a node, kept so that a restarted controller does not take it for healthy or new."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from nodeward_common.protocol.health import Status
from nodeward_controller.model.intent import Moment, NodeIntent
from nodeward_controller.model.nodes import inventory
from nodeward_controller.model.nodes.identity import UNIDENTIFIED, MachineIdentity
from nodeward_controller.model.nodes.node import Node, Succession, Verdict
from nodeward_controller.model.nodes.observations import Check, Listing
from nodeward_controller.model.nodes.presence import AgentRun, Summary
from nodeward_controller.model.tests.rules import Occasion


@dataclass(frozen=True, slots=True)
class NodeSnapshot:
    """This class and its parts are the stored format, so a new field needs a default."""

    pool: str
    joined: bool
    retired: bool
    listings: Mapping[str, Listing]
    summary: Summary | None
    silent: bool
    conflict: bool
    identity: MachineIdentity = UNIDENTIFIED
    succession: Succession | None = None
    arrivals: tuple[Occasion, ...] = ()
    agent_name: str | None = None
    retired_at: float | None = None
    """In seconds since 1970, as it expires with the history."""
    signals: tuple[Check, ...] = ()


def sight(node: Node, now: float) -> tuple[NodeSnapshot, bytes]:
    run = node.presence.spokesman(now)
    sighting = NodeSnapshot(
        pool=node.verdict.pool,
        joined=node.joined,
        retired=node.retired,
        listings={name: replace(it, labels={}) if it.labels else it for name, it in node.listings.items()},
        summary=run.summary if run else None,
        silent=node.presence.silent,
        conflict=node.verdict.conflict,
        identity=node.identity,
        succession=node.succession,
        arrivals=node.arrivals,
        agent_name=node.agent_name,
        signals=node.signals,
    )
    return sighting, run.report if run else b""


def sight_retired(node: Node, intent: NodeIntent, now: Moment) -> tuple[NodeSnapshot, bytes]:
    """With no hold to explain, its report goes, and so do the checks that a silent agent's would show as unknown."""
    sighting, report = sight(node, now.clock)
    sighting = replace(sighting, retired=True, retired_at=now.wall.timestamp())
    if intent.holds or not sighting.summary:
        return sighting, report
    failing = tuple(check for check in sighting.summary.checks if check.status is Status.FAIL)
    return replace(sighting, summary=replace(sighting.summary, checks=failing)), b""


def recall_identity(node: Node, old: NodeSnapshot) -> None:
    """For a node that was taken in as blank, and has had only its first observations since."""
    if not node.listings:
        node.joined, node.verdict = old.joined, replace(node.verdict, pool=old.pool)
    if node.intent.owned:
        return
    if not node.identity.is_another_than(old.identity):
        node.identity = old.identity.updated(node.identity)
    elif not node.intent.holds:  # the old machine had none, so none may be released as its
        node.succession = Succession.AGENT


def restore(name: str, intent: NodeIntent, sighting: NodeSnapshot, report: bytes, now: float) -> Node:
    node = Node(name, intent, listings=dict(sighting.listings), joined=sighting.joined, retired=sighting.retired)
    node.verdict, node.identity, node.succession = Verdict(pool=sighting.pool), sighting.identity, sighting.succession
    node.agent_name, node.signals, node.arrivals = sighting.agent_name, sighting.signals, sighting.arrivals
    if sighting.summary:
        summary = replace(sighting.summary, inventory=inventory.shared(sighting.summary.inventory))
        run = AgentRun("", summary, report)  # it matches no message, so the agent has to prove itself again
        node.presence.runs.append(run)
        node.presence.silent = sighting.silent
        if sighting.conflict:
            node.presence.conflict_until = now + run.patience
    return node
