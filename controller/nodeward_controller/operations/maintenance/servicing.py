"""One node's part in a roll: drain, do the work, wait for checks measured after it, release."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial

from nodeward_common.api import orders
from nodeward_common.api.resources import OperationState
from nodeward_common.api.rolls import Work
from nodeward_common.protocol.messages import Report
from nodeward_common.text import one_line, some
from nodeward_controller.fleet.editor import Draft
from nodeward_controller.fleet.gate import Authority
from nodeward_controller.model.errors import Refused
from nodeward_controller.model.intent import ROLL_HOLD, ActionRequest, Rolled
from nodeward_controller.model.nodes.node import Node
from nodeward_controller.model.operations import Operation
from nodeward_controller.model.policy import windows
from nodeward_controller.operations import asking, holding, records
from nodeward_controller.operations.engine import Done, Failed, Recipe, Run, Steps
from nodeward_controller.operations.maintenance.attending import RollWorkers
from nodeward_controller.operations.maintenance.delivering import Withheld
from nodeward_controller.operations.maintenance.vacating import Vacancy, Vacating
from nodeward_controller.operations.maintenance.workshop import Workshop, wait_for_boot
from nodeward_controller.schedulers.base import Write

UNATTENDED = "nobody is there to run its command; run the same `nodeward roll` again"


def recipe(shop: Workshop, attendants: RollWorkers) -> Recipe:
    steps: Steps = {
        "work": lambda run: _Working(shop, attendants, run).run(),
        "check": partial(_check, shop),
        "release": partial(_release, shop),
    }
    return Recipe(steps, conclude=_conclude)


def order_of(run: Run) -> orders.Roll:
    """Its roll's, which running the command again may have changed."""
    return orders.Roll.model_validate(run.cluster.operations[run.operation.parent or run.id].order)


def closed_window(run: Run, order: orders.Roll, node: Node) -> str | None:
    applying = () if order.ignore_windows else run.cluster.rules.windows(node.verdict.pool)
    return windows.wait_for(applying, run.cluster.clock.wall())


def release_if_untouched(draft: Draft, node: Node, actor: str) -> None:
    intent = draft.intent(node)
    if intent.hold(ROLL_HOLD) and (intent.rolled is None or intent.rolled.done):
        draft.set_intent(node, intent.release(ROLL_HOLD, actor))
        draft.record(
            "hold.released", f"released the hold {ROLL_HOLD} on {node.name}: no work was begun", node.name, actor
        )


