"""What automation does over minutes and days, judged by what the scheduler saw."""

import pytest

from nodeward_common.protocol.health import CheckResult, Status
from nodeward_controller.model.gate import GateFacts
from nodeward_controller.model.intent import ClusterIntent, Moment, NodeIntent
from nodeward_controller.model.nodes.node import Node, Verdict
from nodeward_controller.model.nodes.observations import Check, Listing
from nodeward_controller.model.policy import decisions
from nodeward_controller.model.policy.budgets import BudgetUsage
from nodeward_controller.model.policy.rules import Rules
from tests.rigs.causes import has
from tests.rigs.virtual.cluster import VirtualCluster

pytestmark = pytest.mark.looptime

DAY = 86400


@pytest.fixture
def rig():
    """Three nodes, of which one may be held. Probation is a minute, to save turns of the loop."""
    return lambda **automation: VirtualCluster({"a": 3}, **{"probation": 60} | automation)


async def hold_a0(rig, *, fatal=False):
    rig.agents["a0"].fail(fatal=fatal)
    await rig.wait(2 if fatal else 32)
    assert rig.scheduler.marks("a0") == {"auto"}


async def closes_within(rig, node, earliest, latest):
    await rig.wait(earliest)
    before = node in rig.scheduler.closed()
    await rig.wait(latest - earliest)
    return not before and node in rig.scheduler.closed()


async def opens_within(rig, node, earliest, latest):
    await rig.wait(earliest)
    before = node in rig.scheduler.closed()
    await rig.wait(latest - earliest)
    return before and node not in rig.scheduler.closed()


async def test_by_default_a_failure_is_held_after_30_seconds_and_released_after_ten_healthy_minutes():
    async with VirtualCluster({"a": 3}) as rig:
        rig.agents["a0"].fail()
        assert await closes_within(rig, "a0", 29, 32)
        rig.agents["a0"].heal()
        assert await opens_within(rig, "a0", 599, 602)
        assert not rig.events("write.evicted")


async def test_observe_records_once_what_it_would_have_done_and_writes_nothing(rig):
    async with rig(mode="observe") as rig:
        rig.agents["a0"].fail(fatal=True)
        await rig.wait(60)
        await rig.restart()
        await rig.wait(60)
        assert [event.node for event in rig.events("automation.observed")] == ["a0"]
        assert rig.scheduler.writes == []
        await rig.set_mode("cordon")
        assert rig.scheduler.closed() == {"a0"}


async def test_in_observe_a_hold_from_before_is_left_to_a_person(rig):
    async with rig() as rig:
        await hold_a0(rig)
        await rig.set_mode("observe")
        rig.agents["a0"].heal()
        await rig.wait(120)
        assert rig.scheduler.closed() == {"a0"}
        assert has(rig.standing("a0"), "not_released", command="nodeward uncordon a0 --hold auto")


async def test_silence_alone_causes_no_write_and_with_not_ready_it_is_a_fault(rig):
    async with rig() as rig:
        rig.agents["a0"].running = False
        await rig.wait(300)
        assert rig.scheduler.writes == []
        rig.scheduler.set_ready("a0", ready=False)
        assert await closes_within(rig, "a0", 29, 32)
        assert rig.events("fault.confirmed")[0].data["checks"] == ["unreachable"]


@pytest.mark.parametrize("doubt", ["unknown", "silence", "no broker", "restart", "relapse"])
async def test_any_doubt_starts_probation_again(rig, doubt):
    async with rig() as rig:
        await hold_a0(rig)
        agent = rig.agents["a0"]
        agent.heal()
        await rig.wait(20)
        match doubt:
            case "unknown":
                agent.checks["kernel"] = CheckResult(name="kernel", status=Status.UNKNOWN)
            case "silence":
                agent.running = False
            case "no broker":
                rig.broker_up = False
            case "relapse":
                agent.fail()
        await rig.wait(35)
        if doubt == "restart":
            await rig.restart()
        agent.heal()
        agent.running = rig.broker_up = True
        assert await opens_within(rig, "a0", 58, 72)
        assert len(rig.cluster.nodes["a0"].intent.faults) == 1


async def test_a_second_fault_makes_a_lemon_and_probation_four_times_longer(rig):
    async with rig() as rig:
        for probation, lemon in ((60, False), (240, True)):
            await hold_a0(rig)
            rig.agents["a0"].heal()
            assert await opens_within(rig, "a0", probation - 1, probation + 2)
            assert decisions.is_lemon(rig.cluster.nodes["a0"].intent, rig.clock.now()) is lemon
        assert not decisions.is_lemon(rig.cluster.nodes["a0"].intent, 7 * DAY + 60)


@pytest.mark.parametrize(
    ("days_ago", "probation"),
    [([], 600), ([1], 2400), ([2, 1], 9600), ([3, 2, 1], 38400), ([4, 3, 2, 1], DAY), ([1] * 600, DAY), ([7, 1], 2400)],
)
def test_probation_grows_with_the_faults_of_seven_days_up_to_a_day(days_ago, probation):
    now, node = Moment(10 * DAY, None), Node("n1", listings={"slurm": Listing()})
    intent = NodeIntent(faults=tuple(now.clock - days * DAY for days in days_ago))
    for boot, faults in (("first", (Check("gpu", Status.FAIL, fatal=True),)), ("second", ())):
        node.watch.observe(now.clock, [fault.name for fault in faults], healthy=not faults)
        node.verdict = Verdict(faults=faults)
        given = decisions.PolicyInput(node, intent, boot, BudgetUsage(3, "p", 3, 0))
        decision = decisions.review(given, GateFacts(ClusterIntent(), Rules(mode="cordon"), True, now))
        intent = decision.intent
    assert decision.due - now.clock == probation


