"""Beginning the tests that nobody asks for: those that held nodes await, and those of idle nodes."""

import asyncio
import contextlib
import functools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NoReturn

from nodeward_controller.fleet.draft import Draft
from nodeward_controller.model.errors import Refused
from nodeward_controller.model.intent import AUTOMATION, UNTESTED_HOLD
from nodeward_controller.model.nodes.likeness import likeness
from nodeward_controller.model.nodes.node import Node
from nodeward_controller.model.reasons import Code, Reason
from nodeward_controller.model.tests import required
from nodeward_controller.operations import records
from nodeward_controller.operations.context import Services
from nodeward_controller.operations.workflows.test import idle
from nodeward_controller.operations.workflows.test.idle import MOST_PARTNERS, IdleSearch
from nodeward_controller.operations.workflows.test.params import TestParams, rule_of
from nodeward_controller.operations.workflows.test.participants import Unavailable, at_work
from nodeward_controller.operations.workflows.test.workflow import TEST, begin
from nodeward_controller.schedulers.base import SchedulerError
from nodeward_controller.store.database import StoreError
from nodeward_controller.turns import in_batches, in_turns

_LOOK_EVERY = 1.0
_PAUSE_PER_SECOND_READ = 3.0
_LOOK_AGAIN_AFTER = 10.0
_TRY_AGAIN_AFTER = 600.0
_LONGEST_REST = 60.0
_PAUSE_BETWEEN_READS = 2.0
_READ_TOGETHER = 32
_AFTER_ITS_RUN = -1.0


class Due(Code):
    IDLE_AND_DUE = "due every {every:duration}"
    AWAITED = "due before the node takes work"
    GAVE_WAY = "it gave way to {work}"
    CANNOT_SEE_QUEUE = "it gave way, as it cannot be seen whether work is waiting: {error}"
    # Every user of the cluster can read these.
    CANNOT_PASS_YET = "must pass the test {test}, but {why}"
    NOT_EMPTY = "work still runs there"
    NO_PARTNER = "no like node is idle to be paired with"
    NO_ROOM_FOR_A_PAIR = "tests.{test}.max_nodes is too low for a pair"
    NO_VERDICT = "its last run gave no verdict; see `nodeward test results {test} {node}`"


