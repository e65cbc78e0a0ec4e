"""Outside signals under the one policy, over minutes and hours, judged by what the scheduler saw."""

import pytest

from nodeward_common.protocol.health import CheckResult, Status
from nodeward_controller.model.nodes.signals import MOST_CHECKS
from nodeward_controller.operations import stored_checks
from tests.rigs.causes import has, refused
from tests.rigs.virtual.cluster import VirtualCluster

pytestmark = pytest.mark.looptime


def cluster(*, agents=True, size=3, **automation):
    rig = VirtualCluster({"a": size}, **{"probation": 60} | automation)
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
