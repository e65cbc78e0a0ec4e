"""What others have claimed is theirs, and what they do on purpose is no fault."""

from dataclasses import replace

import pytest

from nodeward_common.api import orders
from nodeward_controller.operations.workflows import adopt, cordon, drain, uncordon
from nodeward_controller.web import views
from tests.rigs.causes import has, refused
from tests.rigs.virtual.fleet import VirtualFleet

pytestmark = pytest.mark.looptime


async def problems(fleet):
    found = await fleet.manager.metering.problem_index.problems()
    return [await views.problem(fleet.manager.cluster, each) for each in found]


def order(fleet, workflow, kind, actor, nodes=("n0",), **fields):
    return fleet.command(workflow.submit, kind(nodes=list(nodes), **fields), actor)


def terms(fleet, node="n0"):
    return {hold.name: (hold.actor, hold.reason, hold.expires_in_seconds is None) for hold in fleet.node(node).holds}


@pytest.mark.parametrize("kind", ["cordon", "reservation", "reboot"])
async def test_under_a_claim_a_fatal_fault_only_closes_the_node_and_problems_says_what_it_waits_for(kind):
    async with VirtualFleet(1) as fleet:
        fleet.scheduler().claim("n0", kind)
        fleet.agents["n0"].break_down("kernel", "reboot", xid=79)
        await fleet.stands("claimed", kind=kind)
        await fleet.wait(600)
        assert (fleet.holds(), len(fleet.pods("n0")), fleet.actions()) == (["auto"], 3, [])
        (problem,) = await problems(fleet)
        assert [(each.kind, each.by) for each in problem.claims] == [(kind, "someone")]
        assert problem.claims == fleet.node("n0").claims
        assert problem.next_step.endswith("nodeward repair n0")

        fleet.scheduler().claim("n0", None)
        await fleet.until(lambda: not fleet.holds())
        assert fleet.actions() == ["reboot", "validate"]


@pytest.mark.parametrize(("kind", "holds"), [("cordon", []), ("reservation", []), ("reboot", ["auto"])])
async def test_a_passing_failure_gets_a_hold_only_if_the_claim_lets_work_land_on_the_node(kind, holds):
    async with VirtualFleet(1) as fleet:
        fleet.scheduler().claim("n0", kind)
        assert fleet.node("n0").schedulable is bool(holds)
        fleet.agents["n0"].break_down("kubelet")
        await fleet.wait(60)
        assert (fleet.holds(), fleet.actions()) == (holds, [])


async def test_a_persons_repair_goes_ahead_under_a_claim_that_its_preview_names():
    async with VirtualFleet(1) as fleet:
        unclaimed = await fleet.repair("n0", rung="reboot", dry_run=True)
        fleet.scheduler().claim("n0", "reservation")
        with refused("do_something_else"):
            await fleet.repair("n0", rung="reboot", if_digest=unclaimed.digest)
        preview = await fleet.repair("n0", rung="reboot", dry_run=True)
        assert has(preview.nodes[0].cause, "meet_claim", kind="reservation", detail="their reservation")
        done = await fleet.succeeds(fleet.repair("n0", rung="reboot", if_digest=preview.digest))
        assert fleet.actions() == ["reboot", "validate"]
        assert has(done.cause, "stays_closed")


async def test_a_roll_takes_nodes_that_were_claimed_when_it_was_ordered_and_yields_to_later_claims():
    async with VirtualFleet(3) as fleet:
        fleet.scheduler().claim("n1", "reservation")
        roll = await fleet.roll(max_unavailable=3)
        fleet.scheduler().claim("n2", "reservation")
        await fleet.until(lambda: fleet.actions("n1"))
        fleet.scheduler().claim("n1", None)
        outcome = await fleet.outcome(roll)
        assert [bool(fleet.actions(node)) for node in ("n0", "n1", "n2")] == [True, True, False]
        assert (outcome.state, has(outcome.cause, "claimed", kind="reservation")) == ("failed", True)