@pytest.mark.parametrize("remedy", ["reboot", "clear", "clear, reported before it is measured"])
async def test_looking_healthy_does_not_clear_a_fatal_fault(rig, remedy):
    async with rig() as rig:
        await hold_a0(rig, fatal=True)
        agent = rig.agents["a0"]
        agent.heal()
        agent.restart()
        await rig.restart()
        await rig.wait(300)
        assert has(rig.standing("a0"), "still_latched")
        if remedy == "reboot":
            agent.reboot()
        else:
            if "before" in remedy:
                agent.fail(fatal=True)
                await rig.wait(2)
            agent.unlatched_at = rig.clock.now()
            await rig.wait(2)
            agent.heal()
        assert await opens_within(rig, "a0", 55, 95)


@pytest.mark.parametrize("remedy", ["reboot", "clear"])
async def test_a_fatal_fault_that_outlives_its_remedy_needs_another(rig, remedy):
    async with rig() as rig:
        await hold_a0(rig, fatal=True)
        agent = rig.agents["a0"]
        if remedy == "reboot":
            agent.reboot()
            agent.fail(fatal=True)
        else:
            agent.unlatched_at = rig.clock.now()
        await rig.wait(60)
        await rig.mute("gpu", 3600)
        await rig.wait(300)
        assert rig.scheduler.closed() == {"a0"}


async def test_a_mute_releases_what_the_check_held_and_ends_by_itself(rig):
    async with rig() as rig:
        await hold_a0(rig)
        await rig.mute("gpu", 200)
        assert await opens_within(rig, "a0", 59, 62)
        await rig.restart()
        assert await closes_within(rig, "a0", 165, 170)


async def test_adoption_frees_the_slot_and_the_node_is_never_open_nor_released(rig):
    async with rig() as rig:
        await hold_a0(rig, fatal=True)
        rig.agents["a1"].fail(fatal=True)
        await rig.wait(5)
        assert has(rig.standing("a1"), "pool_full", pool="a", limit=1)
        await rig.adopt("a0", hold="rma")
        await rig.wait(5)
        assert (rig.scheduler.marks("a0"), rig.scheduler.marks("a1")) == ({"rma"}, {"auto"})
        rig.agents["a0"].reboot()
        await rig.wait(300)
        assert [write[:2] for write in rig.scheduler.writes] == [("cordon", "a0"), ("cordon", "a1")]


async def test_a_free_slot_goes_to_a_fatal_fault_before_one_that_has_waited_longer(rig):
    async with rig() as rig:
        await hold_a0(rig)
        rig.agents["a1"].fail()
        await rig.wait(60)
        rig.agents["a2"].fail(fatal=True)
        rig.agents["a0"].heal()
        await rig.wait(65)
        assert rig.scheduler.closed() == {"a2"}


async def test_the_last_slot_goes_to_a_fatal_fault_that_is_heard_just_after_a_lesser_one(rig, monkeypatch):
    monkeypatch.setattr("nodeward_controller.operations.automation._REVIEW_EVERY", 60)  # a round would sort them
    async with rig(confirm_after=0) as rig:
        rig.agents["a1"].fail()
        rig.agents["a2"].fail(fatal=True)
        await rig.wait(5)
        assert rig.scheduler.closed() == {"a2"}


async def test_a_failure_under_a_persons_hold_is_theirs_until_they_release_it(rig):
    async with rig() as rig:
        await rig.cordon("a0")
        rig.agents["a0"].fail("kubelet")
        await rig.wait(120)
        assert (rig.scheduler.marks("a0"), rig.cluster.intent.spent) == ({"manual"}, {})
        await rig.uncordon("a0")
        assert rig.scheduler.marks("a0") == {"auto"}
        assert len(rig.scheduler.writes) == 1


async def test_a_fatal_fault_is_held_beside_a_persons_hold_which_outlasts_it(rig):
    async with rig() as rig:
        await rig.cordon("a0")
        rig.agents["a0"].fail(fatal=True)
        await rig.wait(2)
        assert rig.scheduler.marks("a0") == {"manual", "auto"}
        rig.agents["a0"].reboot()
        await rig.wait(100)
        assert rig.scheduler.marks("a0") == {"manual"}


async def test_a_hold_expires_on_time_across_a_restart(rig):
    async with rig() as rig:
        await rig.cordon("a0", expires_in=100)
        await rig.wait(50)
        await rig.restart()
        assert await opens_within(rig, "a0", 48, 51)


async def test_when_a_person_overrules_automation_the_failure_must_be_confirmed_anew(rig):
    async with rig() as rig:
        await hold_a0(rig)
        await rig.uncordon("a0", hold="auto")
        assert await closes_within(rig, "a0", 29, 32)


async def test_drain_mode_empties_the_node_once(rig):
    async with rig(mode="drain") as rig:
        await hold_a0(rig)
        await rig.restart()
        await rig.wait(60)
        assert [event.data["kind"] for event in rig.events("operation.succeeded")] == ["drain"]
        assert len(rig.events("write.evicted")) == 3


async def test_a_node_that_is_handed_back_still_failing_is_drained_again(rig):
    async with rig(mode="drain") as rig:
        await hold_a0(rig, fatal=True)
        await rig.adopt("a0")
        await rig.uncordon("a0")  # which cancels the drain
        await rig.wait(10)
        assert [event.data["kind"] for event in rig.events("operation.succeeded")].count("drain") == 1