class DueTests:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._cluster = cluster = services.cluster
        self._awaiting: dict[Node, dict[str, float]] = {}
        """For each test that a node is held for, when to look at it next."""
        self._partners: dict[str, IdleSearch] = {}
        self._regular: dict[tuple[str, float], asyncio.Task[NoReturn]] = {}
        cluster.listeners.append(self._look_at)

    async def run(self) -> NoReturn:
        async for node in self._cluster.each_node():
            self._look_at(node)
        async with asyncio.TaskGroup() as tasks:
            while True:
                self._follow_the_config(tasks)
                began = self._cluster.clock.now()
                await self._give_way()
                awaited = in_batches(list(self._awaiting.values()))
                for test in {test async for batch in awaited for tests in batch for test in tests}:
                    with contextlib.suppress(SchedulerError, StoreError):  # the next round tries again
                        await self._test_awaiting(test)
                await asyncio.sleep(max(_LOOK_EVERY, (self._cluster.clock.now() - began) * _PAUSE_PER_SECOND_READ))

    def _follow_the_config(self, tasks: asyncio.TaskGroup) -> None:
        """One task for each test that has `every`. A reload may change which those are."""
        wanted = [(test, rule.every) for test, rule in self._cluster.tests.items() if rule.every]
        for unwanted in self._regular.keys() - wanted:
            self._regular.pop(unwanted).cancel()
        for each in wanted:
            if each not in self._regular:
                self._regular[each] = tasks.create_task(self._keep_testing_idle_nodes(*each))

    def _look_at(self, node: Node) -> None:
        if tests := [] if node.retired else required.awaited(node.intent):
            known = self._awaiting.get(node, {})
            failed = required.failed(node.intent)  # once that check is gone, it need not wait
            self._awaiting[node] = {test: 0.0 if test in failed else known.get(test, 0.0) for test in tests}
        else:
            self._awaiting.pop(node, None)

    async def _give_way(self) -> None:
        cluster = self._cluster
        running = [each for each in TEST.under_way(Draft(cluster)) if each.order["when_idle"] and not each.ending]
        if not running:
            return
        try:
            wanted = await idle.pending_work(cluster, [name for each in running for name in each.nodes])
            causes = {it.id: Due.GAVE_WAY(work=wanted[name]) for it in running for name in it.nodes if name in wanted}
        except SchedulerError as error:
            causes = {each.id: Due.CANNOT_SEE_QUEUE(error=str(error)) for each in running}
        for operation, why in causes.items():
            await self._services.editor.insist(functools.partial(records.cancel, operation_id=operation, why=why))

    async def _test_awaiting(self, test: str) -> None:
        cluster, params = self._cluster, TestParams(test=test)
        if (room := idle.room(Draft(cluster), test, AUTOMATION)) <= 0:
            return
        ready = await self._next_ready(params)
        empty = await idle.idle_among(cluster, ready)
        await self._explain([node for node in ready if node not in empty], test, Due.NOT_EMPTY())
        if nodes := empty[: int(min(room, len(empty)))]:
            try:
                if await self._begin(nodes, params, Due.AWAITED()):
                    self._look_again(nodes, test, _AFTER_ITS_RUN)
            except Refused as error:
                await self._explain(nodes, test, error.reason)

    async def _next_ready(self, params: TestParams) -> list[Node]:
        """A few like nodes that could be tested if they are empty."""
        test, now, ready = params.test, self._cluster.clock.now(), list[Node]()
        busy = await at_work(Draft(self._cluster))
        async for node, looks in in_turns(list(self._awaiting.items())):
            if looks.get(test, math.inf) > now or node.name in busy or not self._may_run(node, params):
                continue
            if not required.offers(node, test):
                await self._explain([node], test, Unavailable.TEST_NOT_OFFERED(test=test))
            elif looks[test] == _AFTER_ITS_RUN:
                await self._explain([node], test, Due.NO_VERDICT(test=test, node=node.name), _TRY_AGAIN_AFTER)
            elif not ready or likeness(node) == likeness(ready[0]):
                ready.append(node)
            if len(ready) == _READ_TOGETHER:
                break
        return ready

    def _may_run(self, node: Node, params: TestParams) -> bool:
        """One that has failed is left to the policy, even if its check is muted."""
        is_sound = not (node.verdict.doubt or params.test in required.failed(node.intent))
        return is_sound and not self._services.gate.refusal(node, params.request(AUTOMATION, node.name))

    async def _keep_testing_idle_nodes(self, test: str, every: float) -> NoReturn:
        while True:
            with contextlib.suppress(SchedulerError, StoreError):  # the next pass tries again
                await self._test_idle_nodes(test, every)
            await asyncio.sleep(min(_LONGEST_REST, max(_LOOK_EVERY, every / 10)))

    async def _test_idle_nodes(self, test: str, every: float) -> None:
        cluster, search = self._cluster, IdleSearch(self._cluster, test, AUTOMATION)
        tested = set(await self._services.test_results.nodes_since(test, cluster.clock.wall().timestamp() - every))
        params = TestParams(test=test, when_idle=True)

        def is_due(node: Node) -> bool:
            return node.name not in tested and rule_of(cluster, test).covers(node.verdict.pool)

        search.begin()
        while search:
            batch = rule_of(cluster, test).max_nodes  # a pass can take days, and a reload may come meanwhile
            if idle.room(Draft(cluster), test, AUTOMATION) == batch:  # a full batch compares best
                nodes = await search.take(batch, is_due)
                if nodes := await idle.unwanted_among(cluster, nodes):
                    with contextlib.suppress(Refused):
                        await self._begin(nodes, params, Due.IDLE_AND_DUE(every=every))
            await asyncio.sleep(_PAUSE_BETWEEN_READS)

    async def _begin(self, nodes: Sequence[Node], params: TestParams, why: Reason) -> bool:
        """False if something has changed meanwhile. Raises Refused if no pair can be made."""
        cluster, test, partners = self._cluster, params.test, list[Node]()
        if pair := required.needs_partner(nodes[0], test):
            if rule_of(cluster, test).max_nodes < 2:
                raise Refused(Due.NO_ROOM_FOR_A_PAIR(test=test))
            if not idle.has_room(Draft(cluster), test, AUTOMATION, pair=True):
                return False
            search = self._partners.setdefault(test, IdleSearch(cluster, test, AUTOMATION))
            if (wanted := min(idle.room(Draft(cluster), test, AUTOMATION), MOST_PARTNERS + 1) - len(nodes)) > 0:
                partners = await search.partners_for(nodes, int(wanted))
                partners = await idle.unwanted_among(cluster, partners) if params.when_idle else partners
            if len(nodes) + len(partners) < 2:
                raise Refused(Due.NO_PARTNER())
        params = params.model_copy(update={"pair": pair, "partners": tuple(node.name for node in partners)})
        everyone = [*nodes, *partners]

        async def accept(draft: Draft) -> bool:
            busy = await at_work(draft)
            free = idle.are_still_free(draft, everyone if params.when_idle else partners, test, AUTOMATION)
            if not free or idle.room(draft, test, AUTOMATION) < len(everyone) or any(it.name in busy for it in nodes):
                return False
            await begin(draft, everyone, params, AUTOMATION, str(why))
            return True

        return await self._services.editor.edit(accept)

    async def _explain(self, nodes: Sequence[Node], test: str, why: Reason, pause: float = _LOOK_AGAIN_AFTER) -> None:
        """In the hold's reason, which is where people look."""

        def restate(draft: Draft) -> None:
            for node in nodes:
                if hold := draft.intent(node).hold(UNTESTED_HOLD + test):
                    draft.place(node, replace(hold, reason=str(Due.CANNOT_PASS_YET(test=test, why=why))))

        if nodes:
            self._look_again(nodes, test, self._cluster.clock.now() + pause)
            await self._services.editor.edit(restate)

    def _look_again(self, nodes: Sequence[Node], test: str, at: float) -> None:
        for looks in filter(None, map(self._awaiting.get, nodes)):
            if test in looks:
                looks[test] = at