@pytest.mark.parametrize(
    ("kind", "status"), [("removal", "deleting"), ("maintenance", "cordoned"), ("reboot", "cordoned")]
)
async def test_a_planned_absence_is_no_fault_until_its_claim_ends(kind, status):
    async with VirtualFleet(4, max_new=1) as fleet:
        fleet.statuses.clear()
        for node in ("n0", "n1", "n2"):
            fleet.scheduler().claim(node, kind, away=True)
            fleet.agents[node].break_down("kubelet")
        await fleet.wait(30)
        for node in ("n0", "n1", "n2"):
            fleet.cut_power(node)
        await fleet.wait(700)
        assert (fleet.node("n0").status, fleet.holds(), await problems(fleet)) == (status, [], [])
        assert ("warning" in fleet.statuses, fleet.manager.cluster.intent.spent) == (False, {})
        assert [await fleet.events(kind) for kind in ("check.failed", "agent.silent", "fault.confirmed")] == [[]] * 3

        fleet.scheduler().claim("n0", None)
        await fleet.until(lambda: fleet.holds() == ["auto"])
        assert [each.check for each in await problems(fleet)] == ["unreachable"]
        assert [each["node"] for each in await fleet.events("agent.silent")] == ["n0"]


async def test_a_repair_outlasts_hours_of_maintenance():
    async with VirtualFleet(1, probation=120) as fleet:
        fleet.agents["n0"].break_down("kubelet", "restart-kubelet")
        await fleet.stands("on_probation")
        fleet.scheduler().claim("n0", "maintenance", away=True)
        fleet.agents["n0"].running = False
        await fleet.wait(2000)
        fleet.agents["n0"].running = True
        fleet.scheduler().claim("n0", None)
        await fleet.until(lambda: not fleet.holds())
        assert await fleet.events("repair.needs_person") == []


async def test_healthy_nodes_that_are_removed_leave_soon_and_with_no_alarm():
    async with VirtualFleet(5) as fleet:
        fleet.statuses.clear()
        for node in ("n0", "n1"):
            await fleet.scheduler().removal(node).perform()
        await fleet.wait(20)
        for node in ("n0", "n1"):
            assert fleet.node(node).status == "deleting"
            fleet.agents[node].running = False
        await fleet.until(lambda: fleet.cluster.billable == 3, timeout=50)
        assert ("warning" in fleet.statuses, await fleet.events("agent.silent")) == (False, [])


async def test_a_machine_that_goes_on_running_after_its_node_was_deleted_is_a_problem():
    async with VirtualFleet(2) as fleet:
        await fleet.scheduler().removal("n0").perform()
        await fleet.wait(115)
        assert await problems(fleet) == []
        await fleet.wait(10)
        assert has(fleet.node("n0").status_cause, "no_longer_listed")
        assert [each.nodes for each in await problems(fleet)] == [["n0"]]


@pytest.mark.parametrize("mode", ["cordon", "repair"])
async def test_a_held_node_that_its_scheduler_powers_down_asks_for_a_person_and_returns_once_woken(mode):
    async with VirtualFleet(1, mode=mode) as fleet:
        agent = fleet.agents["n0"]
        agent.break_down("kubelet")
        await fleet.until(fleet.holds)
        agent.running = False
        fleet.scheduler().change("n0", dormant=True)
        (problem,) = await problems(fleet)
        assert problem.next_step.endswith("scontrol update nodename=n0 state=power_up")
        await fleet.until_event("repair.needs_person", timeout=2000)
        await fleet.wait(60)
        assert len(await fleet.events("repair.needs_person")) == 1

        agent.reboot()
        agent.running = True
        fleet.scheduler().change("n0", dormant=False)
        await fleet.until(lambda: not fleet.holds())


