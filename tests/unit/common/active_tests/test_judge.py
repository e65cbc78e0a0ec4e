"""Verdicts on measurements that are all in."""

import itertools
import random

import pytest
from pydantic import ValidationError

from nodeward_common.active_tests.criteria import Criteria, Subject
from nodeward_common.active_tests.judge import judge
from nodeward_common.active_tests.results import Measurement, could_not_run, failed
from tests.rigs.sweeps import blamed, fabric, names, path, paths

DEFAULT = Criteria()


def on(nodes, what, **more):
    found = what if isinstance(what, Measurement) else Measurement(value=what)
    return found.model_copy(update={"nodes": tuple(nodes.split()), **more})


def fleet(*results, **more):
    """A list is the repeats of one node."""
    listed = (each if isinstance(each, list) else [each] for each in results)
    return [on(node, each, **more) for node, runs in zip(names(len(results)), listed, strict=True) for each in runs]


def all_pairs(size, run, **more):
    return [on(" ".join(pair), run(*pair), **more) for pair in itertools.combinations(names(size), 2)]


def codes(results):
    return {each.name: each.code for each in results.nodes if each.code != "passed"}


@pytest.mark.parametrize(
    ("values", "slow"),
    [
        ([100] * 9 + [96], set()),  # an outlier, with no real gap
        ([100] * 9 + [94], {"n10"}),
        ([88, 92, 95, 98, 100, 100, 103, 106, 110, 112], set()),  # a gap, in a test that scatters as much
        ([50, 92, 95, 98, 100, 100, 103, 106, 110, 112], {"n1"}),
        ([100] * 9 + [200], set()),
        ([100, 95, 76], {"n3"}),
        ([100, 80], {"n2"}),
        ([100, 90], set()),
        ([100, 100, 100, 100, 60, 70, 80], {"n5", "n6", "n7"}),
        ([100, 100, 100, [80, 80, 99]], set()),
        ([100, 100, 100, [80, 70, 85]], {"n4"}),
        ([[100, 100, 130], [100, 100, 130], [100, 100, 130], 100], set()),  # more runs make no node the standard
    ],
)
def test_a_node_is_slow_if_its_best_run_is_both_an_outlier_and_beyond_the_tolerance(values, slow):
    results = judge(fleet(*values), DEFAULT)
    assert (blamed(results), results.verdict) == (slow, "fail" if slow else "ok")


def test_a_slow_node_is_told_its_gap_and_its_runs_are_marked():
    results = judge(fleet(100, 100, 100, [70, 80], unit="GB/s", series="copy"), DEFAULT)
    assert results.nodes[3].message == "80 GB/s is 20% below the usual 100 GB/s, at best in 2 runs (copy)"
    assert [each.status for each in results.measurements] == ["ok"] * 3 + ["slow"] * 2
    assert (results.baselines[0].usual, results.baselines[0].limit, results.message) == (100, 95, "n4 is slow")


def test_the_tolerance_the_minimum_and_the_direction_are_obeyed():
    measured = fleet(100, 100, 100, 90, 110)
    assert blamed(judge(measured, Criteria(tolerance="15%"))) == set()
    assert blamed(judge(measured, Criteria(tolerance="15%", min=95))) == {"n4"}
    assert blamed(judge(measured, Criteria(lower_is_better=True))) == {"n5"}
    assert blamed(judge(measured, Criteria(lower_is_better=True, tolerance="15%", min=105))) == {"n5"}
    assert blamed(judge(fleet(100), Criteria(min=400))) == {"n1"}
    assert blamed(judge(fleet(0, 0, 0, 3), Criteria(lower_is_better=True))) == {"n4"}


def test_a_minimum_for_bandwidth_is_not_held_against_a_latency():
    assert judge(fleet(55) + fleet(700, series="latency", lower_is_better=True), Criteria(min=50)).verdict == "ok"


