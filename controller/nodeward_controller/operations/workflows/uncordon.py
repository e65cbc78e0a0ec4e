"""`uncordon`: release a hold, end what was being done under it, and wait for the schedulers to show that."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from nodeward_common.api import orders
from nodeward_common.api.resources import ClaimKind
from nodeward_common.text import some
from nodeward_controller.bulk import compressed, kept, names_of
from nodeward_controller.fleet.draft import Draft
from nodeward_controller.fleet.occupancy import workloads_on
from nodeward_controller.model.claims import claims_on
from nodeward_controller.model.drain.workloads import Fate, WorkloadCause
from nodeward_controller.model.errors import NotFound, Refused
from nodeward_controller.model.gate import Request, Verb
from nodeward_controller.model.intent import AUTOMATIC_HOLD, REMOVAL_HOLD, TEARDOWN_HOLD, is_default_hold
from nodeward_controller.model.nodes.advice import release_command
from nodeward_controller.model.nodes.node import Node
from nodeward_controller.model.operations import Operation
from nodeward_controller.model.reasons import Code, Reason
from nodeward_controller.model.tests import required
from nodeward_controller.operations import node_orders, records
from nodeward_controller.operations.automation_preview import foresee_automation
from nodeward_controller.operations.context import Context, Failed, OperationContext
from nodeward_controller.operations.review import review
from nodeward_controller.operations.steps.schedulers import HOLDING_DEADLINE, confirm_release, pause_after
from nodeward_controller.operations.steps.validate import validate
from nodeward_controller.operations.workflow import Forecast, Workflow
from nodeward_controller.operations.workflows import planned_drain
from nodeward_controller.operations.workflows.replace import REPLACE
from nodeward_controller.operations.workflows.test.params import time_limit
from nodeward_controller.operations.workflows.test.workflow import TEST
from nodeward_controller.schedulers.base import SchedulerError
from nodeward_controller.turns import in_turns

_RUNS_OF_A_TEST = 3


class Release(Code):
    HOLD_OF_AN_OPERATION = "the hold {hold} belongs to an operation; see `nodeward op list`, and cancel that instead"
    HOLD_OF_A_TEST = "the hold {hold} belongs to a test that is under way; run `nodeward op cancel {operation}`"
    HOLD_OF_A_REPLACEMENT = "{node} is being replaced; to keep it, first run `nodeward op cancel {operation}`"
    NOT_THEIRS = "{actor} has no hold on {node}, which has the hold {hold}; to release that, run `{command}`"
    ITS_HOLD_RELEASED = "{actor} released its hold"
    REPAIR_VALIDATES = "operation {operation} is yet to validate it"
    TOO_BUSY_TO_VALIDATE = "it must be drained to be validated, and still runs {workloads:list}"
    STAYS_HELD = (
        "{node} stays held, as its GPUs have changed and {why}; to release it all the same, run "
        "`{command} --no-validate`"
    )
    WOULD_VALIDATE_FIRST = (
        "its GPUs have changed, so the hold {hold} by {actor} would go only after a validation{reason:after=: }"
    )
    HOLD_WOULD_STAY = "the hold {hold} by {actor} would stay{reason:after=: }"
    CORDON_WOULD_STAY = "{cordon} would stay"
    CORDON_WOULD_BE_LIFTED = "{cordon} would be lifted"


async def submit(draft: Draft, order: orders.Uncordon, actor: str) -> Operation:
    nodes = await node_orders.holdable(draft, order, actor)
    holds = await _holds_meant(draft, nodes, order, actor)
    if not (holds or order.external) and (dropped := await planned_drain.drop(draft, nodes, order, actor)):
        return draft.put(replace(await begin(draft, nodes, order, actor), remark=dropped))
    if not holds and order.hold != orders.MANUAL_HOLD:
        raise NotFound(f"there is no hold {order.hold} on {some(await names_of(nodes))}")
    if not (holds or order.names_hold or order.external):
        await _require_none_of_others(draft, nodes, actor)
    await _require_releasable(draft, holds)
    if not order.skip_validation:
        await _require_no_repair_of_new_gpus(draft, holds, actor)
    async for node, hold in in_turns(holds.items()):
        records.cancel_for_hold(draft, node, hold, Release.ITS_HOLD_RELEASED(actor=actor))
    return await begin(draft, nodes, order, actor)


async def begin(draft: Draft, nodes: Sequence[Node], order: orders.Uncordon, actor: str) -> Operation:
    """It releases the hold at once, except from a node that has to be validated first."""
    holds, unvalidated = await _holds_meant(draft, nodes, order, actor), set()
    async for node in in_turns(await kept(nodes, lambda node: node.name in holds)):
        if not order.skip_validation and draft.refusal(node, Request(Verb.RELEASE, actor)):
            unvalidated.add(node.name)
        else:
            _release(draft, node, holds[node.name], actor, order.reason)
    whole = await UNCORDON.begin_on_each(draft, order, actor, order.reason, nodes, deadline=HOLDING_DEADLINE)
    async for part in in_turns(draft.parts_of(whole) if unvalidated else ()):
        if part.subject in unvalidated:
            _validate_first(draft, part, holds[part.subject])
    return draft.changes.operations[whole.id]


async def _holds_meant(draft: Draft, nodes: Sequence[Node], order: orders.Uncordon, actor: str) -> dict[str, str]:
    """By node, where it has that hold."""
    holds = {}
    async for node in in_turns(nodes):
        intent = draft.intent(node)
        if hold := intent.hold(order.hold if order.names_hold else intent.default_hold(actor)):
            holds[node.name] = hold.name
    return holds


async def _require_none_of_others(draft: Draft, nodes: Sequence[Node], actor: str) -> None:
    """Whoever means to release another's default hold has to name it."""
    async for node in in_turns(nodes):
        if theirs := next((hold for hold in draft.intent(node).holds if is_default_hold(hold.name)), None):
            alike = await compressed(
                [each.name async for each in in_turns(nodes) if draft.intent(each).hold(theirs.name)]
            )
            command = release_command(shlex.quote(alike), theirs.name)
            raise Refused(Release.NOT_THEIRS(actor=actor, node=node.name, hold=str(theirs), command=command))