async def test_two_peoples_default_holds_are_two_holds():
    async with VirtualFleet(2) as fleet:
        await fleet.succeeds(order(fleet, cordon, orders.Cordon, "alice", reason="RMA 7"))
        await fleet.succeeds(order(fleet, drain, orders.Drain, "bob", ["n0", "n1"], reason="a look", expires_in=900))
        alices, bobs = ("alice", "RMA 7", True), ("bob", "a look", False)
        assert (terms(fleet), terms(fleet, "n1")) == ({"manual": alices, "manual@bob": bobs}, {"manual": bobs})

        released = await fleet.succeeds(order(fleet, uncordon, orders.Uncordon, "bob", ["n0", "n1"]))
        assert (terms(fleet), terms(fleet, "n1"), list(released.still_held)) == ({"manual": alices}, {}, ["n0"])
        with refused("not_theirs", command="nodeward uncordon n0 --hold manual"):
            await order(fleet, uncordon, orders.Uncordon, "bob", ["n0", "n1"])
        await fleet.succeeds(order(fleet, uncordon, orders.Uncordon, "bob", hold="manual"))
        assert fleet.scheduler().closed() == set()


async def test_the_second_persons_hold_stays_theirs_and_keeps_its_drain_when_the_first_one_goes():
    async with VirtualFleet(1) as fleet:
        fleet.scheduler().guarded.add("n0")
        firsts = await order(fleet, drain, orders.Drain, "alice")
        seconds = await order(fleet, drain, orders.Drain, "bob")
        assert (await order(fleet, drain, orders.Drain, "bob")).id == seconds.id != firsts.id
        await fleet.succeeds(order(fleet, uncordon, orders.Uncordon, "alice"))
        assert ((await fleet.outcome(firsts)).state, fleet.live(seconds).finished) == ("cancelled", None)

        await order(fleet, cordon, orders.Cordon, "bob", reason="again")
        assert terms(fleet) == {"manual@bob": ("bob", "again", True)}
        await fleet.succeeds(order(fleet, uncordon, orders.Uncordon, "alice", hold="manual@bob"))
        assert (fleet.holds(), (await fleet.outcome(seconds)).state) == ([], "cancelled")


async def test_no_order_rewrites_another_persons_hold():
    async with VirtualFleet(1, mode="cordon") as fleet:
        for name in ("manual", "rma"):
            await order(fleet, cordon, orders.Cordon, "alice", hold=name, reason="mine")
        fleet.agents["n0"].break_down("kernel", xid=79)
        await fleet.until(lambda: "auto" in fleet.holds())
        for workflow, kind in ((cordon, orders.Cordon), (drain, orders.Drain), (adopt, orders.Adopt)):
            with refused("hold_of_another", command="nodeward uncordon n0 --hold rma"):
                await order(fleet, workflow, kind, "bob", hold="rma")
        await order(fleet, adopt, orders.Adopt, "bob", reason="his")
        mine = ("alice", "mine", True)
        assert terms(fleet) == {"manual": mine, "rma": mine, "manual@bob": ("bob", "his", True)}


async def test_no_selector_is_answered_until_the_labels_have_been_read_again():
    async with VirtualFleet(3) as fleet:
        fleet.scheduler().change("n0", labels={"tier": "prod"})
        await fleet.scheduler().removal("n2").perform()
        await fleet.wait(5)
        fleet.scheduler().answering.clear()
        fleet.crash()
        await fleet.wait(5)
        not_prod = orders.Cordon(selector="tier!=prod")
        with refused("labels_unread"):
            await fleet.command(cordon.submit, not_prod)
        fleet.scheduler().answering.set()
        await fleet.wait(1)
        assert (await fleet.command(cordon.submit, not_prod)).nodes == ("n1",)


async def test_the_default_pool_is_not_answered_while_it_may_hold_any_pools_nodes():
    fleet = VirtualFleet(1)
    fleet.scheduler().answering.clear()
    async with fleet:
        with refused("pools_unread"):
            await fleet.command(cordon.submit, orders.Cordon(pool="default"))


