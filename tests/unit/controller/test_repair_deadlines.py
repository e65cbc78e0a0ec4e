"""A rung that cannot begin or end goes to a person in time, and one that is withheld counts for nothing."""

from dataclasses import replace
from datetime import timedelta
from functools import partial

import pytest

from nodeward_common import orders
from nodeward_common.messages import Outcome
from nodeward_controller.model.observations import FeedState
from nodeward_controller.model.presence import Heard
from nodeward_controller.model.workloads import Fate
from nodeward_controller.operations import commands
from nodeward_controller.schedulers.slurm import states
from nodeward_controller.schedulers.slurm.client import SlurmNode
from tests.rigs.garage import Garage

pytestmark = pytest.mark.looptime

ONLY_REPLACE = {"ladders": {"gpu-lost": ["replace"]}, "rungs": {"replace": {"deadline": 60}}}
OPEN_NOW = [{"start": "12:00", "end": "13:00", "time_zone": "UTC"}]


async def machine_of_ours(garage):
    await garage.succeeds(garage.add_pool("gpu", 1))
    return garage.nodes[0]


def spoil_the_next_machine(garage):
    def bear(node, pool):
        del garage.bear
        machine = garage.bear(node, pool)
        garage.agents[node].break_down("gpu")
        return machine

    garage.bear = bear


def keep_busy(garage, node):
    pod = garage.pods(node)[0]
    pod.workload = replace(pod.workload, fate=Fate.WAIT, why="a long job")


def set_ignored(garage, node, ignored):
    scheduler = garage.scheduler()
    scheduler._show(node, replace(scheduler._nodes[node].listing, ignored=ignored))


async def lose_requests_until_one_for(garage, node, action):
    agent, lost = garage.agents[node], []
    receive = agent.receive
    agent.receive = lambda request: lost.append(request) if request.action == action else receive(request)
    await garage.until(lambda: lost)
    agent.receive = receive


async def withhold(garage, node, how):
    """Returns what ends it."""

    async def edit(command, order):
        await garage.steward.editor.edit(lambda draft: command(draft, order, "bob"))

    async def set_clock(**offset):
        garage.wall_offset = timedelta(**offset)

    def trip(draft):
        draft.cluster_intent = replace(draft.cluster_intent, tripped="too many faults")

    match how:
        case "hold":
            await garage.command(commands.cordon, orders.Cordon(nodes=[node]))
            release = partial(commands.uncordon, automation=garage.steward.automation)
            return partial(garage.command, release, orders.Uncordon(nodes=[node], hold=orders.MANUAL_HOLD))
        case "trip":
            await garage.steward.editor.edit(trip)
            return partial(edit, commands.reset_automation, orders.Order())
        case "mode":
            await edit(commands.set_mode, orders.SetMode(mode="drain"))
            return partial(edit, commands.set_mode, orders.SetMode(mode="repair"))
    await set_clock(hours=2)
    return partial(set_clock, days=1)


async def test_a_power_cycle_whose_provider_cannot_list_goes_to_a_person_and_not_on_to_replace():
    async with Garage(0) as garage:
        node, garage.can_reboot = await machine_of_ours(garage), True
        garage.fail("list")
        garage.cut_power(node)
        await garage.says("power-cycle is next: lab cannot list its machines", node)
        await garage.wait(55)
        assert await garage.events("repair.needs_person") == []
        told = await garage.says("needs a person: unreachable: ", node)
        assert "power-cycle could not begin within 1m: lab cannot list its machines: no capacity" in told
        garage.mend()
        await garage.wait(10)
        assert (garage.done, garage.log, await garage.events("repair.attempt")) == ([], [("create", node)], [])

        garage.agents[node].boot_soon()
        await garage.goes_out_and_returns(node)


async def test_the_time_that_a_rung_is_withheld_does_not_count_towards_its_deadline_to_begin():
    async with Garage(1) as garage:
        garage.can_reboot = True
        garage.fail("list")
        garage.cut_power("n0")
        await garage.says("cannot list its machines")
        allow = await withhold(garage, "n0", "hold")
        await garage.wait(70)
        await allow()
        await garage.says("cannot list its machines")
        garage.mend()
        await garage.goes_out_and_returns()
        assert garage.actions() == ["power-cycle", "validate"]


