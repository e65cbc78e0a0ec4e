"""The routes that run active tests, and show their results."""

from datetime import UTC, datetime

from nodeward_common.active_tests.judge import conclude
from nodeward_common.api import orders, resources
from nodeward_common.api.resources import Page, Preview
from nodeward_common.api.tests import Test, TestResults
from nodeward_common.hostlist import natural_order
from nodeward_controller.fleet.view import ClusterView
from nodeward_controller.model.errors import NotFound
from nodeward_controller.model.nodes import selection
from nodeward_controller.model.server.confinement import Scope
from nodeward_controller.model.tests.rules import DEFAULT_RULE
from nodeward_controller.operations.workflows.test import workflow
from nodeward_controller.store import test_results
from nodeward_controller.turns import in_turns
from nodeward_controller.web.paging import Paging
from nodeward_controller.web.routes.node_orders import one_or_many, submit
from nodeward_controller.web.routes.queries import NodeChoice
from nodeward_controller.web.routing import Call, Nothing, Routes

routes = Routes()


@routes.post(*one_or_many("test"), scope=Scope.POOL)
async def post_test(call: Call[orders.RunTest]) -> resources.Operation | Preview:
    """Hold and drain nodes, have them run a test, judge the results, and release them."""
    return await submit(call, workflow.submit)


@routes.get("/clusters/{cluster}/tests", scope=Scope.POOL)
async def list_tests(call: Call[Paging]) -> Page[Test]:
    """List the tests that are configured or have results."""
    cluster = call.manager.cluster
    results, pool = call.backend.store.test_results(cluster.name), call.confinement.pool
    stored = await results.tests()
    if pool:
        stored = {test: own for test in stored if (own := await _tested_in_pool(results, test, call.view))}
    configured = [test for test, rule in cluster.tests.items() if not pool or rule.covers(pool)]

    def view(name: str) -> Test:
        rule, (nodes, time) = cluster.tests.get(name, DEFAULT_RULE), stored.get(name, (0, None))
        last = None if time is None else datetime.fromtimestamp(time, UTC)
        return Test(name=name, on=sorted(rule.on or ()), every_seconds=rule.every, nodes_tested=nodes, last_run_at=last)

    return await call.input.by_name({name: name for name in (*configured, *stored)}, view)


async def _tested_in_pool(results: test_results.TestResults, test: str, view: ClusterView) -> tuple[int, float] | None:
    """How many of its nodes have a result, and the time of the newest."""
    nodes = [node async for node in in_turns(await results.nodes_since(test, 0)) if view.has(node)]
    newest = await results.latest(test, nodes[:1])
    return (len(nodes), newest[0].time.timestamp()) if newest else None


@routes.get("/clusters/{cluster}/tests/{test}/results", scope=Scope.POOL)
async def get_latest_test_results(call: Call[NodeChoice]) -> TestResults:
    """Show each node's latest result in a test. A node that has none is left out."""
    cluster, test, query = call.manager.cluster, call.path["test"], call.input
    stored, view = call.backend.store.test_results(cluster.name), call.view
    page = await query.by_name({node.name: node.name async for node in in_turns(await query.among(view))}, str)
    latest = sorted(await stored.newest(test, page.items), key=lambda each: natural_order(each.result.name))
    if not latest and test not in (known := {*cluster.tests, *await stored.tests()}):
        raise selection.unknown("test with results", [test], known)
    newest = max(latest, key=lambda each: each.time, default=None)
    wanted = dict.fromkeys(each.operation for each in latest if each.on_a_path or each is newest)
    runs = {operation: run.results for operation in wanted if (run := await stored.run(operation))}
    on_paths = {(each.operation, each.result.name) for each in latest if each.on_a_path}
    paths = {
        path: None
        async for operation, path in in_turns((key, path) for key, run in runs.items() for path in run.paths)
        if any((operation, name) in on_paths for side in path.between for name in side)
        and all(view.has(name) for side in path.between for name in side)
    }
    nodes = [
        each.result
        if all(view.has(name) for measurement in each.measurements for name in measurement.nodes)
        else each.result.model_copy(update={"message": "it was tested together with nodes of another pool"})
        for each in latest
    ]
    baselines = runs[newest.operation].baselines if newest and newest.operation in runs else []
    verdict, message = conclude(nodes, list(paths))
    return TestResults(
        test=test,
        verdict=verdict,
        message=message,
        nodes=nodes,
        paths=list(paths),
        baselines=[each for each in baselines if all(map(view.has, each.nodes))],
        measurements=[it for each in latest for it in each.measurements if all(map(view.has, it.nodes))],
        tested_at={each.result.name: each.time for each in latest},
        next=page.next,
    )


@routes.get("/operations/{id}/test-results", scope=Scope.POOL)
async def get_test_results(call: Call[Nothing]) -> TestResults:
    """Show all that one test's operation measured and concluded."""
    operation = await call.operation()
    if not (run := await call.backend.store.test_results(operation.cluster).run(operation.id)):
        raise NotFound(f"operation {operation.id} ({operation.kind}, {operation.state}) has no test results")
    tested_at = {each.name: run.time async for each in in_turns(run.results.nodes)}
    return TestResults(test=run.test, tested_at=tested_at, **dict(run.results))