async def test_gpus_are_counted_by_the_agent_and_a_lost_one_still_counts():
    async with VirtualFleet(1, mode="observe") as fleet:
        fleet.scheduler().change("n0", gpus=12)
        assert fleet.node("n0").gpu_count == 1
        agent, report = fleet.agents["n0"], fleet.agents["n0"].report
        agent.report = lambda *given: report(*given).model_copy(update={"gpus": ()})
        agent.break_down("gpu")
        await fleet.until(lambda: fleet.node("n0").health == "fail")
        assert fleet.node("n0").gpu_count == 1


@pytest.mark.parametrize("actor", ["bob@example.com", "bob+ci", "zoë"])
async def test_any_actors_second_default_hold_can_be_named(actor):
    async with VirtualFleet(1) as fleet:
        for who in ("alice", actor):
            await order(fleet, cordon, orders.Cordon, who)
        await fleet.succeeds(fleet.release(name=f"manual@{actor}"))
        assert fleet.holds() == ["manual"]


async def test_a_roll_gives_up_a_node_that_is_claimed_while_it_drains():
    async with VirtualFleet(2) as fleet:
        fleet.scheduler().guarded |= {"n0", "n1"}
        roll = await fleet.roll(max_unavailable=2)
        await fleet.until(lambda: fleet.scheduler().closed() == {"n0", "n1"})
        fleet.scheduler().claim("n0", "reservation")
        await fleet.wait(2)
        fleet.scheduler().guarded.clear()
        assert has((await fleet.outcome(roll)).cause, "claimed", kind="reservation")
        assert (len(fleet.pods("n0")), fleet.holds(), {node for node, *_ in fleet.done}) == (3, [], {"n1"})


async def test_a_persons_repair_mends_a_node_that_is_away_as_its_preview_said():
    async with VirtualFleet(1) as fleet:
        fleet.scheduler().claim("n0", "maintenance", away=True)
        fleet.agents["n0"].break_down("kernel", "reboot", xid=79)
        await fleet.wait(5)
        assert has((await fleet.repair("n0", dry_run=True)).nodes[0].cause, "would_begin_with", rung="reboot")
        await fleet.succeeds(fleet.repair("n0"))
        assert fleet.actions() == ["reboot", "validate"]


async def test_a_persons_repair_waits_under_a_later_claim_until_it_is_ordered_again():
    async with VirtualFleet(1) as fleet:
        fleet.scheduler().claim("n0")
        fleet.scheduler().guarded.add("n0")
        repair = await fleet.repair("n0", rung="reboot")
        (theirs,) = fleet.manager.cluster.node("n0").claims
        fleet.scheduler().change("n0", claims=(replace(theirs, detail="flashing firmware"),))
        fleet.scheduler().guarded.clear()
        await fleet.wait(120)
        assert (fleet.actions(), has(fleet.live(repair).cause, "claimed", detail="flashing firmware")) == ([], True)
        await fleet.succeeds(fleet.repair("n0", rung="reboot"))


async def test_a_claim_that_can_no_longer_be_read_hides_no_fatal_fault():
    async with VirtualFleet(1) as fleet:
        fleet.scheduler().claim("n0", "reboot", away=True)
        fleet.manager.cluster.lost(fleet.scheduler().name, "timed out")
        fleet.agents["n0"].break_down("kernel", xid=79)
        await fleet.until(lambda: fleet.holds() == ["auto"])


async def test_a_held_node_that_is_being_removed_frees_its_slot_and_does_not_count_as_recovered():
    async with VirtualFleet(2, mode="cordon", max_held=1) as fleet:
        fleet.cut_power("n0")
        await fleet.until(fleet.holds)
        fleet.agents["n1"].break_down("kubelet")
        await fleet.stands("waiting_for_budget", "n1")
        fleet.scheduler().claim("n0", "removal", away=True)
        await fleet.until(lambda: fleet.holds("n1"), timeout=5)
        assert await fleet.events("check.recovered") == []
