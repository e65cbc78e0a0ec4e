"""What follows from a test's verdict: its records, each node's check, and the holds that awaited it."""

from collections import defaultdict
from dataclasses import replace

from nodeward_common.active_tests.results import Measurement, NodeResult, ResultCode, Results, ResultStatus
from nodeward_common.protocol.health import Status
from nodeward_common.protocol.tests import VALIDATE
from nodeward_controller.fleet.draft import Draft
from nodeward_controller.model.intent import TEST_CHECK, TEST_SOURCE, UNTESTED_HOLD
from nodeward_controller.model.nodes.node import Node
from nodeward_controller.model.operations import Operation
from nodeward_controller.model.reasons import Code, Reason, quoted
from nodeward_controller.model.tests import required
from nodeward_controller.model.tests.state import LatestResult, TestRecord, TestState
from nodeward_controller.operations import stored_checks
from nodeward_controller.operations.workflows.test import holds
from nodeward_controller.operations.workflows.test.params import TestParams
from nodeward_controller.turns import in_turns

BLAMED = (ResultStatus.SLOW, ResultStatus.FAIL)


class Passed(Code):
    PASSED_TEST = "it has passed the test {test}"


async def conclude(draft: Draft, operation: Operation, params: TestParams, results: Results) -> None:
    left_out = operation.test.left_out
    explained = [_explained(each, left_out.get(each.name)) async for each in in_turns(results.nodes)]
    results = results.model_copy(update={"nodes": explained})
    await _record(draft, operation, params, results)
    async for each in in_turns(results.nodes):
        if node := draft.cluster.nodes.get(each.name):
            _act_on(draft, node, each, params, operation.actor)
    summary = results.model_copy(update={"measurements": [], "baselines": []})
    draft.put(replace(operation, test=TestState(left_out=left_out, results=summary)))


def of_node(operation: Operation, node: str) -> tuple[bool | None, Reason | None]:
    """Whether it has passed, if that is known, and what was said of it."""
    assert operation.test.results
    result = next(each for each in operation.test.results.nodes if each.name == node)
    passed = None if result.status is ResultStatus.UNKNOWN else result.status is ResultStatus.OK
    said = operation.test.left_out.get(node) if result.code is ResultCode.NOT_TESTED else None
    return passed, said or (quoted(result.message) if result.message else None)


def _explained(result: NodeResult, left_out: Reason | None) -> NodeResult:
    if left_out and result.status is ResultStatus.UNKNOWN:
        return result.model_copy(update={"message": f"it was left out: {left_out}"})
    return result


async def _record(draft: Draft, operation: Operation, params: TestParams, results: Results) -> None:
    cluster, test, time = draft.cluster, params.test, draft.now.wall
    draft.changes.test_runs[operation.id] = TestRecord(operation.id, cluster.name, test, time, results)
    own: defaultdict[str, list[Measurement]] = defaultdict(list)
    async for measurement in in_turns(results.measurements):
        own[measurement.nodes[0]].append(measurement)
    on_paths = {name async for path in in_turns(results.paths) for side in path.between for name in side}
    async for result in in_turns(results.nodes):
        if result.code is not ResultCode.NOT_TESTED:  # or its last result stands
            name, digest = result.name, required.digest(cluster.record_of(result.name), test)
            latest = LatestResult(operation.id, time, result, tuple(own[name]), name in on_paths, digest)
            draft.changes.test_results[cluster.name, params.results_key, name] = latest


def _act_on(draft: Draft, node: Node, result: NodeResult, params: TestParams, actor: str) -> None:
    check, passed = TEST_CHECK + params.test, Passed.PASSED_TEST(test=params.test)
    if result.status is ResultStatus.OK and not params.job:  # a job is compared with other jobs, if with anything
        stored_checks.remove(draft, node, check, source=TEST_SOURCE, actor=actor, reason=str(passed))
        holds.release(draft, node, UNTESTED_HOLD + params.test, actor, passed)
    elif result.status in BLAMED and not (params.test == VALIDATE and params.is_parents(node.name)):
        # A repair, a roll and a release each have their own answer to a failed `validate`.
        stored_checks.store(draft, node, check, Status.FAIL, result.message, source=TEST_SOURCE, actor=actor)
