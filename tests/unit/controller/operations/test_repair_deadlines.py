"""A rung that cannot begin or end goes to a person in time, and one that is withheld counts for nothing."""

from dataclasses import replace
from datetime import timedelta
from functools import partial

import pytest

from nodeward_common.api import orders
from nodeward_common.protocol.messages import Outcome
from nodeward_controller.model.drain.workloads import Fate
from nodeward_controller.model.nodes.observations import FeedState
from nodeward_controller.model.nodes.presence import Heard
from nodeward_controller.operations import commands
from nodeward_controller.schedulers.slurm import states
from nodeward_controller.schedulers.slurm.client import SlurmNode
from tests.rigs.virtual.fleet import VirtualFleet

pytestmark = pytest.mark.looptime

ONLY_REPLACE = {"ladders": {"gpu-lost": ["replace"]}, "rungs": {"replace": {"deadline": 60}}}
OPEN_NOW = [{"start": "12:00", "end": "13:00", "time_zone": "UTC"}]


async def machine_of_ours(fleet):
    await fleet.succeeds(fleet.add_pool("gpu", 1))
    return fleet.nodes[0]


def spoil_the_next_machine(fleet):
    def bear(node, pool):
        del fleet.bear
        machine = fleet.bear(node, pool)
        fleet.agents[node].break_down("gpu")
        return machine

    fleet.bear = bear


def keep_busy(fleet, node):
    pod = fleet.pods(node)[0]
    pod.workload = replace(pod.workload, fate=Fate.WAIT, why="a long job")


def set_ignored(fleet, node, ignored):
    scheduler = fleet.scheduler()
    scheduler._show(node, replace(scheduler._nodes[node].listing, ignored=ignored))


async def lose_requests_until_one_for(fleet, node, action):
    agent, lost = fleet.agents[node], []
    receive = agent.receive
    agent.receive = lambda request: lost.append(request) if request.action == action else receive(request)
    await fleet.until(lambda: lost)
    agent.receive = receive


async def withhold(fleet, node, how):
    """Returns what ends it."""

    async def edit(command, order):
        await fleet.manager.editor.edit(lambda draft: command(draft, order, "bob"))

    async def set_clock(**offset):
        fleet.wall_offset = timedelta(**offset)

    def trip(draft):
        draft.cluster_intent = replace(draft.cluster_intent, tripped="too many faults")

    match how:
        case "hold":
            await fleet.command(commands.cordon, orders.Cordon(nodes=[node]))
            release = partial(commands.uncordon, automation=fleet.manager.automation)
            return partial(fleet.command, release, orders.Uncordon(nodes=[node], hold=orders.MANUAL_HOLD))
        case "trip":
            await fleet.manager.editor.edit(trip)
            return partial(edit, commands.reset_automation, orders.Order())
        case "mode":
            await edit(commands.set_mode, orders.SetMode(mode="drain"))
            return partial(edit, commands.set_mode, orders.SetMode(mode="repair"))
    await set_clock(hours=2)
    return partial(set_clock, days=1)


async def test_a_power_cycle_whose_provider_cannot_list_goes_to_a_person_and_not_on_to_replace():
    async with VirtualFleet(0) as fleet:
        node, fleet.can_reboot = await machine_of_ours(fleet), True
        fleet.fail("list")
        fleet.cut_power(node)
        await fleet.says("power-cycle is next: lab cannot list its machines", node)
        await fleet.wait(55)
        assert await fleet.events("repair.needs_person") == []
        told = await fleet.says("needs a person: unreachable: ", node)
        assert "power-cycle could not begin within 1m: lab cannot list its machines: no capacity" in told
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
        await fleet.says("cannot list its machines")
        allow = await withhold(fleet, "n0", "hold")
        await fleet.wait(70)
        await allow()
        await fleet.says("cannot list its machines")
        fleet.mend()
        await fleet.goes_out_and_returns()
        assert fleet.actions() == ["power-cycle", "validate"]


async def test_a_restart_on_a_node_that_cannot_be_closed_goes_to_a_person():
    async with VirtualFleet(1) as fleet:
        fleet.manager.cluster.lost(fleet.scheduler().name, "connection refused")
        fleet.agents["n0"].break_down("kubelet")
        assert "connection refused" in await fleet.says("restart-kubelet could not begin within 1m: cannot read")
        assert fleet.done == []


async def test_a_rung_that_was_asked_for_and_is_no_longer_offered_fails_the_repair():
    async with VirtualFleet(1) as fleet:
        repair = await fleet.repair("n0", rung="reboot")
        fleet.agents["n0"].offers = ()
        assert "reboot could not begin within 1m: it is not on offer now" in (await fleet.outcome(repair)).message


