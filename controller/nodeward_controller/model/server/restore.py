"""What a restored database may no longer be trusted with. The world has gone on since its backup was made."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

from nodeward_common.api.resources import Mode, OperationState
from nodeward_controller.model.intent import ClusterIntent, Moment, NodeIntent, Phase, Stage
from nodeward_controller.model.operations import Operation, OperationCause


def of_node(intent: NodeIntent) -> NodeIntent:
    """Nothing is released or destroyed until a person asks again."""
    holds = tuple(replace(hold, expires_at=None) for hold in intent.holds)
    intent = replace(intent, holds=holds, releasing=frozenset(), lifting={})
    return intent.at(Stage.JOINED) if intent.owned else intent


def of_cluster(intent: ClusterIntent, nodes: Iterable[NodeIntent]) -> ClusterIntent:
    sizes = Counter(node.owned.pool for node in nodes if node.owned)
    pools = {name: spec.model_copy(update={"count": sizes[name]}) for name, spec in intent.pools.items()}
    phase = Phase.BUILT if intent.phase is Phase.UNBUILT and pools else intent.phase
    if phase is Phase.DELETED:
        return intent
    return replace(intent, mode=Mode.OBSERVE, pools=pools, phase=phase)


def of_operation(operation: Operation, now: Moment) -> Operation:
    cause = OperationCause.RESTORED()
    return replace(operation, state=OperationState.CANCELLED, cause=cause, waiting_for=(), finished=now)
