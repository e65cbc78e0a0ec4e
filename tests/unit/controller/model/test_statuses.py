"""The contract's status tables, row by row."""

import pytest

from nodeward_common.api.resources import NodeStatus
from nodeward_common.protocol.health import CheckResult
from nodeward_controller.model.clusters.pools import PoolTally, judge_pools
from nodeward_controller.model.clusters.status import judge_cluster
from nodeward_controller.model.intent import ClusterIntent, Hold, Moment, NodeIntent
from nodeward_controller.model.nodes.mutes import Mute, MuteScope
from nodeward_controller.model.nodes.node import ClusterFacts, Node, Verdict
from nodeward_controller.model.nodes.observations import FeedState, Listing
from nodeward_controller.model.nodes.status import judge
from tests.rigs.causes import has
from tests.rigs.virtual.cluster import VirtualAgent, VirtualCluster

NOW = 100.0
READY = Listing()
DOWN = Listing(problem="Ready=Unknown", down=True)
THEIRS = Listing(closed=True, outside_cordon="cordoned by someone else")


def muting(check):
    return [Mute(MuteScope(check), False, "", "bob", NOW + 60)]


def verdict(*listings, checks=None, agent="reporting", held=False, schedulers=None, proven_since=0.0, **more):
    """One scheduler for each listing, where None is a scheduler that does not list the node."""
    named = dict(zip(("kubernetes", "slurm"), listings, strict=False))
    node = Node("n1", listings={name: each for name, each in named.items() if each}, joined=any(listings))
    if held:
        node.intent = NodeIntent().place(Hold("manual", "new fan", "alice", Moment(0, None)))
    if agent:
        results = (CheckResult(name=name, status=status, message="hm") for name, status in (checks or {}).items())
        VirtualAgent(*results).speak(node.presence, NOW if agent == "reporting" else 0)
    feed = FeedState(proven_since, NOW)
    node.presence.advance(feed)
    return judge(node, ClusterFacts(dict.fromkeys(named) | (schedulers or {}), feed, **more), NOW)


@pytest.mark.parametrize(
    ("listings", "facts", "status", "code"),
    [
        ([None], {}, "provisioning", "never_listed"),
        ([None], {"checks": {"gpu": "fail"}}, "provisioning", "never_listed"),
        ([None], {"schedulers": {"kubernetes": "403"}}, "provisioning", "maybe_unlisted"),
        ([READY], {"checks": {"gpu": "fail"}}, "not_ready", "check_fails"),
        ([READY], {"checks": {"gpu": "fail"}, "held": True}, "not_ready", "check_fails"),
        ([READY], {"checks": {"gpu": "fail"}, "agent": "silent"}, "not_ready", "agent_silent"),
        ([READY, DOWN], {}, "not_ready", "scheduler_not_ready"),
        ([DOWN], {"agent": None}, "not_ready", "scheduler_not_ready"),
        ([], {"agent": "silent"}, "not_ready", "agent_silent"),
        ([READY], {"held": True}, "cordoned", "closed"),
        ([READY, THEIRS], {}, "cordoned", "closed"),
        ([THEIRS], {"agent": "silent"}, "cordoned", "closed"),
        ([READY], {}, "running", "healthy"),
        ([], {}, "running", "healthy"),
        ([READY, None], {}, "running", "healthy"),
        ([READY], {"checks": {"gpu": "warn"}}, "running", "check_notable"),
        ([READY], {"checks": {"gpu": "unknown"}}, "running", "check_notable"),
        ([READY], {"checks": {"gpu": "fail"}, "mutes": muting("gpu")}, "running", "muted_check"),
        ([READY], {"agent": None}, "running", "no_agent"),
        ([READY], {"agent": "silent"}, "running", "only_agent_silent"),
        ([], {"agent": "silent", "proven_since": None}, "running", "agent_unheard"),
        ([], {"agent": "silent", "proven_since": NOW - 29}, "running", "agent_unheard"),
        ([Listing(dormant=True)], {"agent": "silent"}, "running", "dormant"),
    ],
)
def test_a_node_has_the_status_of_the_first_row_that_applies(listings, facts, status, code):
    found = verdict(*listings, **facts)
    assert found.status == status
    assert has(found.cause, code)


@pytest.mark.parametrize(
    ("statuses", "agent", "health"),
    [
        (["ok", "skipped"], "reporting", "ok"),
        (["ok", "warn"], "reporting", "warn"),
        (["unknown", "warn"], "reporting", "unknown"),
        (["unknown", "fail"], "reporting", "fail"),
        (["ok", "warn"], "silent", "unknown"),
        (["ok", "fail"], "silent", "fail"),
        (["ok", "ok"], None, "unknown"),
    ],
)
def test_health_is_the_worst_check_and_only_a_failure_outlasts_silence(statuses, agent, health):
    assert verdict(READY, checks=dict(zip("ab", statuses, strict=True)), agent=agent).health == health


def test_a_status_names_what_caused_it():
    assert str(verdict(READY, checks={"gpu": "fail"}, agent="silent").cause) == "gpu: hm; its agent is silent"
    assert str(verdict(READY, THEIRS, held=True).cause) == "hold manual by alice (new fan); cordoned by someone else"
    assert str(verdict(READY, DOWN).cause) == "Ready=Unknown"
    assert str(verdict(READY, checks={"gpu": "warn"}).cause) == "warn: gpu: hm"


def test_schedulable_stands_apart_from_status():
    assert verdict(READY, checks={"gpu": "fail"}).schedulable
    assert not verdict(READY, checks={"gpu": "fail"}, held=True).schedulable
    assert not verdict(READY, THEIRS).schedulable
    assert not verdict(None).schedulable


