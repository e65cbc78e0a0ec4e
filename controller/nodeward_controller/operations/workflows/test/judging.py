"""Putting a test's measurements before the judge, beside the latest results of like nodes."""

from collections.abc import Collection, Sequence
from typing import Self

from nodeward_common.active_tests.criteria import Subject
from nodeward_common.active_tests.judge import conclude, judge
from nodeward_common.active_tests.results import Measurement, NodeResult, ResultCode, Results, ResultStatus
from nodeward_common.active_tests.search import Round, next_step
from nodeward_controller.bulk import computed
from nodeward_controller.model.nodes.likeness import likeness
from nodeward_controller.model.nodes.node import Node
from nodeward_controller.model.tests import required
from nodeward_controller.model.tests.state import LatestResult
from nodeward_controller.operations.workflows.test.outcome import BLAMED
from nodeward_controller.operations.workflows.test.params import TestContext, rule_of
from nodeward_controller.store.database import with_retries
from nodeward_controller.turns import in_turns

_COMPARABLE_FOR = 30 * 86400.0
_NEWEST = 2000
_MOST_OTHERS = 64


class Judging:
    def __init__(self, ctx: TestContext, subjects: Sequence[Subject], earlier: Sequence[LatestResult]) -> None:
        self._ctx = ctx
        self._params = ctx.params
        self._rule = rule_of(ctx.cluster, self._params.test)
        self._subjects = subjects
        self._earlier = [each for result in earlier for each in result.measurements]
        others = {name for each in self._earlier for name in each.nodes}.difference(ctx.operation.nodes)
        self._others = [_subject(ctx.cluster.record_of(name)) for name in sorted(others)]

    @classmethod
    async def load(cls, ctx: TestContext) -> Self:
        earlier, nodes = await with_retries(_earlier)(ctx), map(ctx.cluster.record_of, ctx.operation.nodes)
        return cls(ctx, [_subject(node) async for node in in_turns(nodes)], earlier)

    async def next_step(self) -> Round | Results:
        state = self._ctx.operation.test

        def decide() -> Round | Results:
            present = [each for each in self._subjects if each.name not in state.left_out]
            if set(self._params.partners) >= {each.name for each in present}:  # nobody is left for them to pair with
                present = []
            beside = [*self._others, *self._subjects]
            step = next_step(
                present, state.measurements, self._rule, pairs=self._params.pair, others=beside, earlier=self._earlier
            )
            if isinstance(step, Round) or not state.left_out:
                return step
            results = self._judge(state.measurements)
            return _unless_unrepeated(results, state.left_out) if self._rule.repeats else results

        return await computed(decide, size=max(len(self._subjects), len(state.measurements)))

    async def verdict(self, measurements: Sequence[Measurement]) -> Results:
        return await computed(lambda: self._judge(measurements), size=len(self._subjects))

    def _judge(self, measurements: Sequence[Measurement]) -> Results:
        return judge(measurements, self._rule, self._subjects, others=self._others, earlier=self._earlier)


def _unless_unrepeated(results: Results, left_out: Collection[str]) -> Results:
    """One bad run blames no node that was left out before its repeat, unless that run is proof."""

    def is_unrepeated(node: NodeResult) -> bool:
        ran = [it for it in results.measurements if node.name in it.nodes and it.status is not ResultStatus.UNKNOWN]
        return len({each.round for each in ran}) == 1 and not any(each.conclusive for each in ran)

    excused = {it.name for it in results.nodes if it.name in left_out and it.status in BLAMED and is_unrepeated(it)}
    if not excused:
        return results
    unknown = {"status": ResultStatus.UNKNOWN, "code": ResultCode.INCONCLUSIVE}
    nodes = [each.model_copy(update=unknown) if each.name in excused else each for each in results.nodes]
    verdict, message = conclude(nodes, results.paths)
    return results.model_copy(update={"nodes": nodes, "verdict": verdict, "message": message})


def _subject(node: Node) -> Subject:
    return Subject(node.name, str(likeness(node)), node.rack)


async def _earlier(ctx: TestContext) -> list[LatestResult]:
    """The newest of other like nodes, unless their test has been changed since."""
    cluster, test, stored = ctx.cluster, ctx.params.test, ctx.services.test_results
    key, ours = ctx.params.results_key, set(ctx.operation.nodes)
    kinds, chosen = {likeness(cluster.record_of(name)) async for name in in_turns(ours)}, list[str]()
    tested = await stored.nodes_since(key, ctx.clock.wall().timestamp() - _COMPARABLE_FOR, _NEWEST)
    async for name in in_turns(tested):
        if name not in ours and name in cluster.nodes and likeness(cluster.nodes[name]) in kinds:
            chosen.append(name)
    found = await stored.latest(key, chosen[:_MOST_OTHERS])
    return [each for each in found if each.digest == required.digest(cluster.record_of(each.result.name), test)]