async def test_a_restart_on_a_node_that_cannot_be_closed_goes_to_a_person():
    async with Garage(1) as garage:
        garage.steward.cluster.lost(garage.scheduler().name, "connection refused")
        garage.agents["n0"].break_down("kubelet")
        assert "connection refused" in await garage.says("restart-kubelet could not begin within 1m: cannot read")
        assert garage.done == []


async def test_a_rung_that_was_asked_for_and_is_no_longer_offered_fails_the_repair():
    async with Garage(1) as garage:
        repair = await garage.repair("n0", rung="reboot")
        garage.agents["n0"].offers = ()
        assert "reboot could not begin within 1m: it is not on offer now" in (await garage.outcome(repair)).message


@pytest.mark.slow
async def test_an_agent_that_does_not_measure_again_goes_to_a_person_once():
    async with Garage(1, repair={"validate_deadline": 5}) as garage:
        agent = garage.agents["n0"]
        agent.receive = lambda _request: None
        agent.break_down("kernel")
        await garage.says("draining")
        agent.heal()
        await garage.until(lambda: "needs a person" in garage.node("n0").automation, 1300)
        assert "validation could not begin within 5s: its agent does not measure" in garage.node("n0").automation
        await garage.wait(30)
        assert (len(await garage.events("repair.needs_person")), garage.holds()) == (1, ["auto"])


async def test_a_replacement_in_a_pool_that_stays_busy_goes_to_a_person():
    async with Garage(0, repair=ONLY_REPLACE) as garage:
        node = await machine_of_ours(garage)
        spoil_the_next_machine(garage)
        scale = await garage.scale("gpu", 2)
        garage.agents[node].break_down("kernel", xid=79)
        await garage.says(f"replace could not begin within 1m: pool gpu is busy with operation {scale.id}", node)


async def test_a_replacement_that_waits_for_work_that_will_never_end_goes_to_a_person():
    async with Garage(0, repair=ONLY_REPLACE) as garage:
        node = await machine_of_ours(garage)
        (job,) = states.workloads(SlurmNode(node, "IDLE", frozenset({"COMPLETING"}), "", (), "", 8), [], requeue=False)
        garage.pods(node)[0].workload = job
        garage.agents[node].break_down("kernel", xid=79)
        await garage.says("needs a person: its drain was blocked for 1m", node)
        assert garage.log == [("create", node)]


@pytest.mark.parametrize("successor_joins", [False, True])
async def test_a_replacement_that_cannot_end_goes_to_a_person_and_still_leaves_no_machine_behind(successor_joins):
    async with Garage(0, repair=ONLY_REPLACE) as garage:
        old, new = await machine_of_ours(garage), "train-gpu-2"
        spoil_the_next_machine(garage)
        garage.agents[old].break_down("kernel", xid=79)
        await garage.says("waiting for 1 node to join", old)
        garage.fail("list")
        if successor_joins:
            garage.agents[new].heal()
        await garage.until(lambda: "needs a person" in garage.node(old).holds[0].reason, 400)
        assert "goes on: " in (await garage.events("repair.needs_person"))[0]
        garage.crash()
        garage.mend()
        await garage.wait(3)
        await garage.until(lambda: not garage.steward.cluster.operations)
        assert (garage.nodes, garage.pool("gpu").node_count) == ([new if successor_joins else old], 1)


@pytest.mark.parametrize("how", ["hold", "trip", "mode", "window"])
async def test_a_reboot_that_is_withheld_past_its_deadline_is_still_the_next_rung(how):
    async with Garage(0, maintenance_windows=OPEN_NOW) as garage:
        node = await machine_of_ours(garage)
        garage.agents[node].break_down("kernel", "reboot", xid=79)
        await lose_requests_until_one_for(garage, node, "reboot")
        allow = await withhold(garage, node, how)
        await garage.wait(75)
        assert (garage.done, len(await garage.events("repair.withheld"))) == ([], 1)
        await allow()
        await garage.goes_out_and_returns(node)
        assert (garage.actions(node), garage.log) == (["reboot", "validate"], [("create", node)])
        assert await garage.events("repair.failed") == []


async def test_a_rung_that_a_person_asked_for_is_still_due_after_it_was_withheld():
    async with Garage(1) as garage:
        repair = await garage.repair("n0", rung="reset-gpu")
        await lose_requests_until_one_for(garage, "n0", "reset-gpu")
        for ignored in (True, False):
            assert garage.done == []
            set_ignored(garage, "n0", ignored)
            await garage.wait(75 * ignored)
        assert (await garage.outcome(repair)).message.startswith("recovered after reset-gpu;")
        assert garage.actions() == ["reset-gpu", "validate"]


