"""What a person can ask of pools and clusters. Counts, victims and the operation are stored together."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from nodeward_common.api import orders
from nodeward_common.api.orders import PoolSpec
from nodeward_common.text import count, some
from nodeward_controller.fleet.editor import Draft
from nodeward_controller.fleet.provider import ProviderSpec
from nodeward_controller.fleet.sunk import SunkWatch
from nodeward_controller.model.clusters import pool_size
from nodeward_controller.model.clusters.sunk import SunkMode
from nodeward_controller.model.errors import Invalid, Refused
from nodeward_controller.model.intent import REMOVAL_HOLD, Hold, Phase, Stage
from nodeward_controller.model.nodes import selection
from nodeward_controller.model.nodes.node import Node
from nodeward_controller.model.operations import Kind, Operation, Stopping
from nodeward_controller.operations import records
from nodeward_controller.operations.lifecycle import shrinking

_SUNK_DEADLINE = 120.0


@dataclass(frozen=True, slots=True)
class Reshaper:
    """One request's means of changing a cluster."""

    draft: Draft
    actor: str
    supplier: ProviderSpec | None
    sunk: SunkWatch | None = None
    busy: Collection[str] = ()
    """The nodes that are not known to be idle."""

    def apply(self, order: orders.Apply, *, is_new: bool) -> Operation:
        draft, document = self.draft, order.document
        supplier = self._supplier("made")
        if document.provider != supplier.name:
            raise Invalid(f"provider: cluster {document.name} has the provider {supplier.name}, which cannot change")
        self._require_no_deletion()
        wanted = {pool.name: self._checked(pool.spec()) for pool in document.pools}
        if is_new or draft.cluster_intent.phase is Phase.UNBUILT:
            return self._create(order, wanted)
        before = draft.cluster_intent.pools
        if (dropped := sorted(before.keys() - wanted.keys())) and not (order.allow_deletion or order.dry_run):
            raise Refused(f"the document lacks the pool {some(dropped)}; to delete it, set allow_deletion")
        whole = records.new(draft, Kind.APPLY, order, self.actor, None)
        draft.put(whole)
        for name, spec in wanted.items():
            if name not in before:
                self._add(spec, order, whole.id)
            elif spec != before[name]:
                self._restate(before[name], spec, order, whole.id)
        for name in sorted(dropped, key=lambda name: before[name].control_plane):
            self._delete_pool(before[name], order, whole.id)
        return whole

    def add_pool(self, order: orders.AddPool) -> Operation:
        self._refuse_for_sunk(order.name)
        return self._add(self._checked(order.spec()), order)

    def scale(self, pool: str, order: orders.Scale) -> Operation:
        cluster = self.draft.cluster
        if self.sunk and cluster.sunk and any(group.name == pool for group in cluster.sunk.groups):
            self.sunk.resource.scaling(pool, order.count)  # only for its refusals
            return self._begin(Kind.SUNK_SCALE, pool, order, deadline=_SUNK_DEADLINE, stopping=Stopping.AT_ONCE)
        spec = self._ours(pool, "scaled")
        if problem := spec.outside_limits(order.count):
            raise Refused(problem)
        return self._resize(Kind.SCALE, spec.model_copy(update={"count": order.count}), order)

    def delete_pool(self, pool: str, order: orders.Change) -> Operation:
        return self._delete_pool(self._ours(pool, "deleted"), order)

    def replace_node(self, node: Node, order: orders.Change) -> Operation:
        self._supplier("replaced")
        if not (owned := self.draft.intent(node).owned):
            raise Refused(f"{node.name} was only adopted, and we never destroy a machine that we did not make")
        if node.ignored:
            raise Refused(f"{node.name} has the annotation nodeward/ignore=true")
        operation = replace(self._begin(Kind.REPLACE, owned.pool, order), nodes=(node.name,))
        self.draft.put(operation)
        self._send_away(node, operation, order.reason or "being replaced")
        return operation

    def make_good(self, pool: str, vanished: Sequence[Node]) -> Operation:
        """Replace machines that the provider no longer has."""
        order = orders.Change(reason=f"the provider no longer lists {some(node.name for node in vanished)}")
        operation = self._begin(Kind.SCALE, pool, order, deadline=self._supplier("replaced").create_deadline)
        for node in vanished:
            self.draft.set_intent(node, self.draft.intent(node).at(Stage.DESTROYING, operation=operation.id))
        return operation

    def delete_cluster(self, order: orders.DeleteCluster) -> Operation:
        draft = self.draft
        if draft.cluster_intent.phase is Phase.ADOPTED:
            lacks = "" if self.supplier else " and has no provider"
            raise Refused(
                f"cluster {draft.cluster.name} was only adopted{lacks}, so we never destroy it; to stop managing it, "
                "take it out of the controller's config, and drop single nodes with `nodeward forget`"
            )
        if under_way := self._under_way(Kind.DELETE):
            return under_way
        nodes, orphans = draft.cluster.nodes.values(), draft.cluster_intent.orphans
        if ignored := [node.name for node in nodes if node.ignored and (node.intent.owned or node.name in orphans)]:
            raise Refused(f"nothing is done to a node with the annotation nodeward/ignore=true: {some(ignored)}")
        operation = replace(records.new(draft, Kind.DELETE, order, self.actor, None), stopping=Stopping.AFTER_UNDOING)
        if draft.cluster_intent.phase is Phase.TEARING_DOWN:
            operation = replace(operation, stopping=Stopping.NEVER, steps_done=("check",))
        return self._announce(operation, f"deleting cluster {draft.cluster.name}")

    def _create(self, order: orders.Apply, wanted: dict[str, PoolSpec]) -> Operation:
        draft, supplier = self.draft, self._supplier("made")
        if under_way := self._under_way(Kind.CREATE):
            if wanted == draft.cluster_intent.pools and not under_way.ending:
                return under_way
            raise Refused(f"cluster {draft.cluster.name} is being created by operation {under_way.id}; wait for that")
        draft.cluster_intent = replace(
            draft.cluster_intent, phase=Phase.UNBUILT, provider=supplier.name, pools=wanted, pool_messages={}
        )
        operation = records.new(draft, Kind.CREATE, order, self.actor, supplier.create_deadline)
        machines = count(sum(spec.count for spec in wanted.values()), "machine")
        message = f"creating cluster {draft.cluster.name} with {machines} from {supplier.name}"
        return self._announce(replace(operation, stopping=Stopping.AFTER_UNDOING), message)

    def _add(self, spec: PoolSpec, order: orders.Change, parent: str | None = None) -> Operation:
        self._supplier("added")
        if spec.name in self.draft.cluster_intent.pools or spec.name in self.draft.cluster.pools:
            self._require_idle(spec.name)
            raise Refused(f"there is a pool {spec.name} already")
        return self._resize(Kind.POOL_ADD, spec, order, parent)

    def _restate(self, old: PoolSpec, new: PoolSpec, order: orders.Change, parent: str) -> None:
        for field in ("instance_type", "control_plane"):
            if getattr(old, field) != getattr(new, field):
                raise Invalid(
                    f"pool {new.name}: {field} cannot change; add a pool with another name, and drop this one"
                )
        if new.count == old.count:
            self._require_idle(new.name)
            self._set_pool(new)
        else:
            self._resize(Kind.SCALE, new, order, parent)

    def _delete_pool(self, spec: PoolSpec, order: orders.Change, parent: str | None = None) -> Operation:
        return self._resize(Kind.POOL_DELETE, spec.model_copy(update={"count": 0}), order, parent)

    def _resize(self, kind: Kind, spec: PoolSpec, order: orders.Change, parent: str | None = None) -> Operation:
        draft, members = self.draft, self.draft.members(spec.name)
        surplus = len(members) - spec.count
        deadline = self._supplier("scaled").create_deadline if surplus < 0 else None
        doing = f"pool {spec.name}: {len(members)} to {count(spec.count, 'node')}"
        operation = self._begin(kind, spec.name, order, parent, deadline, doing=doing)
        self._set_pool(spec)
        pools = draft.cluster_intent.pools.values()
        planes, workers = (sum(each.count for each in pools if each.control_plane is it) for it in (True, False))
        if spec.control_plane and surplus > 0 and workers and not planes:
            raise Refused(f"pool {spec.name} is the control plane of the other pools; delete the cluster instead")
        for node in pool_size.choose_victims(members, surplus, self.busy) if surplus > 0 else ():
            self._send_away(node, operation, order.reason or f"pool {spec.name} is shrinking")
        return operation

    def _send_away(self, node: Node, operation: Operation, reason: str) -> None:
        hold = Hold(REMOVAL_HOLD, reason, self.actor, self.draft.now)
        self.draft.set_intent(node, self.draft.intent(node).at(Stage.LEAVING, operation=operation.id).place(hold))
        if node.listings:
            shrinking.begin_drain(self.draft, node, hold, operation.id)

    def _begin(
        self,
        kind: Kind,
        pool: str,
        order: orders.Change,
        parent: str | None = None,
        deadline: float | None = None,
        *,
        stopping: Stopping = Stopping.AFTER_UNDOING,
        doing: str | None = None,
    ) -> Operation:
        self._require_idle(pool)
        operation = records.new(self.draft, kind, order, self.actor, deadline, parent)
        return self._announce(replace(operation, pool=pool, stopping=stopping), doing or f"pool {pool}")

    def _announce(self, operation: Operation, doing: str) -> Operation:
        self.draft.put(operation)
        why = f": {reason}" if (reason := operation.order["reason"]) else ""
        self.draft.record("operation.accepted", f"{operation.kind} {operation.id}: {doing}{why}", None, self.actor)
        return operation

    def _set_pool(self, spec: PoolSpec) -> None:
        intent = self.draft.cluster_intent
        pools = {**intent.pools, spec.name: spec}
        self.draft.cluster_intent = replace(intent, pools=pools, provider=self._supplier("changed").name)

    def _checked(self, spec: PoolSpec) -> PoolSpec:
        if unknown := sorted(set(spec.schedulers or ()) - self.draft.cluster.facts.schedulers.keys()):
            raise Invalid(f"pool {spec.name}: schedulers: this cluster has no {some(unknown)}")
        return spec

    def _ours(self, pool: str, done: str) -> PoolSpec:
        if spec := self.draft.cluster_intent.pools.get(pool):
            return spec
        if pool not in (known := self.draft.cluster.verdict().pools):
            raise selection.unknown("pool", [pool], known)
        self._refuse_for_sunk(pool)
        self._supplier(done)
        raise Refused(f"pool {pool} was only adopted, so it cannot be {done}; `nodeward pool add` makes one that can")

    def _refuse_for_sunk(self, pool: str) -> None:
        match self.draft.cluster_intent.sunk_mode:
            case SunkMode.STANDARD:
                raise Refused(f"in SUNK's standard mode the Helm values are the source of truth; change {pool} there")
            case SunkMode.SELF_SERVICE:
                raise Refused(
                    f"in SUNK's self-service mode the SunkCluster's spec.nodes owns the pools; change {pool} there"
                )

    def _supplier(self, done: str) -> ProviderSpec:
        if self.supplier is None:
            raise Refused(
                f"cluster {self.draft.cluster.name} has no provider, so nothing in it can be {done}; name one in the "
                "controller's config, or drop the records of machines that are gone with `nodeward forget`"
            )
        return self.supplier

    def _require_idle(self, pool: str) -> None:
        self._require_no_deletion()
        for each in self.draft.all_unfinished():
            if each.pool == pool or each.kind is Kind.CREATE:
                raise Refused(f"pool {pool} is busy with operation {each.id} ({each.kind}); wait for it, or cancel it")
        if self.draft.cluster_intent.phase is Phase.UNBUILT:
            raise Refused(f"cluster {self.draft.cluster.name} was never built; apply its document again, or delete it")

    def _require_no_deletion(self) -> None:
        deletion = self._under_way(Kind.DELETE)
        if deletion or self.draft.cluster_intent.phase in (Phase.TEARING_DOWN, Phase.DELETED):
            by = f" by operation {deletion.id}" if deletion else ""
            raise Refused(f"cluster {self.draft.cluster.name} is being deleted{by}")

    def _under_way(self, kind: Kind) -> Operation | None:
        return next((each for each in self.draft.all_unfinished() if each.kind is kind), None)