@pytest.mark.parametrize(
    ("listing", "facts", "faults"),
    [
        (DOWN, {"agent": "silent"}, ["unreachable"]),
        (DOWN, {}, []),
        (DOWN, {"agent": None}, []),
        (READY, {"agent": "silent"}, []),
        (DOWN, {"agent": "silent", "proven_since": None}, []),
        (DOWN, {"agent": "silent", "schedulers": {"kubernetes": "timed out"}}, []),
        (DOWN, {"agent": "silent", "mutes": muting("unreachable")}, []),
        (READY, {"checks": {"gpu": "fail"}}, ["gpu"]),
        (READY, {"checks": {"gpu": "unknown"}}, []),
        (READY, {"checks": {"gpu": "fail"}, "agent": "silent"}, []),
    ],
)
def test_a_fault_needs_present_evidence_and_unreachable_needs_two_witnesses(listing, facts, faults):
    assert [fault.name for fault in verdict(listing, **facts).faults] == faults


def test_the_pool_comes_from_config_then_a_label_then_a_partition():
    label, partition = Listing(pool="label"), Listing(pool="partition")
    assert verdict(label, partition, configured_pools={"n1": "config"}).pool == "config"
    assert verdict(label, partition).pool == "label"
    assert verdict(READY, partition).pool == "partition"
    assert verdict(READY, READY).pool == "default"


def cluster(pools=None, **facts):
    calm = {
        "intent": ClusterIntent(),
        "schedulers": {"slurm": None},
        "troubles": {},
        "waiting": (),
        "refused_holds": {},
    }
    judged = judge_pools(ClusterIntent(), pools or {}, (), None)
    return judge_cluster(under_way=(), pools=judged, sunk=None, **calm | facts)


def test_a_cluster_whose_control_planes_answer_is_running_and_ready():
    assert (cluster().status, cluster().ready) == ("running", True)


@pytest.mark.parametrize(
    ("facts", "saying"),
    [
        ({"schedulers": {"slurm": "timed out"}}, "cannot read slurm: timed out"),
        ({"troubles": {"broker": "the broker is unreachable"}}, "the broker is unreachable"),
        ({"intent": ClusterIntent(tripped="too many")}, "nodeward automation reset"),
        ({"waiting": ["n1"]}, "1 failing node waiting for budget (n1)"),
    ],
)
def test_a_degraded_cluster_is_in_warning_and_says_why(facts, saying):
    found = cluster(**facts)
    assert (found.status, found.ready) == ("warning", False)
    assert saying in found.message


@pytest.mark.parametrize(("size", "sick", "ready"), [(100, 2, True), (100, 3, False), (50, 1, True), (49, 1, False)])
def test_it_takes_more_than_two_percent_of_a_pool_to_warn(size, sick, ready):
    tally = PoolTally()
    for number in range(size):
        tally.add(f"n{number}", Verdict(NodeStatus.RUNNING, degrades_pool=number < sick), NodeIntent())
    assert cluster(pools={"h100": tally}).ready is ready


def test_a_pools_warning_accounts_for_the_failing_nodes_that_it_does_not_count():
    tally, held = PoolTally(), verdict(DOWN, held=True)
    for name, each in {"n1": verdict(DOWN), "n2": held, "n3": held, "n4": verdict(READY, held=True)}.items():
        tally.add(name, each, NodeIntent())
    assert tally.trouble == "1 of 4 nodes not ready or silent (n1), not counting 2 closed to work"
    for name in ("n2", "n3"):
        tally.remove(name, held)
    assert tally.trouble == "1 of 2 nodes not ready or silent (n1)"


def test_nodes_that_are_held_or_cordoned_or_never_had_an_agent_do_not_count_towards_the_two_percent():
    assert verdict(DOWN).degrades_pool
    assert verdict(READY, agent="silent").degrades_pool
    assert not verdict(DOWN, held=True).degrades_pool
    assert not verdict(DOWN, THEIRS).degrades_pool
    assert not verdict(DOWN, agent=None).degrades_pool
    assert not verdict(Listing(dormant=True), agent="silent").degrades_pool


@pytest.mark.looptime
async def test_a_held_node_that_is_gone_is_retired_after_ten_minutes_and_returns_with_its_holds():
    async with VirtualCluster({"a": 2}) as rig:
        await rig.cordon("a0", hold="rma")
        rig.agents["a0"].running = False
        rig.scheduler.unlist("a0")
        await rig.wait(620)  # silence takes the first 30 s
        assert rig.cluster.nodes["a0"].verdict.status == "deleting"
        await rig.wait(20)
        assert (list(rig.cluster.nodes), rig.cluster.pools["a"].size) == (["a1"], 1)

        await rig.restart()
        assert list(rig.cluster.nodes) == ["a1"]
        rig.scheduler.relist("a0")
        await rig.wait(1)
        assert rig.scheduler.marks("a0") == {"rma"}
        assert [len(rig.events(kind)) for kind in ("node.retired", "node.returned")] == [1, 1]


@pytest.mark.looptime
@pytest.mark.parametrize("doubt", ["its agent reports", "the read failed", "the broker is down"])
async def test_an_unlisted_node_is_not_retired_in_doubt(doubt):
    async with VirtualCluster({"a": 1}) as rig:
        rig.scheduler.unlist("a0")
        rig.agents["a0"].running = doubt == "its agent reports"
        await rig.wait(33)  # it is silent by now, and would be retired within 15 s
        rig.broker_up = doubt != "the broker is down"
        if doubt == "the read failed":
            rig.cluster.lost(rig.scheduler.name, "403")
        await rig.wait(700)
        assert "a0" in rig.cluster.nodes