@pytest.mark.parametrize("tolerance", [5, 0.05, "5", "100%", "-1%", "five%"])
def test_a_tolerance_must_be_a_percentage(tolerance):
    with pytest.raises(ValidationError, match="must be a percentage"):
        Criteria(tolerance=tolerance)


def test_a_node_is_as_slow_as_its_worst_gpu():
    measured = [on(node, 70 if (node, gpu) == ("n2", "3") else 100, device=gpu) for node in names(2) for gpu in "0123"]
    (_, slow) = judge(measured, DEFAULT).nodes
    assert (slow.status, slow.value, slow.message[:6]) == ("slow", 70, "GPU 3:")


def test_only_like_nodes_and_like_tests_are_compared():
    subjects = [Subject(name, "old" if name == "n4" else "new") for name in names(4)]
    assert judge(fleet(100, 100, 100, 50), DEFAULT, subjects).verdict == "ok"
    assert judge([*fleet(100, 100, 100), on("n4", 50, series="other")], DEFAULT).verdict == "ok"
    assert blamed(judge(fleet(100, 100, 50) + fleet(900, 900, 900, series="other"), DEFAULT)) == {"n3"}


def test_one_node_is_held_against_the_latest_results_of_others_which_are_not_judged():
    earlier = fleet(100, 100, 100, 100, 50)
    results = judge([on("n1", 80)], DEFAULT, earlier=earlier)
    assert [(each.name, each.status) for each in results.nodes] == [("n1", "slow")]


def test_a_pass_clears_a_failure_but_not_a_wrong_result():
    results = judge(
        fleet([failed("crash"), 100], [failed("wrong", conclusive=True), 100], failed("crash"), 100), DEFAULT
    )
    assert codes(results) == {"n1": "not_reproduced", "n2": "failed", "n3": "failed"}


def test_a_test_that_could_not_run_is_no_pass_and_no_fault():
    results = judge(fleet(100, could_not_run("busy"), [could_not_run("busy"), 100]), DEFAULT, [Subject("n9")])
    assert (results.verdict, codes(results)) == ("ok", {"n2": "could_not_run", "n9": "not_tested"})
    assert judge(fleet(could_not_run("busy")), DEFAULT).verdict == judge([], DEFAULT).verdict == "unknown"
    assert codes(judge([on("n1", 100, series="a"), on("n1", could_not_run("busy", "b"))], DEFAULT)) == {
        "n1": "could_not_run"
    }


@pytest.mark.parametrize(
    ("measured", "criteria", "earlier"),
    [
        (fleet(failed("x"), failed("x"), failed("x"), 100), DEFAULT, []),
        (fleet(failed("x"), failed("x"), 100), DEFAULT, []),
        (fleet(100, 100, 100), Criteria(min=400), []),
        ([on("n9", failed("x"))], DEFAULT, fleet(failed("x"), failed("x"), 100)),
        (all_pairs(6, lambda *_: failed("x")), DEFAULT, []),
        (all_pairs(6, lambda *_: 100), Criteria(min=400), []),
        (all_pairs(8, fabric(slow=set(names(5)))), DEFAULT, []),
    ],
)
def test_if_most_fail_the_test_is_suspected_and_nobody_is_blamed(measured, criteria, earlier):
    results = judge(measured, criteria, earlier=earlier)
    assert (results.verdict, blamed(results), results.paths) == ("fail", set(), [])
    assert "suspect the test" in results.message


def test_a_few_suspects_are_blamed_where_the_test_is_seen_to_work_or_their_results_are_wrong():
    two = [on(node, failed("x")) for node in ("a", "b")]
    assert blamed(judge(two, DEFAULT, earlier=fleet(100, 100, 100))) == {"a", "b"}
    assert blamed(judge(two[:1], DEFAULT, earlier=two[1:])) == {"a"}
    wrong = failed("wrong", conclusive=True)
    assert blamed(judge([on("a", wrong)], DEFAULT, earlier=fleet(wrong, wrong, wrong))) == {"a"}


