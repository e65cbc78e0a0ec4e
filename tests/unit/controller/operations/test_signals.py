"""Outside signals under the one policy, over minutes and hours, judged by what the scheduler saw."""

from dataclasses import replace

import pytest

from nodeward_common.api.checks import SetCheck, UnsetCheck
from nodeward_common.protocol.health import CheckResult, Status
from nodeward_controller.model.nodes.observations import Check
from nodeward_controller.model.nodes.signals import MOST_CHECKS
from nodeward_controller.operations import check_orders, stored_checks
from nodeward_controller.sources.base import Signal, SourceError
from nodeward_controller.web import views
from tests.rigs.causes import has, refused
from tests.rigs.virtual.cluster import VirtualCluster

pytestmark = pytest.mark.looptime


class Polled:
    name, poll_interval = "alerts", 5.0

    def __init__(self):
        self.signals, self.up = [], True

    def fire(self, *hosts, name="hot", status=Status.FAIL):
        self.signals += [Signal(host, Check(name, status, "91 C")) for host in hosts]

    async def read(self):
        if not self.up:
            raise SourceError("it is down")
        return list(self.signals)


def next_step(rig) -> str:
    return views.node_summary(rig.manager, rig.cluster.node("a0")).next_step


@pytest.fixture
def alerts():
    return Polled()


def cluster(*sources, agents=True, size=3, **automation):
    rig = VirtualCluster({"a": size}, **{"probation": 60} | automation)
    rig.sources = sources
    for agent in rig.agents.values():
        agent.running = agents
    return rig


async def store(rig, name="fan", status="fail", *, node="a0", source="api", ttl=None):
    def change(draft):
        target = rig.cluster.node(node)
        stored_checks.store(draft, target, name, Status(status), "it said so", source=source, actor="bot", ttl=ttl)

    await rig.manager.editor.edit(change)


async def remove(rig, name="fan", source="api"):
    node = rig.cluster.node("a0")
    await rig.manager.editor.edit(lambda draft: stored_checks.remove(draft, node, name, source=source, actor="bot"))


def checks(rig, node="a0"):
    return {each.name: each for each in rig.cluster.node(node).verdict.checks}


@pytest.mark.parametrize("agents", [True, False])
@pytest.mark.parametrize("end", [remove, lambda rig: store(rig, status="ok")])
async def test_a_stored_failure_is_confirmed_held_and_released_after_probation(agents, end):
    async with cluster(agents=agents) as rig:
        await store(rig)
        await rig.wait(28)
        assert not rig.scheduler.closed()
        await rig.wait(4)
        assert rig.scheduler.closed() == {"a0"}
        assert rig.events("fault.confirmed")[0].data["checks"] == ["fan"]
        assert "it said so" not in rig.cluster.node("a0").intent.holds[0].reason

        await end(rig)
        await rig.wait(58)
        assert rig.scheduler.closed() == {"a0"}
        await rig.wait(4)
        assert not rig.scheduler.closed()


@pytest.mark.parametrize("agents", [True, False])
async def test_a_failure_that_expires_keeps_its_hold_across_a_restart_until_it_is_removed(agents):
    async with cluster(agents=agents) as rig:
        await store(rig, ttl=45)
        await rig.wait(46)
        assert checks(rig)["fan"].status is Status.UNKNOWN
        await rig.restart()
        await rig.wait(300)
        assert rig.scheduler.closed() == {"a0"}
        assert has(rig.standing("a0"), "check_unknown", check="fan")
        assert len(rig.events("check.unknown")) == 1
        assert not rig.events("check.recovered")

        await remove(rig)
        await rig.wait(62)
        assert not rig.scheduler.closed()


async def test_a_failure_that_expires_before_it_is_confirmed_closes_nothing():
    async with cluster() as rig:
        await store(rig, ttl=20)
        await rig.wait(120)
        assert not rig.scheduler.writes


async def test_a_result_that_expires_without_having_failed_delays_no_return_and_no_expiry():
    async with cluster() as rig:
        for node in ("a0", "a1"):
            await store(rig, status="warn", node=node, ttl=1)
        await rig.cordon("a1", expires_in=60)
        rig.agents["a0"].fail()
        await rig.wait(32)
        assert rig.scheduler.closed() == {"a0", "a1"}
        rig.agents["a0"].heal()
        await rig.wait(63)
        assert not rig.scheduler.closed()
        assert checks(rig)["fan"].status is Status.UNKNOWN
        assert rig.cluster.node("a0").verdict.health is Status.OK


async def test_a_signal_does_not_depend_on_the_broker():
    async with cluster() as rig:
        rig.broker_up = False
        await store(rig)
        await rig.wait(32)
        assert rig.scheduler.closed() == {"a0"}


