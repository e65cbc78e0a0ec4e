"""Which machines come and go when a pool changes size."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from nodeward_common.api.orders import PoolSpec
from nodeward_common.api.resources import AgentState, NodeStatus
from nodeward_common.protocol.health import Status
from nodeward_common.text import count, some
from nodeward_controller.model.errors import Refused
from nodeward_controller.model.intent import NodeIntent
from nodeward_controller.model.nodes.node import ClusterFacts, Node


def shrinking(pools: Mapping[str, PoolSpec], counts: Mapping[str, int]) -> list[str]:
    """The pools that at these counts lose some of their machines, and so must choose which."""
    return [name for name, spec in pools.items() if 0 < counts.get(name, 0) < spec.count]


def choose_victims(members: Sequence[tuple[Node, NodeIntent]], number: int, busy: Collection[str]) -> list[Node]:
    """Broken nodes first, then idle ones, then the newest. Never one that a person holds."""
    free = [(node, intent) for node, intent in members if not _is_kept(node, intent)]
    if len(free) < number:
        kept = some(node.name for node, intent in members if _is_kept(node, intent))
        raise Refused(f"{count(number, 'node')} would have to go, but people hold or have cordoned {kept}")

    def order(member: tuple[Node, NodeIntent]) -> tuple[bool, bool, int]:
        node, intent = member
        return not _is_broken(node), node.name in busy, -intent.ownership.serial if intent.ownership else 0

    return [node for node, _ in sorted(free, key=order)[:number]]


def _is_broken(node: Node) -> bool:
    verdict = node.verdict
    return (
        verdict.status is NodeStatus.NOT_READY or verdict.agent is AgentState.SILENT or node.intent.held_automatically
    )


def _is_kept(node: Node, intent: NodeIntent) -> bool:
    return bool(intent.personal_holds or node.outside_cordons or node.ignored)


def fresh_names(prefix: str, after: int, taken: Collection[str]) -> Iterable[tuple[int, str]]:
    """Serials and the names made from them. A serial is never used twice in the life of a cluster."""
    while True:
        after += 1
        if (name := f"{prefix}-{after}") not in taken:
            yield after, name


def difference(
    before: Mapping[str, PoolSpec], after: Mapping[str, PoolSpec], deleted: Collection[str]
) -> Iterator[str]:
    for name, new in after.items():
        if (old := before.get(name)) is None:
            yield f"add pool {name}: {new.count} of {new.instance_type}" + (", first" if new.control_plane else "")
        elif name in deleted:
            yield f"delete pool {name}"
        else:
            if old.count != new.count:
                yield f"scale pool {name} from {old.count} to {new.count}"
            for field in ("min_count", "max_count", "schedulers"):
                if getattr(old, field) != getattr(new, field):
                    yield f"change {field} of pool {name} from {getattr(old, field)} to {getattr(new, field)}"


def why_not_joined(node: Node, spec: PoolSpec, facts: ClusterFacts, *, listed_by_provider: bool) -> str | None:
    if not listed_by_provider:
        return "the provider does not list it"
    default = () if spec.control_plane else facts.schedulers
    required = default if spec.schedulers is None else spec.schedulers
    for scheduler, problem in facts.schedulers.items():
        listing = node.listings.get(scheduler)
        if problem and (scheduler in required or listing):
            return f"cannot read {scheduler}: {problem}"
        if listing is None and scheduler in required:
            return f"{scheduler} does not list it"
        if listing and listing.problem:
            return listing.problem
    return None if is_healthy(node) else node.verdict.doubt


def is_healthy(node: Node) -> bool:
    return node.verdict.health in (Status.OK, Status.WARN)