@pytest.mark.parametrize("nodes", ["n1 n2", "n1 n2 n3 n4"])
def test_one_bad_run_of_several_nodes_fails_and_blames_none(nodes):
    for measured, criteria in ((on(nodes, failed("x")), DEFAULT), (on(nodes, 10), Criteria(min=20))):
        results = judge([measured], criteria)
        assert (results.verdict, {each.status for each in results.nodes}) == ("fail", {"unknown"})


def test_larger_runs_blame_the_node_that_the_bad_ones_share():
    rows, columns = [f"{row}1 {row}2 {row}3" for row in "abc"], [f"a{n} b{n} c{n}" for n in "123"]
    assert blamed(judge([on(run, 60 if "b2" in run else 100) for run in rows + columns], DEFAULT)) == {"b2"}


def test_two_groups_that_are_slow_to_each_other_are_a_path_though_most_pairs_cross_it():
    group = {"n1", "n3", "n4", "n8", "n9"}
    results = judge(all_pairs(10, fabric(apart=group)), DEFAULT)
    assert (results.verdict, codes(results), paths(results)) == ("fail", {}, [path(group, set(names(10)) - group)])


def test_a_path_is_named_even_where_a_third_group_is_fine_with_both():
    one, other = {"n1", "n2", "n3"}, {"n4", "n5"}
    results = judge(all_pairs(8, lambda a, b: 30 if a in one and b in other else 100), DEFAULT)
    assert paths(results) == [path(one, other)]


def test_a_path_is_named_once_though_several_series_show_it():
    group = set(names(3))
    broken = all_pairs(6, lambda *pair: failed("x") if pair == ("n1", "n6") else 15, series="b")
    assert paths(judge(all_pairs(6, fabric(apart=group), series="a") + broken, DEFAULT)) == [
        path(group, {"n4", "n5", "n6"})
    ]


def test_a_node_that_fails_with_every_partner_has_failed_though_its_runs_never_printed_their_size():
    def run(*pair):
        return failed("lost", "copy") if "n3" in pair else Measurement(value=100, series="copy, 8 GiB")

    results = judge(all_pairs(5, run), DEFAULT)
    assert (codes(results), results.paths) == ({"n3": "failed"}, [])


def uneven(a, b):
    """Pairs under one switch are 11% faster than the others, and n8 is alone under its own."""
    return 111 if max(int(a[1:]), int(b[1:])) < 8 else 100


def test_a_longer_route_is_neither_a_slow_node_nor_a_slow_path():
    assert judge(all_pairs(8, uneven), DEFAULT).verdict == "ok"
    assert judge(all_pairs(12, uneven), DEFAULT).verdict == "ok"


@pytest.mark.parametrize("node", names(12))
def test_a_node_that_is_a_fifth_slower_is_blamed_wherever_it_is(node):
    results = judge(all_pairs(12, lambda *pair: uneven(*pair) * (0.8 if node in pair else 1)), DEFAULT)
    assert (codes(results), results.paths) == ({node: "slow"}, [])


def test_a_node_that_lags_within_its_own_rack_gets_only_the_tolerance():
    measured = all_pairs(6, lambda *pair: 93 if "n2" in pair else 100)
    assert blamed(judge(measured, DEFAULT)) == set()
    assert blamed(judge(measured, Criteria(tolerance="3%"))) == {"n2"}
    assert blamed(judge(measured, DEFAULT, [Subject(name, rack="r1") for name in names(6)])) == {"n2"}


def test_a_few_random_rounds_across_two_groups_blame_no_node_where_the_trouble_is_plain():
    nodes = names(32)
    for seed in range(50):
        chance, run = random.Random(seed), fabric(apart=set(nodes[:16]), seed=seed)
        orders = [chance.sample(nodes, 32) for _ in range(2)]
        pairs = [pair for order in orders for pair in zip(order[::2], order[1::2], strict=True)]
        results = judge([on(" ".join(pair), run(*pair)) for pair in pairs], DEFAULT)
        assert (results.verdict, blamed(results)) == ("fail", set()), seed