def _release(draft: Draft, node: Node, hold: str, actor: str, reason: str) -> None:
    draft.release(node, hold, actor, reason)
    if hold == AUTOMATIC_HOLD:
        draft.set_intent(node, replace(draft.intent(node), episode=None, overruled_at=draft.now.clock))
    review(draft, node)  # in the same edit, so that a node that still fails is never open


def _validate_first(draft: Draft, part: Operation, hold: str) -> None:
    node = draft.cluster.record_of(part.subject)
    tests = required.for_new_gpus(node, draft.intent(node), draft.cluster.tests)
    deadline = draft.now.clock + HOLDING_DEADLINE + _RUNS_OF_A_TEST * sum(time_limit(draft.cluster, it) for it in tests)
    draft.put(replace(part, hold=hold, releases=True, leads=True, deadline=deadline))


async def _require_releasable(draft: Draft, holds: Mapping[str, str]) -> None:
    of_operation = next((hold for hold in (REMOVAL_HOLD, TEARDOWN_HOLD) if hold in holds.values()), None)
    if of_operation and any(draft.unfinished_reshaping()):
        raise Refused(Release.HOLD_OF_AN_OPERATION(hold=of_operation))
    async for each in in_turns(TEST.under_way(draft)):  # the test has to be stopped first
        if (hold := TEST.params_of(each).own_hold) in map(holds.get, each.nodes):
            raise Refused(Release.HOLD_OF_A_TEST(hold=hold, operation=each.id))
    # A repair cannot end before its replacement does, which would then give back a broken node with no hold.
    async for each in in_turns(REPLACE.under_way(draft)):
        repair = draft.unfinished(each.parent or "")
        if repair and each.subject in holds and repair.hold == holds[each.subject]:
            raise Refused(Release.HOLD_OF_A_REPLACEMENT(node=each.subject, operation=each.id))


