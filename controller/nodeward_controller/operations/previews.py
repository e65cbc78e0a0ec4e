"""Dry runs. They read, and change nothing here or in any scheduler."""

from collections import Counter
from collections.abc import Mapping

from nodeward_common.api.orders import DrainOptions
from nodeward_common.api.resources import NodePreview, Preview
from nodeward_controller.fleet.cluster import Cluster
from nodeward_controller.fleet.editor import Draft
from nodeward_controller.fleet.occupancy import workloads_on
from nodeward_controller.model.drain.drain_state import foresee
from nodeward_controller.model.drain.workloads import Fate, Workload
from nodeward_controller.model.intent import NodeIntent
from nodeward_controller.model.operations import Operation
from nodeward_controller.model.reasons import Code, Reason, several
from nodeward_controller.operations.workflow import Forecast


class Would(Code):
    PLACE_HOLD = "would place the hold {hold}"
    RELEASE_HOLD = "would release the hold {hold}"
    KEEP_HOLDS = "its holds would not change"
    EVICT_NOTHING = "would evict nothing, as a pod needs a flag"


async def preview(draft: Draft, operation: Operation, forecast: Forecast) -> Preview:
    """Describe a draft that will never be stored."""
    cluster, spent = draft.cluster, Counter[str]()
    workloads = await _workloads(cluster, forecast.drains)
    nodes = []
    for name in dict.fromkeys([*operation.nodes, *forecast.effects]):
        node, found = cluster.record_of(name), workloads.get(name, [])
        causes = [] if operation.reshapes else _changes_to_holds(node.intent, draft.intent(node))
        causes += forecast.effects.get(name, ())
        if any(workload.fate is Fate.NEEDS_FLAG for workload in found):
            causes.append(Would.EVICT_NOTHING())
        cause = several(causes, len(causes)) if causes else Would.KEEP_HOLDS()
        foreseen = foresee(name, found, spent)
        nodes.append(NodePreview(node=name, message=str(cause), cause=cause.as_cause(), workloads=foreseen))
    changes = [str(change) for change in forecast.changes]
    return Preview(kind=operation.kind, nodes=nodes, changes=changes, deletes_pools=list(forecast.deletes_pools))


async def _workloads(cluster: Cluster, drains: Mapping[str, DrainOptions]) -> dict[str, list[Workload]]:
    found: dict[str, list[Workload]] = {}
    for options in set(drains.values()):
        names = [name for name, its in drains.items() if its == options]
        found |= zip(names, await workloads_on(cluster, list(map(cluster.record_of, names)), options), strict=True)
    return found


def _changes_to_holds(before: NodeIntent, after: NodeIntent) -> list[Reason]:
    released = [Would.RELEASE_HOLD(hold=hold.name) for hold in before.holds if not after.hold(hold.name)]
    return released + [Would.PLACE_HOLD(hold=hold.name) for hold in after.holds if not before.hold(hold.name)]
