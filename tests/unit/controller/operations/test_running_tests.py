"""A test that a person asks for."""

import pytest

from nodeward_controller.model.errors import Invalid, NotFound
from tests.rigs.causes import has, refused
from tests.rigs.virtual.active_tests import BROKEN, CANNOT_RUN, FleetWithTests

pytestmark = pytest.mark.looptime

ALL_OK = dict.fromkeys(["n0", "n1", "n2", "n3"], "ok")


async def test_nodes_are_drained_tested_once_and_released_as_the_preview_said():
    async with FleetWithTests(mode="observe") as fleet:
        preview = await fleet.run("burn", dry_run=True)
        assert has(preview.nodes[0].cause, "place_hold", hold="test@burn")
        assert (len(preview.nodes[0].workloads), fleet.closed()) == (3, set())
        operation = await fleet.run("burn", if_digest=preview.digest)
        assert (await fleet.run("burn")).id == operation.id
        assert await fleet.results(operation) == ALL_OK
        assert ((await fleet.outcome(operation)).state, len(fleet.runs), fleet.closed()) == ("succeeded", 4, set())


async def test_a_slow_node_is_tried_again_is_never_open_and_returns_once_it_passes():
    async with FleetWithTests(mode="cordon") as fleet:
        fleet.speeds["n2"] = 80
        assert await fleet.results(operation := await fleet.run("burn")) == ALL_OK | {"n2": "slow"}
        assert ((await fleet.outcome(operation)).state, fleet.runs.count(("n2",))) == ("failed", 3)
        assert (fleet.failing("n2"), fleet.holds("n2"), fleet.closed()) == (["test:burn"], ["auto"], {"n2"})
        assert "n2" not in [each["node"] for each in await fleet.events("write.uncordoned")]

        assert await fleet.results(await fleet.run("burn", "n2")) == {"n2": "slow"}  # by the others' last results
        del fleet.speeds["n2"]
        await fleet.succeeds(fleet.run("burn", "n2"))
        await fleet.until(lambda: not fleet.closed())


async def test_results_from_before_a_test_was_changed_are_no_yardstick():
    async with FleetWithTests(idle=True) as fleet:
        await fleet.succeeds(fleet.run("burn"))
        for name, agent in fleet.agents.items():
            agent.digest, fleet.speeds[name] = "b", 50
        await fleet.wait(1)
        assert await fleet.results(await fleet.run("burn", "n0")) == {"n0": "ok"}


@pytest.mark.parametrize("speed", [BROKEN, CANNOT_RUN])
async def test_if_every_node_fails_or_none_can_run_nobody_is_held(speed):
    async with FleetWithTests(idle=True) as fleet:
        fleet.speeds = dict.fromkeys(fleet.nodes, speed)
        assert set((await fleet.results(operation := await fleet.run("burn"))).values()) == {"unknown"}
        assert ((await fleet.outcome(operation)).state, fleet.failing("n0"), fleet.closed()) == ("failed", [], set())


async def test_one_slow_node_among_eight_is_found_by_pairs_that_run_side_by_side():
    async with FleetWithTests(8, idle=True) as fleet:
        fleet.speeds["n5"] = 80
        results = await fleet.results(await fleet.run("link"))
        assert [name for name, status in results.items() if status != "ok"] == ["n5"]
        assert (len(fleet.runs) <= 14, fleet.most_running, fleet.running, fleet.closed()) == (True, 8, set(), {"n5"})


@pytest.mark.parametrize("call", range(2, 56, 9))
async def test_after_a_crash_it_ends_the_same_and_makes_no_run_twice(call):
    async def search(crash_in):
        async with FleetWithTests(idle=True) as fleet:
            fleet.speeds["n1"] = 50
            fleet.crash_in = crash_in
            results = await fleet.results(await fleet.run("link"))
            return fleet.crashes, results, sorted(fleet.runs), fleet.running, fleet.closed()

    crashes, results, runs, running, closed = await search(call)
    assert (crashes, results, running, closed) == (1, ALL_OK | {"n1": "slow"}, set(), {"n1"})
    assert len(runs) == len(set(runs))


async def test_a_cancelled_test_is_stopped_before_its_nodes_are_released():
    async with FleetWithTests(idle=True) as fleet:
        fleet.takes = 3000
        operation = await fleet.run("link")
        await fleet.until(lambda: len(fleet.runs) == 2)
        with refused("hold_of_a_test"):
            await fleet.release("n0", "test@link")
        await fleet.cancel(operation)
        fleet.crash()
        while fleet.closed():
            assert fleet.running <= fleet.closed()
            await fleet.wait(0.1)
        assert ((await fleet.outcome(operation)).state, fleet.running) == ("cancelled", set())


@pytest.mark.parametrize("mishap", ["claim", "power", "restart", "repair"])
async def test_a_node_that_is_lost_on_the_way_is_not_blamed_and_the_rest_are_tested(mishap):
    async with FleetWithTests(5, idle=True, mode="observe") as fleet:
        fleet.takes = 10
        operation = await fleet.run("link")
        await fleet.until(lambda: ("n0", "n1") in fleet.runs)
        if mishap == "claim":
            fleet.scheduler().claim("n1", "reservation")
        elif mishap == "power":
            fleet.agents["n1"].stop()
            fleet.cut_power("n1")
        elif mishap == "restart":
            fleet.agents["n1"].restart()
        else:
            await fleet.succeeds(fleet.repair("n1", rung="reboot"))
        results = await fleet.results(operation)
        assert (results.pop("n1") in ("ok", "unknown"), set(results.values())) == (True, {"ok"})
        assert (fleet.running, fleet.closed()) == (set(), set())


async def test_a_slow_run_blames_no_node_that_is_left_out_before_its_repeat():
    async with FleetWithTests(idle=True, mode="cordon") as fleet:
        fleet.takes, fleet.speeds["n2"] = 10, 80
        operation = await fleet.run("burn")
        await fleet.until(lambda: fleet.runs.count(("n2",)) == 2)
        fleet.scheduler().claim("n2", "reservation")
        assert await fleet.results(operation) == ALL_OK | {"n2": "unknown"}
        assert ((await fleet.outcome(operation)).state, fleet.failing("n2")) == ("failed", [])


async def test_a_run_that_passes_its_deadline_is_unknown_and_is_stopped():
    async with FleetWithTests(1, tests={"burn": {"deadline": 20}}) as fleet:
        fleet.takes = 3000
        assert await fleet.results(await fleet.run("burn")) == {"n0": "unknown"}
        assert (fleet.failing("n0"), fleet.closed()) == ([], set())


async def test_an_order_that_cannot_be_carried_out_is_refused_whole():
    async with FleetWithTests() as fleet:
        fleet.agents["n3"].offers = ()
        await fleet.wait(1)
        with pytest.raises(NotFound, match="did you mean burn"):
            await fleet.run("burm")
        with pytest.raises(Invalid, match="at least two nodes"):
            await fleet.run("link", "n0")
        with refused("test_not_offered"):
            await fleet.run("burn")
        with refused("no_job_scheduler"):
            await fleet.run("burn", "n0", job=True)
        await fleet.run("burn", "n0")
        with refused("in_other_operation"):
            await fleet.run("link", "n0", "n1")
        assert [fleet.holds(node) for node in fleet.nodes] == [["test@burn"], [], [], []]
