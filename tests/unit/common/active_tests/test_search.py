"""What the search runs, and what it then concludes."""

import itertools
import math
import random
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nodeward_common.active_tests.criteria import Criteria, Subject
from nodeward_common.active_tests.results import Measurement, could_not_run, failed
from tests.rigs.fuzzing import fuzz
from tests.rigs.sweeps import fabric, names, path, sweep


def in_racks(size, each):
    """Neighbours by name are in different racks."""
    return [Subject(name, rack=f"r{index % (size // each)}") for index, name in enumerate(names(size))]


def members(nodes, rack):
    return {each.name for each in nodes if each.rack == rack}


FAULTS = {
    "slow": lambda bad, *pair: 80 if bad in pair else 100,
    "failing": lambda bad, *pair: failed("lost") if bad in pair else 100,
    "failing, with no figures": lambda bad, *pair: failed("lost") if bad in pair else Measurement(),
    "slow to send": lambda bad, client, _: 50 if client == bad else 100,
    "slow to receive": lambda bad, _, server: 50 if server == bad else 100,
}


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("nodes", [names(3), names(4), names(5), names(8), in_racks(8, 4), in_racks(8, 2)])
def test_one_bad_node_among_up_to_eight_is_found_in_at_most_14_runs(nodes, fault):
    for bad in names(len(nodes)):
        done = sweep(nodes, lambda *pair, bad=bad: FAULTS[fault](bad, *pair))
        assert (done.blamed, done.paths) == ({bad}, [])
        assert Counter(each.status for each in done.results.nodes)["ok"] == len(nodes) - 1
        assert done.runs <= 14


def test_any_two_bad_nodes_among_eight_are_found():
    for bad in itertools.combinations(names(8), 2):
        done = sweep(names(8), fabric(slow=bad))
        assert (done.blamed, done.paths) == (set(bad), [])


def test_sound_nodes_take_three_rounds():
    done = sweep(names(64), fabric())
    assert (done.results.verdict, len(done.rounds), done.runs) == ("ok", 3, 96)


def test_every_way_to_part_eight_nodes_is_found_as_a_path():
    nodes = names(8)
    for group in (set(each) for size in (2, 3, 4) for each in itertools.combinations(nodes, size)):
        done = sweep(nodes, fabric(apart=group))
        assert (done.blamed, done.paths) == (set(), [path(group, set(nodes) - group)]), group


def test_a_path_is_found_though_the_first_round_is_clean():
    group = set(names(8))
    done = sweep(names(16), fabric(apart=group))
    assert all((one in group) == (other in group) for one, other in done.rounds[0])
    assert done.paths == [path(group, set(names(16)) - group)]


@pytest.mark.parametrize("size", [6, 10, 12])
def test_a_path_is_found_though_every_neighbour_is_across_it(size):
    nodes = names(size)
    assert sweep(nodes, fabric(apart=set(nodes[::2]))).paths == [path(nodes[::2], nodes[1::2])]