class _Working:
    def __init__(self, shop: Workshop, attendants: RollWorkers, run: Run) -> None:
        self._shop = shop
        self._attendants = attendants
        self._run = run
        self._roll = run.operation.parent or ""
        self._authority = Authority(run.operation.actor)
        self._vacating = Vacating(shop, run, ROLL_HOLD)

    async def run(self) -> None:
        while True:
            try:
                return await self._work()
            except Withheld:
                await self._shop.editor.insist(self._take_back)

    async def _work(self) -> None:
        run = self._run
        while not (errand := run.operation.errand):
            if await self._is_ready():
                await self._shop.editor.insist(self._begin)
            else:
                await run.pause()
        if order_of(run).action:
            failure = await self._shop.act(run, errand, self._authority, self._is_ready)
        else:
            failure = await self._have_client_run(errand)
        if failure:
            raise Failed(f"{errand.action} failed: {failure}")

    async def _is_ready(self) -> bool:
        run, order = self._run, order_of(self._run)
        obstacle = self._obstacle(order)
        flags = {flag: True for flag in ("force", "requeue", "wait_for_jobs") if getattr(order, flag)}
        options = run.cluster.rules.emptying_options(run.node.verdict.pool).model_copy(update=flags)
        if await self._vacating.look(about_to_act=not obstacle, options=options) is not Vacancy.EMPTY:
            self._vacating.give_up_if_blocked()
            return False
        if obstacle:
            run.report(obstacle, blocked=True)
        return not obstacle

    def _obstacle(self, order: orders.Roll) -> str | None:
        node = self._run.node
        if objection := node.verdict.off_limits or self._shop.gate.objection(node, self._authority):
            return objection
        if order.action and not asking.listening(node):
            return "its agent is not reporting"
        if order.command and not self._attendants.is_ready(self._roll):
            return UNATTENDED
        return closed_window(self._run, order, node)

    def _begin(self, draft: Draft) -> None:
        run, order = self._run, order_of(self._run)
        if current := draft.unfinished(run.id):
            errand = asking.address(run.node, order.action or "the command", draft.now.clock + order.deadline)
            draft.put(replace(current, errand=errand))
            intent = draft.intent(run.node)
            since = intent.rolled.at if intent.rolled and not intent.rolled.done else draft.now.clock
            draft.set_intent(run.node, replace(intent, rolled=Rolled(order.work, since)))

    def _take_back(self, draft: Draft) -> None:
        """The node is untouched again, unless an earlier roll left it half done."""
        if current := draft.unfinished(self._run.id):
            draft.put(replace(current, errand=None))
            intent = draft.intent(self._run.node)
            if intent.rolled and intent.rolled.at > current.accepted.clock:
                draft.set_intent(self._run.node, replace(intent, rolled=None))

    async def _have_client_run(self, errand: ActionRequest) -> str | None:
        run, attendants = self._run, self._attendants
        hand_over = partial(attendants.hand_over, self._roll, Work(id=errand.id, node=run.node.name))
        write = Write("requested", f"had the roll's command run for {run.node.name}", hand_over)
        try:
            while (done := run.operation.work_done) is None:
                if not attendants.has(self._roll, errand.id) and await self._is_ready():
                    try:
                        await self._shop.gate.perform(run.node, write, self._authority)
                    except Refused as error:
                        run.report(str(error), blocked=True)
                if attendants.has(self._roll, errand.id):
                    run.report("the command is running")
                await run.pause()
        finally:
            attendants.take_back(self._roll, errand.id)
        return done.failure and one_line(done.failure)


async def _check(shop: Workshop, run: Run) -> None:
    order, errand = order_of(run), run.operation.errand
    assert errand
    deadline = run.cluster.clock.now() + order.deadline
    if "boot" in order.expect and (failure := await wait_for_boot(run, replace(errand, deadline=deadline))):
        raise Failed(failure)
    if trouble := await shop.wait_for_health(run, deadline, order.settle):
        raise Failed(f"it is not healthy after the work: {trouble}")
    if unmet := list(_unmet(order.expect, asking.last_report(run.node))):
        raise Failed("; ".join(unmet))


def _unmet(expect: Mapping[orders.Expectation, str], report: Report | None) -> Iterator[str]:
    gpus = report.gpus if report else ()
    found: dict[str, set[str | None]] = {
        "gpu.driver": {gpu.driver for gpu in gpus},
        "gpu.vbios": {gpu.vbios for gpu in gpus},
        "gpu.count": {str(len(gpus))},
        "agent.version": {report.agent_version if report else None},
    }
    for key, wanted in expect.items():
        if key in found and found[key] != {wanted}:
            seen = some(sorted(one_line(each or "unknown", 80) for each in found[key] or [None]))
            yield f"{key} is {seen}, not {wanted}"


async def _release(shop: Workshop, run: Run) -> Done:
    node, actor = run.node, run.operation.actor

    def release(draft: Draft) -> None:
        if (intent := draft.intent(node)).hold(ROLL_HOLD) and draft.unfinished(run.id):
            rolled = Rolled(order_of(run).work, draft.now.clock, done=True)
            draft.set_intent(node, replace(intent.release(ROLL_HOLD, actor), rolled=rolled))
            draft.record("hold.released", f"released the hold {ROLL_HOLD} on {node.name}: it is done", node.name, actor)
            records.cancel_for_hold(draft, [node.name], ROLL_HOLD, "the node is done", but=run.id)

    await shop.editor.insist(release)
    return await holding.confirm_release(shop.reconciler, run)


def _conclude(draft: Draft, operation: Operation) -> None:
    if operation.state is OperationState.FAILED and (node := draft.cluster.nodes.get(operation.subject)):
        release_if_untouched(draft, node, operation.actor)