@pytest.mark.slow
async def test_an_agent_that_does_not_measure_again_goes_to_a_person_once():
    async with VirtualFleet(1, repair={"validate_deadline": 5}) as fleet:
        agent = fleet.agents["n0"]
        agent.receive = lambda _request: None
        agent.break_down("kernel")
        await fleet.says("draining")
        agent.heal()
        await fleet.until(lambda: "needs a person" in fleet.node("n0").automation, 1300)
        assert "validation could not begin within 5s: its agent does not measure" in fleet.node("n0").automation
        await fleet.wait(30)
        assert (len(await fleet.events("repair.needs_person")), fleet.holds()) == (1, ["auto"])


async def test_a_replacement_in_a_pool_that_stays_busy_goes_to_a_person():
    async with VirtualFleet(0, repair=ONLY_REPLACE) as fleet:
        node = await machine_of_ours(fleet)
        spoil_the_next_machine(fleet)
        scale = await fleet.scale("gpu", 2)
        fleet.agents[node].break_down("kernel", xid=79)
        await fleet.says(f"replace could not begin within 1m: pool gpu is busy with operation {scale.id}", node)


async def test_a_replacement_that_waits_for_work_that_will_never_end_goes_to_a_person():
    async with VirtualFleet(0, repair=ONLY_REPLACE) as fleet:
        node = await machine_of_ours(fleet)
        (job,) = states.workloads(SlurmNode(node, "IDLE", frozenset({"COMPLETING"}), "", (), "", 8), [], requeue=False)
        fleet.pods(node)[0].workload = job
        fleet.agents[node].break_down("kernel", xid=79)
        await fleet.says("needs a person: its drain was blocked for 1m", node)
        assert fleet.log == [("create", node)]


@pytest.mark.parametrize("successor_joins", [False, True])
async def test_a_replacement_that_cannot_end_goes_to_a_person_and_still_leaves_no_machine_behind(successor_joins):
    async with VirtualFleet(0, repair=ONLY_REPLACE) as fleet:
        old, new = await machine_of_ours(fleet), "train-gpu-2"
        spoil_the_next_machine(fleet)
        fleet.agents[old].break_down("kernel", xid=79)
        await fleet.says("waiting for 1 node to join", old)
        fleet.fail("list")
        if successor_joins:
            fleet.agents[new].heal()
        await fleet.until(lambda: "needs a person" in fleet.node(old).holds[0].reason, 400)
        assert "goes on: " in (await fleet.events("repair.needs_person"))[0]
        fleet.crash()
        fleet.mend()
        await fleet.wait(3)
        await fleet.until(lambda: not fleet.manager.cluster.operations)
        assert (fleet.nodes, fleet.pool("gpu").node_count) == ([new if successor_joins else old], 1)


@pytest.mark.parametrize("how", ["hold", "trip", "mode", "window"])
async def test_a_reboot_that_is_withheld_past_its_deadline_is_still_the_next_rung(how):
    async with VirtualFleet(0, maintenance_windows=OPEN_NOW) as fleet:
        node = await machine_of_ours(fleet)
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
            set_ignored(fleet, "n0", ignored)
            await fleet.wait(75 * ignored)
        assert (await fleet.outcome(repair)).message.startswith("recovered after reset-gpu;")
        assert fleet.actions() == ["reset-gpu", "validate"]


async def test_a_request_that_the_agent_ignores_until_the_deadline_is_a_failed_attempt():
    async with VirtualFleet(1) as fleet:
        fleet.agents["n0"].receive = lambda _request: None
        fleet.agents["n0"].break_down("kernel", xid=79)
        assert "tried reboot (it did not reboot; no result by its deadline" in await fleet.says("needs a person")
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
        old = await machine_of_ours(fleet)
        spoil_the_next_machine(fleet)
        fleet.agents[old].break_down("kernel", xid=79)
        await fleet.says("waiting for 1 node to join", old)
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
            await fleet.until(lambda: "not on offer" in fleet.live(repair).message)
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
        assert fleet.live(repair).message == "reboot is next: its agent cannot be heard"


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
        set_ignored(fleet, "n0", ignored)
        await fleet.wait(70)
        agent.speak = lose_the_reports
        await fleet.wait(22)
        del agent.speak
        set_ignored(fleet, "n0", False)
        await fleet.outcome(roll)
        assert fleet.actions() == ["site-upgrade"]


async def test_a_roll_that_stops_releases_a_node_whose_request_was_withheld():
    async with VirtualFleet(2, mode="observe") as fleet:
        fleet.agents["n1"].outcomes["site-upgrade"] = [Outcome.FAILED]
        keep_busy(fleet, "n1")
        roll = await fleet.roll(max_unavailable=2, canary=0, max_failures=0)
        await lose_requests_until_one_for(fleet, "n0", "site-upgrade")
        set_ignored(fleet, "n0", True)
        await fleet.wait(75)
        fleet.scheduler().empty("n1")
        await fleet.outcome(roll)
        assert (fleet.holds("n0"), fleet.holds("n1")) == ([], ["rolling"])
