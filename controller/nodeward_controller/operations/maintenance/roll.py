"""The step of a roll: choose which nodes go next, and when to stop. Each node's part is a child operation."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial

from nodeward_common import hostlist
from nodeward_common.api import orders
from nodeward_common.api.resources import AgentState, NodeStatus, OperationState, Progress
from nodeward_common.text import count, some
from nodeward_controller.fleet.cluster import Cluster
from nodeward_controller.fleet.editor import Draft
from nodeward_controller.fleet.occupancy import workloads_on
from nodeward_controller.model.intent import REPAIR_HOLD, ROLL_HOLD, Hold, NodeIntent, Rolled
from nodeward_controller.model.nodes.node import Node
from nodeward_controller.model.operations import Kind, Operation
from nodeward_controller.model.policy.rules import parse_limit
from nodeward_controller.operations import records
from nodeward_controller.operations.engine import Done, Failed, Recipe, Run
from nodeward_controller.operations.maintenance import servicing
from nodeward_controller.operations.maintenance.attending import RollWorkers
from nodeward_controller.operations.maintenance.workshop import Workshop
from nodeward_controller.schedulers.base import SchedulerError

RESUMES_WITHIN = 7 * 86400.0

_LOOK_EVERY = 0.25
_READ_TOGETHER = 32
_BUSY_FOR = 300.0
_TIME_TO_ARRIVE = 5.0
_STOPPING = "the roll is stopping"


def recipe(shop: Workshop, attendants: RollWorkers) -> Recipe:
    return Recipe({"roll": lambda run: _Rolling(shop, attendants, run).run()}, conclude=_conclude)


def is_done(intent: NodeIntent, order: orders.Roll, accepted: float) -> bool:
    """By this roll, or by a recent one of the same work that stopped early."""
    rolled = intent.rolled
    since = accepted - (0.0 if order.restart else RESUMES_WITHIN)
    return rolled is not None and rolled.done and rolled.work == order.work and rolled.at >= since


def unfit(node: Node) -> str | None:
    """Why a roll passes it by. One that an earlier roll left held is taken in any state."""
    verdict, intent = node.verdict, node.intent
    if verdict.off_limits:
        return verdict.off_limits
    if intent.held_automatically or intent.hold(REPAIR_HOLD):
        return "it is held for a fault"
    if intent.hold(ROLL_HOLD):
        return None
    if verdict.status not in (NodeStatus.RUNNING, NodeStatus.CORDONED):
        return f"it is {verdict.status}"
    if any(listing.dormant for listing in node.listings.values()):
        return "it is powered down"
    return "its agent is silent" if verdict.agent is AgentState.SILENT else None


class _Rolling:
    def __init__(self, shop: Workshop, attendants: RollWorkers, run: Run) -> None:
        self._shop = shop
        self._attendants = attendants
        self._run = run
        self._cluster = run.cluster
        self._began = run.cluster.clock.now()
        self._busy_until: dict[str, float] = {}

    async def run(self) -> Done:
        run = self._run
        while True:
            order, children = servicing.order_of(run), run.children(Kind.MAINTAIN)
            active = [each for each in children if not each.state.finished]
            failed = [each for each in children if each.state is OperationState.FAILED]
            passed = sum(each.state is OperationState.SUCCEEDED for each in children)
            nodes = [self._cluster.nodes[name] for name in run.operation.nodes if name in self._cluster.nodes]
            left, progress = _left_to_do(self._cluster, run.operation, order)
            taken = {each.subject for each in children}
            present = (node for node in left if node.name in self._cluster.nodes)
            waiting = [node for node in present if node.name not in taken and not unfit(node)]
            stop = self._reason_to_stop(order, nodes, failed, passed, more=bool(waiting))
            if not active and (stop or not waiting):
                run.report("ending", progress=progress)
                return self._end(stop, self._skipped(left, children), failed, progress)
            obstacle = None
            if stop:
                await self._shop.editor.insist(partial(self._withdraw, active))
            elif waiting:
                canaries_left = order.canary - passed - len(active) if passed < order.canary else len(waiting)
                obstacle = await self._take_more(order, nodes, waiting, len(active), canaries_left)
            self._report(active, failed, stop or obstacle, progress)
            await asyncio.sleep(_LOOK_EVERY * (1 + len(nodes) / 500))

    def _reason_to_stop(
        self, order: orders.Roll, nodes: Sequence[Node], failed: Sequence[Operation], passed: int, *, more: bool
    ) -> str | None:
        if failed and passed < order.canary:
            return "a canary failed"
        if len(failed) > order.max_failures:
            return f"more than {count(order.max_failures, 'node')} failed" if order.max_failures else "a node failed"
        held = sum(self._cluster.record_of(each.subject).intent.hold(ROLL_HOLD) is not None for each in failed)
        return "failed nodes fill max_unavailable" if more and held >= self._allowance(order, nodes)[0] else None

    def _allowance(self, order: orders.Roll, nodes: Iterable[Node]) -> tuple[int, int]:
        """How many nodes of the roll's pools may be out, and how many are, for whatever cause."""
        tallies = [self._cluster.pools.get(pool) for pool in {node.verdict.pool for node in nodes}]
        size = sum(tally.size for tally in tallies if tally)
        running = sum(tally.counts[NodeStatus.RUNNING] for tally in tallies if tally)
        return parse_limit(order.max_unavailable).of(size, at_least=1), size - running

    async def _take_more(
        self, order: orders.Roll, nodes: Sequence[Node], waiting: Sequence[Node], active: int, canaries_left: int
    ) -> str | None:
        """Returns what stands in the way, if anything does."""
        if order.command and not self._attendants.is_ready(self._run.id):
            just_begun = self._cluster.clock.now() - self._began < _TIME_TO_ARRIVE
            return None if just_begun else servicing.UNATTENDED
        if problems := [f"cannot read {name}: {why}" for name, why in self._cluster.facts.schedulers.items() if why]:
            return "; ".join(problems)
        by_pool = {node.verdict.pool: node for node in waiting}
        closed = {pool: servicing.closed_window(self._run, order, node) for pool, node in by_pool.items()}
        if not (due := [node for node in waiting if not closed[node.verdict.pool]]):
            return next(iter(closed.values()))
        limit, out = self._allowance(order, nodes)
        room = min(limit - active, canaries_left)
        # Those that an earlier roll left out come first. Those that others hold come last, and take no more capacity.
        chosen = [node for node in due if node.intent.hold(ROLL_HOLD)]
        if not chosen and (in_service := [node for node in due if node.verdict.status is NodeStatus.RUNNING]):
            room = min(room, limit - out)
            chosen = await self._idle_first(in_service, room)
        if room > 0:
            await self._shop.editor.insist(partial(self._take, order, nodes, (chosen or due)[:room]))
        return None if room > 0 else f"{count(out, 'node')} out already, and max_unavailable is {limit}"

    async def _idle_first(self, nodes: Sequence[Node], wanted: int) -> list[Node]:
        """It reads only until it has found enough, and remembers for a while which were busy."""
        now, idle = self._cluster.clock.now(), list[Node]()
        unread = [node for node in nodes if self._busy_until.get(node.name, 0.0) <= now]
        while unread and len(idle) < wanted:
            batch, unread = unread[:_READ_TOGETHER], unread[_READ_TOGETHER:]
            try:
                found = await workloads_on(self._cluster, batch, orders.DrainOptions())
            except SchedulerError:  # the order is only a preference
                break
            for node, workloads in zip(batch, found, strict=True):
                if any(each.is_work for each in workloads):
                    self._busy_until[node.name] = now + _BUSY_FOR
                else:
                    idle.append(node)
        return list(dict.fromkeys([*idle, *nodes]))

    def _take(self, order: orders.Roll, nodes: Sequence[Node], chosen: Sequence[Node], draft: Draft) -> None:
        if not (roll := draft.unfinished(self._run.id)):
            return
        limit, out = self._allowance(order, nodes)  # again, as a node may have failed while we read
        for node in chosen:
            in_service = node.verdict.status is NodeStatus.RUNNING
            intent = draft.intent(node)  # if an edit in the same batch has changed it, its verdict is out of date
            if intent is not node.intent or unfit(node) or (in_service and out >= limit):
                continue
            out += in_service
            # Adopted, so that automation takes nothing that the work does to the node for a fault.
            hold = Hold(ROLL_HOLD, order.reason or f"roll {roll.id}", roll.actor, draft.now, adopted=True)
            # What an earlier roll left held may be half done, even if a restored database does not say so.
            rolled = Rolled(order.work, draft.now.clock) if intent.hold(ROLL_HOLD) else None
            draft.set_intent(node, replace(intent.place(hold), rolled=rolled))
            draft.record(
                "hold.placed", f"placed the hold {ROLL_HOLD} on {node.name}: {hold.reason}", node.name, roll.actor
            )
            part = records.new(
                draft, Kind.MAINTAIN, orders.Cordon(hold=ROLL_HOLD, reason=hold.reason), roll.actor, None, roll.id
            )
            draft.put(replace(part, nodes=(node.name,)))

    def _withdraw(self, active: Sequence[Operation], draft: Draft) -> None:
        """Work that has failed elsewhere is begun on no further node."""
        current = filter(None, (draft.unfinished(each.id) for each in active))
        unbegun = {each.id: each for each in current if each.errand is None}
        if unbegun:
            records.cancel(draft, _STOPPING, lambda each: each.id in unbegun)
        for each in unbegun.values():
            servicing.release_if_untouched(draft, self._cluster.record_of(each.subject), each.actor)

    def _report(
        self, active: Sequence[Operation], failed: Sequence[Operation], obstacle: str | None, progress: Progress
    ) -> None:
        blocked = [each for each in active if each.state is OperationState.BLOCKED]
        doing = some(
            (f"{each.subject}: {each.message}" for each in sorted(active, key=lambda it: it not in blocked)), 3, "; "
        )
        message = doing or obstacle or "choosing the next nodes"
        self._run.report(
            message + (f"; {len(failed)} failed ({some((each.subject for each in failed), 3)})" if failed else ""),
            blocked=len(blocked) == len(active) and bool(active or obstacle),
            progress=progress,
            waiting_for=[workload for each in active[:100] for workload in each.waiting_for],
        )

    def _skipped(self, left: Sequence[Node], children: Sequence[Operation]) -> dict[str, str]:
        """Each node that was passed by, and why. One that a stopped roll did not get to is not among them."""
        parts = {each.subject: each for each in children}
        return {node.name: why for node in left if (why := self._why_skipped(node, parts.get(node.name)))}

    def _why_skipped(self, node: Node, part: Operation | None) -> str | None:
        if part and (part.state is OperationState.FAILED or part.message == _STOPPING):
            return None
        if node.name not in self._cluster.nodes:
            return "it has left the cluster"
        if part is None:
            return unfit(node)
        if part.state is OperationState.CANCELLED:
            return f"its part was cancelled: {part.message}"
        return "another machine has taken its name"

    def _end(
        self, stop: str | None, skipped: Mapping[str, str], failed: Sequence[Operation], progress: Progress
    ) -> Done:
        roll, by_cause = self._run.operation, defaultdict[str, list[str]](list)
        for name, why in skipped.items():
            by_cause[why].append(name)
            self._cluster.record("roll.skipped", f"roll {roll.id} skipped {name}: {why}", name, roll.actor)
        summary = f"{progress.done} of {count(progress.total, 'node')} done"
        if skipped:  # all of them, as a hostlist that the next roll can be given
            groups = "; ".join(f"{hostlist.compress(names)}: {why}" for why, names in by_cause.items())
            summary += f"; {len(skipped):,} skipped ({groups})"
        if failed:
            causes = some((f"{each.subject}: {each.message}" for each in failed), 3, "; ")
            stopped = f"stopped, as {stop}; " if stop else ""
            raise Failed(f"{stopped}{summary}; {len(failed)} failed ({causes}); run it again to resume")
        return Done(summary)


def _left_to_do(cluster: Cluster, roll: Operation, order: orders.Roll) -> tuple[list[Node], Progress]:
    left = [node for node in map(cluster.record_of, roll.nodes) if not is_done(node.intent, order, roll.accepted.clock)]
    return left, Progress(done=len(roll.nodes) - len(left), total=len(roll.nodes))


def _conclude(draft: Draft, roll: Operation) -> None:
    """After a roll that went through, the same command begins a new one."""
    if roll.state is OperationState.SUCCEEDED:
        _, progress = _left_to_do(draft.cluster, roll, orders.Roll.model_validate(roll.order))
        draft.put(replace(roll, progress=progress))  # a skipped node is not done
        for node in map(draft.cluster.record_of, roll.nodes):
            if (intent := draft.intent(node)).rolled and intent.rolled.done:
                draft.set_intent(node, replace(intent, rolled=None))