async def test_no_source_passes_a_check_that_the_agent_or_another_source_fails():
    async with cluster() as rig:
        await store(rig, "mounts", "ok")
        await store(rig, "gpu", "fail")
        await store(rig, "fan", "fail", source="test")
        await store(rig, "fan", "ok")
        rig.agents["a0"].checks["mounts"] = CheckResult(name="mounts", status=Status.FAIL)
        await rig.wait(2)
        found = {name: (each.source, each.status) for name, each in checks(rig).items()}
        assert found["mounts"] == ("agent", "fail")
        assert found["api:mounts"] == ("api", "ok")
        assert found["gpu"] == ("agent", "ok")
        assert found["api:gpu"] == ("api", "fail")
        assert found["fan"] == ("test", "fail")


@pytest.mark.parametrize(("named", "drains"), [({}, 0), ({"fan": {"mode": "drain"}}, 1)])
async def test_a_signal_evicts_only_if_the_config_names_it(named, drains):
    async with cluster(mode="repair", checks=named) as rig:
        await store(rig)
        await rig.wait(400)
        assert rig.scheduler.closed() == {"a0"}
        assert [each.kind for each in rig.store.saved.operations.values()] == ["drain"] * drains


async def test_the_advice_for_a_failed_test_is_to_run_it_again():
    async with cluster() as rig:
        await store(rig, "test:burn", source="test")
        await rig.wait(32)
        assert next_step(rig).endswith("nodeward test run burn a0")


async def test_a_mute_covers_a_signal_also_once_it_has_expired():
    async with cluster() as rig:
        await store(rig, ttl=40)
        await rig.wait(45)
        await rig.mute("fan", 3600)
        await rig.wait(62)
        assert [kind for kind, *_ in rig.scheduler.writes] == ["cordon", "uncordon"]


async def test_a_node_has_only_so_many_results_and_one_that_says_nothing_any_more_makes_room():
    async with cluster() as rig:
        await store(rig, "lapsed", ttl=5)
        await store(rig, "spent", "ok", ttl=5)
        for number in range(MOST_CHECKS - 2):
            await store(rig, f"c{number}", "ok")
        with refused("too_many_checks"):
            await store(rig, "new")
        await store(rig, "c0", "warn")
        await store(rig, "burn-in", source="test")
        await rig.wait(6)
        await store(rig, "new")
        assert {"lapsed", "spent", "new"} & checks(rig).keys() == {"lapsed", "new"}


async def test_a_result_that_is_repeated_is_in_the_feed_once():
    async with cluster() as rig:
        for status in ("ok", "ok", "warn", "warn"):
            await store(rig, status=status, ttl=60)
        assert [each.data["status"] for each in rig.events("check.set")] == ["ok", "warn"]


async def test_the_agents_names_are_refused_but_a_result_whose_name_it_took_later_can_still_be_changed():
    async with cluster() as rig:
        failing = SetCheck(nodes=["a0"], status="fail")
        await rig.command(check_orders.set_result, "mounts", failing)
        for node in ("a0", "a1"):
            rig.agents[node].checks["mounts"] = CheckResult(name="mounts", status=Status.OK)
        await rig.wait(32)
        with refused("name_of_an_agents_check", nodes=["a1"]):
            await rig.command(check_orders.set_result, "mounts", SetCheck(pool="a", status="ok"))
        with refused("name_of_our_own"):
            await rig.command(check_orders.set_result, "unreachable", failing)
        assert next_step(rig).endswith("nodeward check unset a0 api:mounts")
        assert await rig.command(check_orders.unset, "api:mounts", UnsetCheck(pool="a")) == ["a0"]
        with refused("still_reported"):
            await rig.command(check_orders.unset, "mounts", UnsetCheck(nodes=["a0"]))


@pytest.mark.parametrize("agents", [True, False])
async def test_a_source_that_cannot_be_read_opens_nothing_and_closes_nothing_even_after_a_restart(alerts, agents):
    async with cluster(alerts, agents=agents, max_held=3) as rig:
        alerts.fire("a0")
        await rig.wait(37)
        alerts.fire("a1")
        await rig.wait(6)
        alerts.up = False
        await rig.wait(100)
        await rig.restart()
        await rig.wait(100)
        assert rig.scheduler.closed() == {"a0"}
        assert (checks(rig)["hot"].status, checks(rig)["hot"].was_failing) == (Status.UNKNOWN, True)
        assert "alerts" in rig.cluster.verdict().warnings
        assert list(rig.manager.metering.problem_index.affected) == ["a0"]

        alerts.up, alerts.signals = True, []
        await rig.wait(67)
        assert [write[:2] for write in rig.scheduler.writes] == [("cordon", "a0"), ("uncordon", "a0")]
        assert not rig.events("check.still_failing")