async def test_a_request_that_the_agent_ignores_until_the_deadline_is_a_failed_attempt():
    async with Garage(1) as garage:
        garage.agents["n0"].receive = lambda _request: None
        garage.agents["n0"].break_down("kernel", xid=79)
        assert "tried reboot (it did not reboot; no result by its deadline" in await garage.says("needs a person")
        assert await garage.events("repair.withheld") == []


@pytest.mark.parametrize("deadline", [38, 60])
async def test_a_validation_that_is_withheld_past_its_deadline_runs_afterwards(deadline):
    async with Garage(1, repair={"validate_deadline": deadline}) as garage:
        garage.agents["n0"].break_down("kernel", "reboot", xid=79)
        await lose_requests_until_one_for(garage, "n0", "validate")
        allow = await withhold(garage, "n0", "hold")
        await garage.wait(75)
        await allow()
        await garage.goes_out_and_returns()
        assert garage.actions() == ["reboot", "validate"]


@pytest.mark.parametrize("how", ["hold", "trip", "mode"])
async def test_a_replacement_that_is_called_off_begins_again_once_it_may(how):
    async with Garage(0, repair=ONLY_REPLACE) as garage:
        old = await machine_of_ours(garage)
        spoil_the_next_machine(garage)
        garage.agents[old].break_down("kernel", xid=79)
        await garage.says("waiting for 1 node to join", old)
        allow = await withhold(garage, old, how)
        await garage.wait(75)
        assert (garage.nodes, await garage.events("repair.needs_person")) == ([old], [])
        await allow()
        await garage.until(lambda: garage.nodes == ["train-gpu-3"])


async def test_two_short_gaps_in_a_rungs_offer_do_not_add_up_to_its_deadline():
    async with Garage(1) as garage:
        keep_busy(garage, "n0")
        repair, agent = await garage.repair("n0", rung="reboot"), garage.agents["n0"]
        for _ in range(2):
            await garage.wait(100)
            offers, agent.offers = agent.offers, ()
            await garage.until(lambda: "not on offer" in garage.live(repair).message)
            agent.offers = offers
        await garage.wait(3)
        assert await garage.events("repair.needs_person") == []


async def test_our_own_broker_outage_does_not_end_a_requested_rung():
    async with Garage(1) as garage:
        keep_busy(garage, "n0")
        repair = await garage.repair("n0", rung="reboot")
        await garage.wait(5)
        cluster, down = garage.steward.cluster, FeedState(None, garage.clock.now())
        tell = cluster.feed_changed
        cluster.feed_changed = lambda *_: tell(down, "the broker is down")
        garage.agents["n0"].running = False
        await garage.wait(110)
        assert garage.live(repair).message == "reboot is next: its agent cannot be heard"


@pytest.mark.parametrize("ignored", [False, True])
async def test_heartbeats_that_come_back_before_the_report_do_not_make_an_action_run_twice(ignored):
    async with Garage(1, mode="observe") as garage:
        agent = garage.agents["n0"]
        receive = agent.receive

        def go_quiet(request):
            if request.action == "site-upgrade":
                agent.speak, agent.receive = lambda *_: Heard.NOTHING, receive
            receive(request)

        def lose_the_reports(presence, now):
            agent.report(now)
            return presence.hear(agent.heartbeat(now), now)

        agent.receive = go_quiet
        roll = await garage.roll()
        await garage.until(lambda: agent.receive is receive)
        set_ignored(garage, "n0", ignored)
        await garage.wait(70)
        agent.speak = lose_the_reports
        await garage.wait(22)
        del agent.speak
        set_ignored(garage, "n0", False)
        await garage.outcome(roll)
        assert garage.actions() == ["site-upgrade"]


async def test_a_roll_that_stops_releases_a_node_whose_request_was_withheld():
    async with Garage(2, mode="observe") as garage:
        garage.agents["n1"].outcomes["site-upgrade"] = [Outcome.FAILED]
        keep_busy(garage, "n1")
        roll = await garage.roll(max_unavailable=2, canary=0, max_failures=0)
        await lose_requests_until_one_for(garage, "n0", "site-upgrade")
        set_ignored(garage, "n0", True)
        await garage.wait(75)
        garage.scheduler().empty("n1")
        await garage.outcome(roll)
        assert (garage.holds("n0"), garage.holds("n1")) == ([], ["rolling"])
