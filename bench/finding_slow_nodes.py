"""How often the judge and the pair search are right, and how many runs they need. docs/test-results.md has the method.

With no argument the fleets are made up, from fixed seeds. DATA is a folder that holds `nccl-pairs/` and
`gpu-variability/`, which are other people's measurements and not part of this repository.
"""

import argparse
import csv
import math
import random
import sys
import time
from collections import defaultdict
from pathlib import Path
from statistics import mean, median

from bench._measuring import verdict
from nodeward_common.active_tests import saved
from nodeward_common.active_tests.criteria import Criteria, Subject
from nodeward_common.active_tests.judge import judge
from nodeward_common.active_tests.results import Measurement, could_not_run
from nodeward_common.hostlist import compress, expand
from tests.rigs.sweeps import blamed, fabric, names, path, paths, sweep

SWEEPS = 200
MOST_RUNS_AMONG_EIGHT = 14
GROUPS_OF_A = path(expand("a[01-04,06,09,12,16,17]"), expand("a[05,07,08,10,11,13-15]"))


def _report(label, sweeps, right):
    runs, rounds = [each.runs for each in sweeps], [len(each.rounds) for each in sweeps]
    print(
        f"{label:58} right in {sum(right):4} of {len(right):4}; runs {mean(runs):6.1f}, at most {max(runs):4};"
        f" rounds {mean(rounds):4.1f}, at most {max(rounds)}"
    )
    return all(right)


