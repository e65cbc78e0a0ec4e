"""`apply`: create the cluster that a document declares, or bring it in line through a child for each pool."""

from collections.abc import Collection

from nodeward_common.api import orders
from nodeward_common.api.orders import PoolSpec
from nodeward_controller.fleet.draft import Draft
from nodeward_controller.model.errors import Invalid, Refused
from nodeward_controller.model.intent import Phase
from nodeward_controller.model.operations import Operation
from nodeward_controller.model.reasons import Code
from nodeward_controller.operations import pool_orders
from nodeward_controller.operations.steps import resize
from nodeward_controller.operations.workflow import Workflow, flags_of
from nodeward_controller.operations.workflows import create, pool_add, pool_delete
from nodeward_controller.operations.workflows.scale import SCALE

APPLY = Workflow("apply", orders.EvictionFlags, {}, resize.forecast)


class Applying(Code):
    POOLS_DROPPED = "the document lacks the pool {pools:list}; to delete it, set allow_deletion"


async def submit(
    draft: Draft, order: orders.Apply, actor: str, *, is_new: bool = False, busy: Collection[str] = ()
) -> Operation:
    document, provider = order.document, pool_orders.provider(draft, "made")
    if document.provider != provider.name:
        raise Invalid(f"provider: cluster {document.name} has the provider {provider.name}, which cannot change")
    pool_orders.require_no_deletion(draft)
    wanted = {pool.name: pool_orders.checked(draft, pool.spec()) for pool in document.pools}
    if is_new or draft.cluster_intent.phase is Phase.UNBUILT:
        return create.begin(draft, wanted, actor, order.reason)
    before = draft.cluster_intent.pools
    if (dropped := sorted(before.keys() - wanted.keys())) and not (order.allow_deletion or order.dry_run):
        raise Refused(Applying.POOLS_DROPPED(pools=dropped))
    whole = APPLY.begin(draft, flags_of(order), actor, order.reason)
    for name, spec in wanted.items():
        if name not in before:
            await pool_add.begin(draft, spec, actor, order.reason, whole.id)
        elif spec != before[name]:
            await _restate(draft, whole, order, before[name], spec, busy)
    for name in sorted(dropped, key=lambda name: before[name].control_plane):
        await pool_delete.submit(draft, order, actor, pool=name, parent=whole.id)
    return whole


async def _restate(
    draft: Draft, whole: Operation, order: orders.Apply, old: PoolSpec, new: PoolSpec, busy: Collection[str]
) -> None:
    for key in ("instance_type", "control_plane"):
        if getattr(old, key) != getattr(new, key):
            raise Invalid(f"pool {new.name}: {key} cannot change; add a pool with another name, and drop this one")
    if new.count == old.count:
        pool_orders.require_idle(draft, new.name)
        pool_orders.set_pool(draft, new)
    else:
        await pool_orders.resize(draft, SCALE, new, order, whole.actor, parent=whole.id, busy=busy)
