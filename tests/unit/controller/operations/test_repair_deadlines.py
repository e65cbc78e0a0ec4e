"""A rung that cannot begin or end goes to a person in time, and one that is withheld counts for nothing."""

from dataclasses import replace
from datetime import timedelta
from functools import partial

import pytest

from nodeward_common.protocol.messages import Outcome
from nodeward_controller.model.drain.workloads import Fate, WorkloadCause
from nodeward_controller.model.nodes.observations import FeedState
from nodeward_controller.model.nodes.presence import Heard
from nodeward_controller.schedulers.slurm import states
from nodeward_controller.schedulers.slurm.client import SlurmNode
from tests.rigs.causes import has
from tests.rigs.virtual.fleet import VirtualFleet

pytestmark = pytest.mark.looptime

ONLY_REPLACE = {"ladders": {"gpu-lost": ["replace"]}, "rungs": {"replace": {"deadline": 60}}}
OPEN_NOW = [{"start": "12:00", "end": "13:00", "time_zone": "UTC"}]


def spoil_the_next_machine(fleet):
    def bear(node, pool):
        del fleet.bear
        machine = fleet.bear(node, pool)
        fleet.agents[node].break_down("gpu")
        return machine

    fleet.bear = bear


def keep_busy(fleet, node):
    pod = fleet.pods(node)[0]
    pod.workload = replace(pod.workload, fate=Fate.WAIT, why=WorkloadCause.JOB_POD())


async def lose_requests_until_one_for(fleet, node, action):
    agent, lost = fleet.agents[node], []
    receive = agent.receive
    agent.receive = lambda request: lost.append(request) if request.action == action else receive(request)
    await fleet.until(lambda: lost)
    agent.receive = receive


async def withhold(fleet, node, how):
    """Returns what ends it."""

    async def set_clock(**offset):
        fleet.wall_offset = timedelta(**offset)

    match how:
        case "hold":
            await fleet.hold(node)
            return partial(fleet.release, node)
        case "trip":
            await fleet.trip()
            return fleet.reset
        case "mode":
            await fleet.set_mode("drain")
            return partial(fleet.set_mode, "repair")
    await set_clock(hours=2)
    return partial(set_clock, days=1)


async def test_a_power_cycle_whose_provider_cannot_list_goes_to_a_person_and_not_on_to_replace():
    async with VirtualFleet(0) as fleet:
        node, fleet.can_reboot = await fleet.machine_of_ours(), True
        fleet.fail("list")
        fleet.cut_power(node)
        await fleet.stands("cannot_list", node)
        await fleet.wait(55)
        assert await fleet.events("repair.needs_person") == []
        told = await fleet.stands("needs_person", node)
        assert has(told, "failing", checks=["unreachable"])
        assert has(told, "could_not_begin", step="power-cycle", patience=60)
        assert has(told, "cannot_list", error="no capacity")
        fleet.mend()
        await fleet.wait(10)
        assert (fleet.done, fleet.log, await fleet.events("repair.attempt")) == ([], [("create", node)], [])

        fleet.agents[node].boot_soon()
        await fleet.goes_out_and_returns(node)


async def test_the_time_that_a_rung_is_withheld_does_not_count_towards_its_deadline_to_begin():
    async with VirtualFleet(1) as fleet:
        fleet.can_reboot = True
        fleet.fail("list")
        fleet.cut_power("n0")
        await fleet.stands("cannot_list")
        allow = await withhold(fleet, "n0", "hold")
        await fleet.wait(70)
        await allow()
        await fleet.stands("cannot_list")
        fleet.mend()
        await fleet.goes_out_and_returns()
        assert fleet.actions() == ["power-cycle", "validate"]


async def test_a_restart_on_a_node_that_cannot_be_closed_goes_to_a_person():
    async with VirtualFleet(1) as fleet:
        fleet.manager.cluster.lost(fleet.scheduler().name, "connection refused")
        fleet.agents["n0"].break_down("kubelet")
        cause = await fleet.stands("could_not_begin", step="restart-kubelet", patience=60)
        assert has(cause, "scheduler_unreadable", error="connection refused")
        assert fleet.done == []


async def test_a_rung_that_was_asked_for_and_is_no_longer_offered_fails_the_repair():
    async with VirtualFleet(1) as fleet:
        repair = await fleet.repair("n0", rung="reboot")
        fleet.agents["n0"].offers = ()
        cause = (await fleet.outcome(repair)).cause
        assert has(cause, "could_not_begin", step="reboot", patience=60)
        assert has(cause, "not_on_offer")


