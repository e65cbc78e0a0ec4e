import itertools
from datetime import UTC, datetime, timedelta

import pytest

from nodeward_common.api.resources import AgentState, NodeStatus
from nodeward_common.protocol.health import CheckResult, Finding, Status
from nodeward_controller.model.history.alert_groups import AlertGrouper
from nodeward_controller.model.history.events import Event
from nodeward_controller.model.history.flaps import BURST, FlapFilter
from nodeward_controller.model.nodes.node import ClusterFacts, Node, Verdict
from nodeward_controller.model.nodes.observations import Check, FeedState, Listing
from nodeward_controller.model.nodes.problems import AffectedNode, NodeProblem, group, problem_of
from nodeward_controller.model.nodes.racks import Racks
from nodeward_controller.model.nodes.status import judge
from tests.rigs.virtual.cluster import VirtualAgent

NOON = datetime(2026, 1, 1, 12, tzinfo=UTC)
SIZES = {f"r{rack}": 8 for rack in range(10)}


def case(node, message="broken", rack=None, minute=0):
    return AffectedNode(node, NodeProblem("gpu", message), rack, NOON + timedelta(minutes=minute))


def whole_rack(rack):
    return [case(f"{rack}n{number}", rack=rack, minute=number / 10) for number in range(8)]


def shapes(cases):
    return [(problem.rack, len(problem.nodes)) for problem in group(cases, SIZES)]


@pytest.mark.parametrize(
    ("one", "other", "causes"),
    [
        ("GPU 3 (0000:3b:00.0): Xid 79", "GPU 5 (0000:cb:00.0): Xid 79", ["GPU * (*): Xid 79"]),
        ("GPU 3: Xid 79", "GPU 3: Xid 48", ["GPU 3: Xid 79", "GPU 3: Xid 48"]),
        ("mlx5_0, mlx5_1 down", "mlx5_7 down", ["* down"]),
        ("ant is 91% full.", "bee is 97.5% full.", ["* is *% full."]),
        ("7 of 8 GPUs", "7 of 8 GPUs", ["7 of 8 GPUs"]),
    ],
)
def test_what_is_particular_to_a_node_does_not_split_a_cause(one, other, causes):
    assert [problem.cause for problem in group([case("ant", one), case("bee", other)], {})] == causes


def test_failures_with_a_code_are_grouped_by_that_and_not_by_their_words():
    def affected(name, message, **result):
        node = Node(name)
        VirtualAgent(CheckResult(name="gpu", status=Status.FAIL, message=message, **result)).speak(node.presence, 0)
        node.verdict = judge(node, ClusterFacts({}, FeedState(0, 0)), 0)
        return AffectedNode(name, problem_of(node), None, NOON)

    def xid(code):
        return {"findings": (Finding(kind="xid", code=code, status=Status.FAIL, message=""),)}

    nodes = [
        affected("a", "fell off the bus under train", **xid(79)),
        affected("b", "fell off the bus under serve", **xid(79)),
        affected("c", "fell off the bus under train", **xid(48)),
        affected("d", "it hangs", code="timed_out"),
        affected("e", "it does not answer", code="timed_out"),
    ]
    assert [each.nodes for each in group(nodes, {})] == [("a", "b"), ("d", "e"), ("c",)]


def test_a_dark_rack_stands_apart_from_stragglers_and_from_what_was_long_before():
    others = [case("x", rack="r2"), case("y", rack="r3"), case("old", rack="r1", minute=-60)]
    assert shapes([*whole_rack("r1"), *others]) == [("r1", 8), (None, 2), ("r1", 1)]


def test_what_hits_many_racks_at_once_is_one_problem():
    assert shapes([each for rack in SIZES for each in whole_rack(rack)]) == [(None, 80)]


@pytest.mark.parametrize(
    ("agent", "listing", "check", "expected"),
    [
        ("reporting", Listing(), None, None),
        ("unheard", Listing(), None, None),
        ("silent", Listing(), None, "agent"),
        ("silent", Listing(dormant=True), None, None),
        ("silent", Listing("NotReady", down=True), None, "unreachable"),
        ("none", Listing("NotReady", down=True), None, "unreachable"),
        ("silent", Listing("NotReady", down=True), Check("host", Status.FAIL), "unreachable"),
        ("silent", Listing("NotReady", down=True), Check("gpu", Status.FAIL, fatal=True), "gpu"),
        ("reporting", Listing("NotReady", down=True), Check("kubelet", Status.FAIL), "kubelet"),
        ("reporting", Listing("INVALID_REG"), Check("gpu", Status.FAIL, muted=True), "scheduler"),
    ],
)
def test_a_node_has_the_one_ailment_that_explains_most(agent, listing, check, expected):
    status = NodeStatus.NOT_READY if listing.problem else NodeStatus.RUNNING
    verdict = Verdict(status, agent=AgentState(agent), checks=(check,) if check else (), away=listing.dormant)
    found = problem_of(Node("n1", listings={"kubernetes": listing}, verdict=verdict))
    assert (found and found.check) == expected


def test_the_config_names_a_rack_before_any_label_does():
    node = Node("n1", listings={"kubernetes": Listing(labels={"topology.kubernetes.io/rack": "a", "cabinet": "b"})})
    assert [racks.of(node) for racks in (Racks(), Racks("cabinet"), Racks("cabinet", {"n1": "c"}))] == ["a", "b", "c"]


def test_news_waits_until_it_pauses_and_what_has_passed_by_then_is_not_told():
    desk = AlertGrouper(wait=30)
    desk.see(0, {"a": "agent", "blip": "gpu"}, {"broker": "gone"})
    desk.see(20, {"a": "unreachable", "b": "unreachable"}, {})
    assert desk.take(49) is None
    told = desk.take(50)
    assert (told.ailing, told.cleared, told.warnings, told.cleared_warnings) == ({"a", "b"}, (), (), ())
    desk.see(60, {"a": "unreachable"}, {})
    told = desk.take(90)
    assert (told.ailing, told.cleared) == (set(), ("b",))


def test_news_that_never_pauses_is_told_all_the_same_and_stays_small():
    desk, told = AlertGrouper(wait=30), {}
    for second in range(200):
        desk.hear(second, Event("prod", NOON, "alice", "operation.failed", "failed"))
        told[second] = desk.take(second)
    assert [(at, len(it.events), it.event_counts) for at, it in told.items() if it] == [
        (120, 3, {"operation.failed": 121})
    ]


def test_an_hour_of_flapping_leaves_few_events_which_count_the_rest_and_end_on_the_truth():
    def event(kind, node="n1"):
        return Event("prod", NOON, "nodeward", kind, "", node, {"check": "gpu"})

    damper, kept = FlapFilter(), []
    for second in range(3600):
        flap = (event("check.recovered"), event("check.failed"))
        kept += [each for each in flap if damper.admits(each, second)]
        kept += itertools.chain(*damper.release(second))
    assert damper.admits(event("write.cordoned"), 3600)
    assert damper.admits(event("check.failed", "n2"), 3600)
    kept += itertools.chain(*damper.release(3610))
    assert len(kept) < 2 * BURST + 30
    assert sum(each.data.get("left_out", 1) for each in kept) == 7200
    assert kept[-1].kind == "check.failed"