@pytest.mark.parametrize("size", [16, 128, 512])
def test_rounds_grow_no_faster_than_the_logarithm_with_a_path_and_bad_nodes_at_once(size):
    nodes, chance = names(size), random.Random(size)
    slow, group = set(chance.sample(nodes, size // 16)), set(chance.sample(nodes, size // 2))
    done = sweep(nodes, fabric(slow=slow, apart=group))
    assert (done.blamed, done.paths) == (slow, [path(group - slow, set(nodes) - group - slow)])
    assert len(done.rounds) <= 4 + 2 * math.log2(size)


def test_a_slow_uplink_names_its_rack_and_a_slow_node_has_met_its_own_rack():
    nodes = in_racks(32, 4)
    rack = members(nodes, "r2")
    done = sweep(nodes, fabric(apart=rack, slow={"n1"}))
    assert (done.blamed, done.paths) == ({"n1"}, [path(rack, set(names(32)) - rack - {"n1"})])
    assert any("n1" in run and set(run) <= members(nodes, "r0") for runs in done.rounds for run in runs)


@pytest.mark.parametrize("racks", list(itertools.combinations(["r0", "r1", "r2", "r3"], 2)))
def test_two_racks_that_are_slow_only_to_each_other_are_named(racks):
    nodes = in_racks(24, 6)
    one, other = (members(nodes, rack) for rack in racks)
    done = sweep(nodes, lambda *pair: 40 if not one.isdisjoint(pair) and not other.isdisjoint(pair) else 100)
    assert (done.blamed, done.paths) == (set(), [path(one, other)])


@pytest.mark.parametrize("fluke", [40, failed("lost")])
def test_a_bad_run_that_does_not_come_again_is_not_reproduced(fluke):
    flukes = {("n3", "n4"): fluke}
    results = sweep(names(8), lambda *pair: flukes.pop(pair, 100)).results
    assert results.verdict == "ok"
    assert {each.name for each in results.nodes if each.code == "not_reproduced"} == {"n3", "n4"}


def test_one_bad_link_is_repeated_before_it_is_named():
    done = sweep(names(8), lambda *pair: 40 if set(pair) == {"n3", "n4"} else 100)
    assert (done.blamed, done.paths) == (set(), [path(["n3"], ["n4"])])
    assert Counter(run for runs in done.rounds for run in runs)["n3", "n4"] == 3


def test_a_node_where_the_test_cannot_run_is_unknown_and_its_partners_are_tested_with_others():
    done = sweep(names(6), lambda *pair: could_not_run("busy") if {"n2", "n4"} & set(pair) else 100)
    assert {each.name: each.status for each in done.results.nodes if each.status != "ok"} == dict.fromkeys(
        ("n2", "n4"), "unknown"
    )
    assert done.results.verdict == "ok"


@pytest.mark.parametrize(("result", "verdict"), [(failed("lost"), "fail"), (could_not_run("busy"), "unknown")])
@pytest.mark.parametrize("size", [2, 32])
def test_a_test_that_works_nowhere_ends_soon_and_blames_nobody(size, result, verdict):
    done = sweep(names(size), lambda *_: result)
    assert (done.results.verdict, done.blamed) == (verdict, set())
    assert len(done.rounds) <= 6


def test_one_node_has_no_pair():
    done = sweep(names(1), fabric())
    assert (done.runs, done.results.verdict) == (0, "unknown")


def test_nodes_are_paired_and_compared_with_their_own_kind():
    nodes = [Subject(name, "old" if index % 2 else "new") for index, name in enumerate(names(12))]
    old = {each.name for each in nodes if each.like == "old"}
    done = sweep([*nodes, Subject("odd", "one of a kind")], lambda *pair: 50 if old & set(pair) else 100)
    assert {each.status for each in done.results.nodes} == {"ok"}
    assert all((one in old) == (other in old) for runs in done.rounds for one, other in runs if one != "odd")


def test_a_fault_that_shows_in_one_series_of_several_is_found():
    def run(*pair):
        return [Measurement(series="a", value=100), Measurement(series="b", value=8 if "n5" in pair else 10)]

    assert sweep(names(8), run).blamed == {"n5"}


def test_one_slow_adapter_of_several_is_found():
    def run(*pair):
        return [
            Measurement(device="mlx5_0", value=100),
            Measurement(device="mlx5_1", value=80 if "n5" in pair else 100),
        ]

    assert sweep(names(5), run).blamed == {"n5"}


def test_the_answer_is_the_same_when_only_one_run_of_each_round_is_made():
    done = sweep(names(12), fabric(slow={"n7"}, apart=set(names(4))), at_once=1)
    assert (done.blamed, done.paths) == ({"n7"}, [path(names(4), set(names(12)[4:]) - {"n7"})])


@fuzz(60)
@given(st.integers(2, 14), st.booleans(), st.randoms(use_true_random=True))
def test_the_search_ends_whatever_the_results(size, with_racks, chance):
    outcomes = [100, 100, 100, 90, 40, failed("x"), failed("x", conclusive=True), could_not_run("x")]
    nodes = [Subject(name, chance.choice("aab"), chance.choice("xyz") if with_racks else None) for name in names(size)]
    done = sweep(nodes, lambda *_: chance.choice(outcomes))
    assert len(done.results.nodes) == size
    assert max(Counter(node for runs in done.rounds for run in runs for node in run).values()) <= 20


def test_single_nodes_are_run_again_only_until_they_are_cleared_or_proven_bad():
    results = {
        "n1": [80, 80, 80],
        "n2": [80, 100],
        "n3": [failed("crash"), failed("crash")],
        "n4": [failed("crash"), 100],
        "n5": [failed("wrong", conclusive=True)],
        "n6": [could_not_run("busy")],
    } | {name: [100] for name in names(10)[6:]}
    done = sweep(names(10), lambda node: results[node].pop(0), pairs=False)
    assert (done.blamed, len(done.rounds)) == ({"n1", "n3", "n5"}, 3)
    assert not any(results.values())


def test_repeats_can_be_turned_off():
    assert sweep(names(1), lambda _: failed("x"), Criteria(repeats=0), pairs=False).runs == 1