@pytest.mark.slow
async def test_an_agent_that_does_not_measure_again_goes_to_a_person_once():
    async with VirtualFleet(1, repair={"validate_deadline": 5}) as fleet:
        agent = fleet.agents["n0"]
        agent.receive = lambda _request: None
        agent.break_down("kernel")
        await fleet.stands("draining")
        agent.heal()
        await fleet.until(lambda: has(fleet.node("n0").automation_cause, "needs_person"), 1300)
        assert has(await fleet.stands("could_not_begin", step="validation", patience=5), "agent_does_not_measure")
        await fleet.wait(30)
        assert (len(await fleet.events("repair.needs_person")), fleet.holds()) == (1, ["auto"])


async def test_a_replacement_in_a_pool_that_stays_busy_goes_to_a_person():
    async with VirtualFleet(0, repair=ONLY_REPLACE) as fleet:
        node = await fleet.machine_of_ours()
        spoil_the_next_machine(fleet)
        scale = await fleet.scale("gpu", 2)
        fleet.agents[node].break_down("kernel", xid=79)
        cause = await fleet.stands("could_not_begin", node, step="replace", patience=60)
        assert has(cause, "pool_busy", operation=scale.id)


async def test_a_replacement_that_waits_for_work_that_will_never_end_goes_to_a_person():
    async with VirtualFleet(0, repair=ONLY_REPLACE) as fleet:
        node = await fleet.machine_of_ours()
        (job,) = states.workloads(SlurmNode(node, "IDLE", frozenset({"COMPLETING"}), "", (), "", 8), [], requeue=False)
        fleet.pods(node)[0].workload = job
        fleet.agents[node].break_down("kernel", xid=79)
        assert has(await fleet.stands("needs_person", node), "drain_blocked", patience=60)
        assert fleet.log == [("create", node)]


@pytest.mark.parametrize("successor_joins", [False, True])
async def test_a_replacement_that_cannot_end_goes_to_a_person_and_still_leaves_no_machine_behind(successor_joins):
    async with VirtualFleet(0, repair=ONLY_REPLACE) as fleet:
        old, new = await fleet.machine_of_ours(), "train-gpu-2"
        spoil_the_next_machine(fleet)
        fleet.agents[old].break_down("kernel", xid=79)
        await fleet.stands("joining", old)
        fleet.fail("list")
        if successor_joins:
            fleet.agents[new].heal()
        await fleet.until(lambda: fleet.node(old).repair_phase == "failed", 400)
        assert has((await fleet.events("repair.needs_person"))[0]["why"], "goes_on_alone")
        fleet.crash()
        fleet.mend()
        await fleet.wait(3)
        await fleet.until(lambda: not fleet.manager.cluster.operations)
        assert (fleet.nodes, fleet.pool("gpu").node_count) == ([new if successor_joins else old], 1)


@pytest.mark.parametrize("how", ["hold", "trip", "mode", "window"])
async def test_a_reboot_that_is_withheld_past_its_deadline_is_still_the_next_rung(how):
    async with VirtualFleet(0, maintenance_windows=OPEN_NOW) as fleet:
        node = await fleet.machine_of_ours()
        fleet.agents[node].break_down("kernel", "reboot", xid=79)
        await lose_requests_until_one_for(fleet, node, "reboot")
        allow = await withhold(fleet, node, how)
        await fleet.wait(75)
        assert (fleet.done, len(await fleet.events("repair.withheld"))) == ([], 1)
        await allow()
        await fleet.goes_out_and_returns(node)
        assert (fleet.actions(node), fleet.log) == (["reboot", "validate"], [("create", node)])
        assert await fleet.events("repair.failed") == []


async def test_a_rung_that_a_person_asked_for_is_still_due_after_it_was_withheld():
    async with VirtualFleet(1) as fleet:
        repair = await fleet.repair("n0", rung="reset-gpu")
        await lose_requests_until_one_for(fleet, "n0", "reset-gpu")
        for ignored in (True, False):
            assert fleet.done == []
            fleet.set_ignored("n0", ignored)
            await fleet.wait(75 * ignored)
        assert has((await fleet.outcome(repair)).cause, "recovered", rungs=["reset-gpu"])
        assert fleet.actions() == ["reset-gpu", "validate"]