async def test_a_source_that_is_down_delays_no_node_that_it_had_not_failed(alerts):
    async with cluster(alerts) as rig:
        alerts.up = False
        rig.agents["a0"].fail()
        await rig.wait(32)
        rig.agents["a0"].heal()
        await rig.wait(63)
        assert [kind for kind, *_ in rig.scheduler.writes] == ["cordon", "uncordon"]


async def test_a_polled_signal_can_be_unset_only_once_it_is_unknown_and_comes_back_if_it_still_fails(alerts):
    async with cluster(alerts) as rig:
        alerts.fire("a0")
        await rig.wait(37)
        with refused("still_reported", source="alerts"):
            await rig.command(check_orders.unset, "hot", UnsetCheck(nodes=["a0"]))
        alerts.up = False
        await rig.wait(6)
        await rig.command(check_orders.unset, "hot", UnsetCheck(nodes=["a0"]))
        await rig.wait(62)
        assert not rig.scheduler.closed()
        alerts.up = True
        await rig.wait(37)
        assert rig.scheduler.closed() == {"a0"}


async def test_a_source_that_is_taken_out_of_the_config_keeps_no_hold(alerts):
    async with cluster(alerts) as rig:
        alerts.fire("a0")
        await rig.wait(37)
        rig.sources = []
        await rig.restart()
        await rig.wait(62)
        assert [kind for kind, *_ in rig.scheduler.writes] == ["cordon", "uncordon"]


async def test_signals_and_agents_share_one_budget(alerts):
    async with cluster(alerts, size=100, agents=False) as rig:
        rig.agents["a0"].running = True
        rig.agents["a0"].fail()
        await store(rig, node="a1")
        await rig.wait(33)
        alerts.fire(*rig.agents)
        await rig.wait(40)
        assert len(rig.scheduler.closed()) == 5
        assert rig.scheduler.closed() > {"a0", "a1"}
        assert rig.cluster.intent.tripped


async def test_a_flood_of_names_pushes_out_no_check_that_keeps_a_hold(alerts):
    async with cluster(alerts) as rig:
        alerts.fire("a0")
        await rig.wait(6)
        alerts.signals = []
        for number in range(500):
            alerts.fire("a0", name=f"a{number}")
        alerts.fire("a0", status=Status.UNKNOWN)
        await rig.wait(6)
        assert len(rig.cluster.node("a0").signals) == MOST_CHECKS
        assert checks(rig)["hot"].was_failing


async def test_a_host_is_found_with_a_port_or_a_domain_and_any_other_is_counted(alerts):
    async with cluster(alerts) as rig:
        alerts.fire("a0:9100", "A1.example.com:9400", "a22", "a22", "10.0.0.1:9100", None)
        await rig.wait(6)
        assert [name for name in rig.agents if "hot" in checks(rig, name)] == ["a0", "a1"]
        assert rig.manager.source_watches[0].unmatched == {"a22": 2, "10.0.0.1:9100": 1, "(no node in hot)": 1}
        assert rig.cluster.nodes.keys() == rig.agents.keys()


async def test_where_a_repair_has_given_up_the_advice_is_what_would_pass_the_check():
    ladder = {"checks": {"fan": {"mode": "repair"}}, "repair": {"ladders": {"fan": ["reboot"]}}}
    async with cluster(agents=False, mode="repair", **ladder) as rig:
        await store(rig, ttl=60)
        for _ in ("failing", "expired"):
            await rig.wait(40)
            assert rig.events("repair.needs_person")
            assert next_step(rig).endswith("nodeward check unset a0 fan")
        await remove(rig)
        await rig.wait(65)
        assert not rig.scheduler.closed()


async def test_a_schedulers_signal_that_was_unset_in_an_outage_comes_back_with_the_next_read():
    async with cluster() as rig:
        name, listings = rig.scheduler.name, {name: each.listing for name, each in rig.scheduler._nodes.items()}
        listings["a0"] = replace(listings["a0"], signals=(Check("KernelDeadlock", Status.FAIL),))
        await rig.cluster.listed(name, listings, listings.get)
        rig.cluster.lost(name, "it is down")
        await rig.command(check_orders.unset, "KernelDeadlock", UnsetCheck(nodes=["a0"]))
        assert "KernelDeadlock" not in checks(rig)
        await rig.cluster.listed(name, listings, listings.get)
        assert checks(rig)["KernelDeadlock"].status is Status.FAIL


async def test_an_alert_that_is_named_like_a_test_has_to_be_confirmed_all_the_same(alerts):
    async with cluster(alerts) as rig:
        alerts.fire("a0", name="test:burn")
        await rig.wait(20)
        assert (checks(rig)["alerts:test:burn"].status, rig.scheduler.closed()) == (Status.FAIL, set())
