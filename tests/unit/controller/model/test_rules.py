"""The `automation` table, and the arithmetic of confirmation and budgets."""

import math

import pytest
from pydantic import ValidationError

from nodeward_common.api import orders
from nodeward_common.api.resources import Mode
from nodeward_controller.model.intent import ClusterIntent
from nodeward_controller.model.nodes.faults import FaultWatch
from nodeward_controller.model.policy import budgets
from nodeward_controller.model.policy.rules import Rule, Rules

LAYERED = Rules(
    mode="cordon",
    checks={"lustre": {"mode": "observe", "confirm_after": "5m"}, "gpu": {"mode": "drain"}},
    pools={
        "h100": {"mode": "drain", "confirm_after": 0, "probation": "1h", "max_held": 4, "drain": {"force": True}},
        "storage": {"mode": "observe", "checks": {"lustre": {"mode": "cordon", "confirm_after": "1m"}}},
    },
    drain={"requeue": True},
)


def test_by_default_automation_only_observes():
    assert Rules().rule("any", "gpu", None) == Rule(Mode.OBSERVE, confirm_after=30, evict_after=0, probation=600)


@pytest.mark.parametrize(
    ("pool", "check", "rule"),
    [
        ("cpu", "kubelet", ("cordon", 30, 600)),
        ("cpu", "gpu", ("drain", 30, 600)),
        ("h100", "kubelet", ("drain", 0, 3600)),
        ("h100", "lustre", ("observe", 300, 3600)),
        ("storage", "gpu", ("observe", 30, 600)),
        ("storage", "lustre", ("cordon", 60, 600)),
    ],
)
def test_the_most_specific_override_wins_and_of_two_modes_the_more_cautious(pool, check, rule):
    found = LAYERED.rule(pool, check, None)
    assert (found.mode, found.confirm_after, found.probation) == rule


def test_evict_after_is_for_the_faults_that_work_may_outlive_and_for_a_check_that_names_it():
    checks = {"slurmd": {"evict_after": 20}, "lustre": {"mode": "drain"}, "nfs": {"mode": "drain", "evict_after": 60}}
    rules = Rules(checks=checks | {"host": {"evict_after": 1}}, pools={"h100": {"mode": "repair", "evict_after": 900}})
    names = ("gpu", "kernel", "infiniband", "kubelet", "runtime", "unreachable", "slurmd", "lustre", "nfs")
    assert [rules.rule("cpu", name, None).evict_after for name in names] == [0, 0, 0, 300, 300, 300, 20, 0, 60]
    assert [rules.rule("h100", name, None).evict_after for name in names] == [0, 0, 0, 900, 900, 900, 20, 0, 60]
    assert {rules.rule("h100", name, Mode.REPAIR).evict_after for name in ("host", "filer")} == {math.inf}


@pytest.mark.parametrize(
    ("table", "order", "expected"),
    [
        ({}, {}, {"wait_for_jobs": True}),
        ({"grace_period": 5, "pod_selector": "a=b"}, {}, {"wait_for_jobs": True, "grace_period": 5}),
        ({"delete_emptydir_data": True, "wait_for_jobs": False}, {}, {"delete_emptydir_data": True}),
        ({"wait_for_jobs": False}, {"wait_for_jobs": True}, {"wait_for_jobs": True}),
        ({}, {"evict_jobs": True, "delete_emptydir_data": True}, {"delete_emptydir_data": True}),
        ({}, {"wait_for_jobs": False, "requeue": True}, {"wait_for_jobs": True, "requeue": True}),
    ],
)
def test_planned_work_loses_nothing_unless_the_order_or_the_sites_table_says_so(table, order, expected):
    options = Rules(drain=table).planned_options("any", orders.Roll(action="reboot", **order))
    assert options.model_dump(exclude_defaults=True) == expected