async def test_a_request_that_the_agent_ignores_until_the_deadline_is_a_failed_attempt():
    async with VirtualFleet(1) as fleet:
        fleet.agents["n0"].receive = lambda _request: None
        fleet.agents["n0"].break_down("kernel", xid=79)
        cause = await fleet.stands("needs_person")
        assert (has(cause, "did_not_reboot"), has(cause, "no_result")) == (True, True)
        assert await fleet.events("repair.withheld") == []


@pytest.mark.parametrize("deadline", [38, 60])
async def test_a_validation_that_is_withheld_past_its_deadline_runs_afterwards(deadline):
    async with VirtualFleet(1, repair={"validate_deadline": deadline}) as fleet:
        fleet.agents["n0"].break_down("kernel", "reboot", xid=79)
        await lose_requests_until_one_for(fleet, "n0", "validate")
        allow = await withhold(fleet, "n0", "hold")
        await fleet.wait(75)
        await allow()
        await fleet.goes_out_and_returns()
        assert fleet.actions() == ["reboot", "validate"]


@pytest.mark.parametrize("how", ["hold", "trip", "mode"])
async def test_a_replacement_that_is_called_off_begins_again_once_it_may(how):
    async with VirtualFleet(0, repair=ONLY_REPLACE) as fleet:
        old = await fleet.machine_of_ours()
        spoil_the_next_machine(fleet)
        fleet.agents[old].break_down("kernel", xid=79)
        await fleet.stands("joining", old)
        allow = await withhold(fleet, old, how)
        await fleet.wait(75)
        assert (fleet.nodes, await fleet.events("repair.needs_person")) == ([old], [])
        await allow()
        await fleet.until(lambda: fleet.nodes == ["train-gpu-3"])


async def test_two_short_gaps_in_a_rungs_offer_do_not_add_up_to_its_deadline():
    async with VirtualFleet(1) as fleet:
        keep_busy(fleet, "n0")
        repair, agent = await fleet.repair("n0", rung="reboot"), fleet.agents["n0"]
        for _ in range(2):
            await fleet.wait(100)
            offers, agent.offers = agent.offers, ()
            await fleet.until(lambda: has(fleet.live(repair).cause, "not_on_offer"))
            agent.offers = offers
        await fleet.wait(3)
        assert await fleet.events("repair.needs_person") == []


async def test_our_own_broker_outage_does_not_end_a_requested_rung():
    async with VirtualFleet(1) as fleet:
        keep_busy(fleet, "n0")
        repair = await fleet.repair("n0", rung="reboot")
        await fleet.wait(5)
        cluster, down = fleet.manager.cluster, FeedState(None, fleet.clock.now())
        tell = cluster.feed_changed
        cluster.feed_changed = lambda *_: tell(down, "the broker is down")
        fleet.agents["n0"].running = False
        await fleet.wait(110)
        assert has(fleet.live(repair).cause, "agent_cannot_be_heard")


@pytest.mark.parametrize("ignored", [False, True])
async def test_heartbeats_that_come_back_before_the_report_do_not_make_an_action_run_twice(ignored):
    async with VirtualFleet(1, mode="observe") as fleet:
        agent = fleet.agents["n0"]
        receive = agent.receive

        def go_quiet(request):
            if request.action == "site-upgrade":
                agent.speak, agent.receive = lambda *_: Heard.NOTHING, receive
            receive(request)

        def lose_the_reports(presence, now):
            agent.report(now)
            return presence.hear(agent.heartbeat(now), now)

        agent.receive = go_quiet
        roll = await fleet.roll()
        await fleet.until(lambda: agent.receive is receive)
        fleet.set_ignored("n0", ignored)
        await fleet.wait(70)
        agent.speak = lose_the_reports
        await fleet.wait(22)
        del agent.speak
        fleet.set_ignored("n0", False)
        await fleet.outcome(roll)
        assert fleet.actions() == ["site-upgrade", "validate"]


async def test_a_roll_that_stops_releases_a_node_whose_request_was_withheld():
    async with VirtualFleet(2, mode="observe") as fleet:
        fleet.agents["n1"].outcomes["site-upgrade"] = [Outcome.FAILED]
        keep_busy(fleet, "n1")
        roll = await fleet.roll(max_unavailable=2, canary=0, max_failures=0)
        await lose_requests_until_one_for(fleet, "n0", "site-upgrade")
        fleet.set_ignored("n0", True)
        await fleet.wait(75)
        fleet.scheduler().empty("n1")
        await fleet.outcome(roll)
        assert (fleet.holds("n0"), fleet.holds("n1")) == ([], ["rolling"])
