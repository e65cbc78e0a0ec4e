"""Which machines come and go when a pool changes size."""

from collections.abc import Collection, Iterable, Iterator, Mapping

from nodeward_common.api.orders import PoolSpec
from nodeward_common.api.resources import AgentState, NodeStatus
from nodeward_common.protocol.health import Status
from nodeward_controller.model.intent import NodeIntent
from nodeward_controller.model.nodes.node import ClusterFacts, Doubt, Node
from nodeward_controller.model.reasons import Code, Reason


class PoolChange(Code):
    ADD_POOL = "add pool {pool}: {count} of {instance_type}{order:after=, }"
    DELETE_POOL = "delete pool {pool}"
    SCALE_POOL = "scale pool {pool} from {old} to {new}"
    CHANGE_POOL = "change {field} of pool {pool} from {old} to {new}"
    NOT_AT_PROVIDER = "the provider does not list it"
    NOT_IN_SCHEDULER = "{scheduler} does not list it"


def shrinking(pools: Mapping[str, PoolSpec], counts: Mapping[str, int]) -> list[str]:
    """The pools that at these counts lose some of their machines, and so must choose which."""
    return [name for name, spec in pools.items() if 0 < counts.get(name, 0) < spec.count]


def leaving_order(node: Node, intent: NodeIntent, busy: Collection[str]) -> tuple[bool, bool, int]:
    """Broken nodes first, then idle ones, then the newest."""
    return not _is_broken(node), node.name in busy, -intent.ownership.serial if intent.ownership else 0


def _is_broken(node: Node) -> bool:
    verdict = node.verdict
    return (
        verdict.status is NodeStatus.NOT_READY or verdict.agent is AgentState.SILENT or node.intent.held_automatically
    )


def fresh_names(prefix: str, after: int, taken: Collection[str]) -> Iterable[tuple[int, str]]:
    """Serials and the names made from them. A serial is never used twice in the life of a cluster."""
    while True:
        after += 1
        if (name := f"{prefix}-{after}") not in taken:
            yield after, name


def difference(
    before: Mapping[str, PoolSpec], after: Mapping[str, PoolSpec], deleted: Collection[str]
) -> Iterator[Reason]:
    for name, new in after.items():
        if (old := before.get(name)) is None:
            order = "first" if new.control_plane else None
            yield PoolChange.ADD_POOL(pool=name, count=new.count, instance_type=new.instance_type, order=order)
        elif name in deleted:
            yield PoolChange.DELETE_POOL(pool=name)
        else:
            if old.count != new.count:
                yield PoolChange.SCALE_POOL(pool=name, old=old.count, new=new.count)
            for field in ("min_count", "max_count", "schedulers"):
                if getattr(old, field) != getattr(new, field):
                    yield PoolChange.CHANGE_POOL(
                        pool=name, field=field, old=getattr(old, field), new=getattr(new, field)
                    )


def why_not_joined(node: Node, spec: PoolSpec, facts: ClusterFacts, *, listed_by_provider: bool) -> Reason | None:
    if not listed_by_provider:
        return PoolChange.NOT_AT_PROVIDER()
    default = () if spec.control_plane else facts.schedulers
    required = default if spec.schedulers is None else spec.schedulers
    for scheduler, problem in facts.schedulers.items():
        listing = node.listings.get(scheduler)
        if problem and (scheduler in required or listing):
            return Doubt.SCHEDULER_UNREADABLE(scheduler=scheduler, error=problem)
        if listing is None and scheduler in required:
            return PoolChange.NOT_IN_SCHEDULER(scheduler=scheduler)
        if listing and listing.problem:
            return Doubt.SCHEDULER_NOT_READY(problem=listing.problem)
    return None if is_healthy(node) else node.verdict.doubt


def is_healthy(node: Node) -> bool:
    return node.verdict.health in (Status.OK, Status.WARN)