@pytest.mark.parametrize(("size", "limit"), [(1, 1), (2, 1), (3, 2), (11, 2), (12, 3), (400, 100)])
def test_fatal_faults_may_close_a_quarter_of_a_pool_and_two_of_three(size, limit):
    assert Rules().fatal_held_limit("any", size) == limit


def test_the_limit_for_fatal_faults_is_never_below_max_held():
    assert Rules(max_held=7, max_held_fatal=1).fatal_held_limit("any", 20) == 7
    assert Rules(max_held=0, pools={"any": {"max_held_fatal": 0}}).fatal_held_limit("any", 20) == 0


def test_set_mode_replaces_the_configured_mode_and_caps_every_override():
    assert LAYERED.rule("cpu", "kubelet", Mode.DRAIN).mode == "drain"
    assert LAYERED.rule("cpu", "lustre", Mode.DRAIN).mode == "observe"
    assert LAYERED.rule("h100", "gpu", Mode.CORDON).mode == "cordon"
    assert LAYERED.rule("storage", "lustre", Mode.OBSERVE).mode == "observe"


def test_automatic_drains_evict_emptydir_pods_block_on_unmanaged_ones_and_take_a_pools_options():
    options = [LAYERED.drain_options(pool) for pool in ("cpu", "h100")]
    assert [(x.delete_emptydir_data, x.force, x.requeue) for x in options] == [(True, False, True), (True, True, True)]


@pytest.mark.parametrize(("size", "new", "held"), [(3, 2, 1), (19, 2, 1), (20, 2, 2), (59, 2, 5), (400, 20, 40)])
def test_percentages_round_down_but_not_to_nothing(size, new, held):
    assert (Rules().new_holds_limit(size), Rules().held_limit("any", size)) == (new, held)


def test_a_number_is_taken_as_it_stands_and_a_percentage_exactly():
    assert Rules(max_held=0).held_limit("any", 100) == 0
    assert Rules(max_held="29%").held_limit("any", 100) == 29  # 0.29 * 100 is 28.999...
    assert LAYERED.held_limit("h100", 1000) == 4


@pytest.mark.parametrize("limit", [-1, 0.1, True, "10", "101%", "ten"])
def test_a_limit_that_could_mean_two_things_or_none_is_refused(limit):
    with pytest.raises(ValidationError, match="a number of nodes, or a percentage"):
        Rules(max_new=limit)


def spend_in_turn(*requests, pool_held=0):
    cluster, refusals = ClusterIntent(), []
    for node, now in requests:
        cluster, refusal = budgets.spend(
            node, budgets.BudgetUsage(40, "p", 40, pool_held), cluster, Rules(), now, fatal=False
        )
        refusals.append(refusal is not None)
    return refusals, cluster.tripped is not None


def test_one_hold_too_many_trips_and_time_does_not_undo_it():
    assert spend_in_turn(("a", 0), ("b", 1), ("c", 599)) == ([False, False, True], True)


def test_the_window_slides():
    assert spend_in_turn(("a", 0), ("b", 300), ("c", 600), ("d", 900)) == ([False] * 4, False)


def test_a_node_spends_budget_once():
    assert spend_in_turn(("a", 0), ("a", 1), ("b", 2), ("a", 3)) == ([False] * 4, False)


def test_a_full_pool_makes_nodes_wait_and_trips_nothing():
    assert spend_in_turn(("a", 0), ("b", 1), ("c", 2), pool_held=4) == ([True] * 3, False)


@pytest.mark.parametrize(("again_at", "since", "left"), [(100, 0, 10), (610, 0, 20), (700, 0, 30), (100, 50, 30)])
def test_confirmation_adds_up_the_failures_of_ten_minutes(again_at, since, left):
    watch = FaultWatch()
    watch.observe(0, ["gpu", "kubelet"], healthy=False)
    watch.observe(20, ["kubelet"], healthy=False)
    watch.observe(again_at, ["gpu"], healthy=False)
    assert watch.confirmed_in("gpu", 30, since, again_at) == left