def _made_up():
    for size in (8, 64, 1024):
        nodes, seeds = names(size), range(SWEEPS if size < 100 else 10)
        sound = [sweep(nodes, fabric(seed=seed)) for seed in seeds]
        yield _report(f"{size} sound nodes", sound, [each.results.verdict == "ok" for each in sound])
        bad = [{random.Random(seed).choice(nodes)} for seed in seeds]
        one = [sweep(nodes, fabric(slow=slow, seed=seed)) for seed, slow in zip(seeds, bad, strict=True)]
        right = [each.blamed == slow and not each.paths for each, slow in zip(one, bad, strict=True)]
        yield _report(f"{size} nodes, one a fifth slower", one, right)
        yield size != 8 or max(each.runs for each in one) <= MOST_RUNS_AMONG_EIGHT
        groups = [set(random.Random(seed).sample(nodes, size // 2)) for seed in seeds]
        two = [sweep(nodes, fabric(apart=group, seed=seed)) for seed, group in zip(seeds, groups, strict=True)]
        right = [
            not each.blamed and each.paths == [path(group, set(nodes) - group)]
            for each, group in zip(two, groups, strict=True)
        ]
        yield _report(f"{size} nodes, in two groups at random", two, right)
        yield max(len(each.rounds) for each in one + two) <= 6 + 2 * math.log2(size)
    for noise in (0.03, 0.05, 0.10):
        noisy = [sweep(names(16), fabric(noise=noise, seed=seed)) for seed in range(SWEEPS)]
        _report(
            f"16 sound nodes, runs deviate by {noise:.0%}: no node blamed", noisy, [not each.blamed for each in noisy]
        )
        _report("  and no path named", noisy, [each.results.verdict == "ok" for each in noisy])
    began = time.process_time()
    rounds = len(sweep(names(10_000), fabric(slow={"n77"})).rounds)
    print(f"10,000 nodes: {(time.process_time() - began) / (rounds + 1):.2f} s of CPU to plan a round")


def _read(files):
    return saved.measure((file, file.read_text()) for file in sorted(files))


def _slowed(measurements, node):
    return [
        each.model_copy(update={"value": each.value * 0.8}) if node in each.nodes else each for each in measurements
    ]


def _recorded(measurements):
    found = defaultdict(list)
    for each in measurements:
        found[frozenset(each.nodes)].append(each)
    return lambda *pair: found[frozenset(pair)] or could_not_run("it was not recorded")


def _replay(measurements, nodes, seed):
    """Under other names, since the search goes by their order."""
    order = random.Random(seed).sample(nodes, len(nodes))
    real, run = dict(zip(names(len(nodes)), order, strict=True)), _recorded(measurements)
    done = sweep([Subject(name) for name in real], lambda *pair: run(*map(real.get, pair)))
    named = [{frozenset(map(real.get, end)) for end in each} for each in done.paths]
    return done, set(map(real.get, done.blamed)), named


def _two_rounds(measurements, nodes, seed):
    """Whether the usual method blames a node: random pairs, and then each suspect with a node that passed."""
    chance, best = random.Random(seed), defaultdict(float)
    for each in measurements:
        best[frozenset(each.nodes)] = each.value or 0
    order = chance.sample(nodes, len(nodes))
    pairs, limit = list(zip(order[::2], order[1::2], strict=False)), max(best.values()) / 2
    passed = [node for pair in pairs if best[frozenset(pair)] >= limit for node in pair]
    suspects = [node for pair in pairs for node in pair if node not in passed]
    return bool(passed) and any(best[frozenset((node, chance.choice(passed)))] < limit for node in suspects)


def _cluster_a(folder):
    nodes = expand("a[01-17]")
    everything = judge(_read(folder.glob("a-pairwise/*")), Criteria())
    print(f"a, every file: {everything.message}")
    yield not blamed(everything) and paths(everything)[0] == GROUPS_OF_A
    for gpus in (8, 4, 1):
        measured = [each for each in _read(folder.glob(f"a-pairwise/*_G{gpus}_*")) if "alltoall" in each.series]
        sweeps, named, found = zip(*(_replay(measured, nodes, seed) for seed in range(SWEEPS)), strict=True)
        nobody = _report(f"a, alltoall on {gpus} GPUs a node: no node blamed", sweeps, [not each for each in named])
        if gpus == 8:
            yield nobody
            yield _report("  and just the two groups named", sweeps, [each == [GROUPS_OF_A] for each in found])
        usual = sum(not _two_rounds(measured, nodes, seed) for seed in range(SWEEPS))
        print(f"  the usual two rounds blame no node in {usual} of {SWEEPS}")


def _cluster_b(folder):
    nodes = expand("b[01-10]")
    print(f"b, every file: {(everything := judge(_read(folder.glob('b-*/*')), Criteria())).message}")
    yield everything.verdict == "ok"
    by_series = defaultdict(list)
    for each in _read([*folder.glob("b-pairwise/*"), *folder.glob("b-single-node/*")]):
        by_series[len(each.nodes), each.series].append(each)
    saved_right = [
        blamed(results := judge(_slowed(measured, node), Criteria())) == {node} and not results.paths
        for measured in by_series.values()
        for node in nodes
    ]
    print(f"b, each series with each node slowed, from the files: right in {sum(saved_right)} of {len(saved_right)}")
    yield all(saved_right)
    of_pairs = [measured for (size, _), measured in by_series.items() if size == 2]
    sound = [_replay(measured, nodes, seed)[0] for measured in of_pairs for seed in range(SWEEPS)]
    yield _report("b, sweeps of each series: sound", sound, [each.results.verdict == "ok" for each in sound])
    for size in (10, 8):
        sweeps, right = [], []
        for measured in of_pairs:
            for seed in range(SWEEPS):
                some = random.Random(seed).sample(nodes, size)
                done, named, found = _replay(_slowed(measured, some[0]), some, seed + 1)
                sweeps.append(done)
                right.append(named == {some[0]} and not found)
        is_right = _report(f"b, sweeps of {size} of its nodes, one slowed by a fifth", sweeps, right)
        yield is_right if size == 10 else max(each.runs for each in sweeps) <= MOST_RUNS_AMONG_EIGHT


def _gpu_timings(folder):
    """These have no known truth, so there is no target."""
    sets = defaultdict(list)
    for each in _read([folder / "frontera-and-ls6.csv"]):
        sets[each.series].append(each)
    for file in sorted(folder.glob("*-agg.csv")):
        for row in csv.DictReader(file.read_text().splitlines()):
            if row["node"] != "-1":
                node, value = f"{row['cabinet']}-{row['node']}", float(row["perf"])
                sets[file.stem.removesuffix("-agg")].append(Measurement(nodes=(node,), device=row["uuid"], value=value))
    for name, measured in sets.items():
        results = judge(measured, Criteria(lower_is_better=True))
        usual, nodes = results.baselines[0].usual, [each.name for each in results.nodes]
        slow = [f"{each.name} {each.value / usual - 1:+.0%}" for each in results.nodes if each.status == "slow"]
        missed = [
            node
            for node in nodes
            if node
            not in blamed(
                judge(
                    [
                        each.model_copy(update={"value": each.value / 0.8}) if node in each.nodes else each
                        for each in measured
                    ],
                    Criteria(lower_is_better=True),
                )
            )
        ]
        runs = median(sum(node in each.nodes for each in measured) for node in nodes)
        print(f"{name}: {len(nodes)} nodes of about {runs:g} figures; slow: {', '.join(slow) or 'none'}")
        print(
            f"  slowed by a fifth, {len(nodes) - len(missed)} are blamed{'; not ' + compress(missed) if missed else ''}"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", metavar="DATA", nargs="?", type=Path)
    if (data := parser.parse_args().data) is None:
        return verdict(list(_made_up()))
    if missing := [name for name in ("nccl-pairs", "gpu-variability") if not (data / name).is_dir()]:
        parser.error(f"{data} has no folder {missing[0]}")
    met = [*_cluster_a(data / "nccl-pairs"), *_cluster_b(data / "nccl-pairs")]
    _gpu_timings(data / "gpu-variability")
    return verdict(met)


if __name__ == "__main__":
    sys.exit(main())