async def _require_no_repair_of_new_gpus(draft: Draft, holds: Mapping[str, str], actor: str) -> None:
    """It validates them itself."""
    async for name, hold in in_turns(holds.items()):
        record = draft.intent(node := draft.cluster.record_of(name)).repair
        repair = draft.unfinished(record.operation or "") if record else None
        if repair and repair.hold == hold and draft.refusal(node, Request(Verb.RELEASE, actor)):
            why, command = Release.REPAIR_VALIDATES(operation=repair.id), release_command(name, hold)
            raise Refused(Release.STAYS_HELD(node=name, why=why, command=command))


async def _validate(ctx: OperationContext[orders.Uncordon]) -> None:
    """For a node whose GPUs have changed under the hold. Nobody expects an uncordon to evict, so it must be idle."""
    if not (ctx.operation.releases and (hold := ctx.operation.hold)):
        return

    def release(draft: Draft) -> None:
        draft.update(ctx.id, lambda it: replace(it, hold=None, releases=False))
        _release(draft, ctx.node, hold, ctx.actor, ctx.operation.reason)

    try:
        if not ctx.operation.validations:
            await _require_idle(ctx)
        await validate(ctx, hold, required.for_new_gpus(ctx.node, ctx.node.intent, ctx.cluster.tests))
    except Failed as error:
        command = release_command(ctx.node.name, hold)
        raise Failed(Release.STAYS_HELD(node=ctx.node.name, why=error.reason, command=command)) from None
    await ctx.edit(release)


async def _require_idle(ctx: Context) -> None:
    while True:
        try:
            (found,) = await workloads_on(ctx.cluster, [ctx.node], orders.DrainOptions())
        except SchedulerError as error:
            await pause_after(ctx, error)
            continue
        if work := [
            str(each) for each in found if each.fate is not Fate.STAY and not each.why.is_a(WorkloadCause.POD_FINISHED)
        ]:
            raise Failed(Release.TOO_BUSY_TO_VALIDATE(workloads=work))
        return


async def _name_outside_cordons(ctx: OperationContext[orders.Uncordon]) -> None:
    """For `--external`: store just which cordons are to be lifted, from a fresh read."""

    def store(draft: Draft) -> None:
        draft.set_intent(
            ctx.node, replace(draft.intent(ctx.node), lifting=ctx.node.outside_cordons, changed_by=ctx.actor)
        )

    while ctx.params.external:
        try:
            for scheduler in ctx.cluster.schedulers_of(ctx.node):
                await scheduler.reread(ctx.node.name)
        except SchedulerError as error:
            await pause_after(ctx, error)
        else:
            return await ctx.edit(store)
    return None


async def _preview(draft: Draft, operation: Operation, order: orders.Uncordon) -> Forecast:
    effects, drains = {}, {}
    drafted = in_turns(draft.changes.operations.values())
    validated = {each.subject: each.hold async for each in drafted if each.releases and not each.finished}
    async for node in in_turns(map(draft.cluster.record_of, operation.nodes)):
        effects[node.name] = list(_effects(draft, node, order, validated.get(node.name)))
        claims = claims_on(node, draft.intent(node))
        lifted = [each.key for each in claims if order.external and each.kind is ClaimKind.CORDON]
        if lifted or draft.intent(node).holds != draft.intent_before(node).holds:
            more, options = foresee_automation(draft, node, lifted)
            effects[node.name] += more
            if options:
                drains[node.name] = options
    return Forecast(effects, drains, by_automation=True)


def _effects(draft: Draft, node: Node, order: orders.Uncordon, after_validation: str | None) -> Iterator[Reason]:
    before, after = draft.intent_before(node), draft.intent(node)
    for hold in after.holds:
        if hold == before.hold(hold.name):
            code = Release.WOULD_VALIDATE_FIRST if hold.name == after_validation else Release.HOLD_WOULD_STAY
            yield code(hold=hold.name, actor=hold.actor, reason=hold.text)
    for cordon in node.outside_cordons.values():
        yield (Release.CORDON_WOULD_BE_LIFTED if order.external else Release.CORDON_WOULD_STAY)(cordon=cordon)


UNCORDON = Workflow(
    "uncordon",
    orders.Uncordon,
    {"validate": _validate, "name-outside-cordons": _name_outside_cordons, "confirm": confirm_release},
    _preview,
)
