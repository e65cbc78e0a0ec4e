"""How far a roll has got: its parts, the nodes that wait for their turn, and those that it passes by."""

from dataclasses import dataclass, field

from nodeward_common.api.resources import OperationState, Progress
from nodeward_controller.bulk import kept, mapped
from nodeward_controller.fleet.draft import Draft
from nodeward_controller.model.nodes.node import Node
from nodeward_controller.model.operations import Operation
from nodeward_controller.model.reasons import Code, Reason
from nodeward_controller.operations.workflows.roll.eligibility import RollParams, is_done, unfit
from nodeward_controller.operations.workflows.roll.roll_node import MAINTAIN, RollContext, RollNode
from nodeward_controller.turns import in_turns


class Skipped(Code):
    LEFT_THE_CLUSTER = "it has left the cluster"
    PART_CANCELLED = "its part was cancelled: {why}"
    ANOTHER_MACHINE = "another machine has taken its name"


@dataclass(slots=True)
class Survey:
    """It is made in turns: the parts are as they were when it began, and each node as it was in its turn."""

    roll: Operation
    order: RollParams
    active: list[Operation] = field(default_factory=list)
    failed: list[Operation] = field(default_factory=list)
    passed: int = 0
    done: int = 0
    """The nodes that need no more work, also those of an earlier roll that stopped."""
    pools: set[str] = field(default_factory=set)
    waiting: list[Node] = field(default_factory=list)
    skipped: dict[str, Reason] = field(default_factory=dict)
    """Each node that is passed by, and why. One that a stopped roll did not get to is not among them."""

    @property
    def progress(self) -> Progress:
        return Progress(done=self.done, total=len(self.roll.nodes))

    def was_reordered(self, draft: Draft) -> bool:
        """The same work was ordered again since, perhaps with other nodes or limits."""
        return (roll := draft.operation_before(self.roll.id)) is None or roll.order is not self.roll.order

    async def has_new_failure(self, draft: Draft) -> bool:
        parts = await mapped(self.active, lambda each: draft.operation_before(each.id) or each)
        return bool(await kept(parts, lambda each: each.state is OperationState.FAILED))


async def survey(ctx: RollContext) -> Survey:
    cluster, found, parts = ctx.cluster, Survey(ctx.operation, ctx.params), dict[str, Operation]()
    async for each in in_turns(await ctx.children(MAINTAIN.kind)):
        parts[each.subject] = each
        found.passed += each.state is OperationState.SUCCEEDED
        if not each.state.finished:
            found.active.append(each)
        elif each.state is OperationState.FAILED:
            found.failed.append(each)
    facts = cluster.gate_facts()
    async for name in in_turns(found.roll.nodes):
        node, part, is_here = cluster.record_of(name), parts.get(name), name in cluster.nodes
        if is_here:
            found.pools.add(node.verdict.pool)
        if is_done(node.intent, found.order, found.roll.accepted.clock):
            found.done += 1
        elif part:
            if why := _why_left_undone(part, is_here=is_here):
                found.skipped[name] = why
        elif why := unfit(node, found.order, found.roll.actor, facts) if is_here else Skipped.LEFT_THE_CLUSTER():
            found.skipped[name] = why
        else:
            found.waiting.append(node)
    return found


def _why_left_undone(part: Operation, *, is_here: bool) -> Reason | None:
    if not part.state.finished or part.state is OperationState.FAILED or part.cause.is_a(RollNode.ROLL_STOPPING):
        return None
    if not is_here:
        return Skipped.LEFT_THE_CLUSTER()
    if part.state is OperationState.CANCELLED:
        return Skipped.PART_CANCELLED(why=part.cause)
    return Skipped.ANOTHER_MACHINE()
