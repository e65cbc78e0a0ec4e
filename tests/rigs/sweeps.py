"""Runs the search for slow nodes and paths against a made-up or recorded fabric, with nothing else running."""

import random
from dataclasses import dataclass

from nodeward_common.active_tests.criteria import Criteria, Subject
from nodeward_common.active_tests.results import Measurement, Results, ran_on
from nodeward_common.active_tests.search import Round, next_step


@dataclass
class Sweep:
    results: Results
    rounds: list[list[tuple[str, ...]]]

    @property
    def runs(self):
        return sum(map(len, self.rounds))

    @property
    def blamed(self):
        return blamed(self.results)

    @property
    def paths(self):
        return paths(self.results)


def blamed(results):
    return {each.name for each in results.nodes if each.status in ("slow", "fail")}


def paths(results):
    return [path(*each.between) for each in results.paths]


def path(one, other):
    return {frozenset(one), frozenset(other)}


def names(size):
    return [f"n{number}" for number in range(1, size + 1)]


def sweep(nodes, run, criteria=None, *, pairs=True, at_once=None, **more):
    """`run` takes a run's nodes, and gives a value, a measurement or several. `at_once` cuts each round short."""
    subjects = [Subject(node) if isinstance(node, str) else node for node in nodes]
    measurements, rounds = [], []
    while isinstance(step := next_step(subjects, measurements, criteria or Criteria(), pairs=pairs, **more), Round):
        taken = [node for link in step.runs for node in link]
        assert len(taken) == len(set(taken)), f"a node is in two runs at once: {step.runs}"
        rounds.append(step.runs[:at_once])
        for link in rounds[-1]:
            measurements += ran_on(link, _measurements(run(*link)), step.number)
    return Sweep(step, rounds)


def _measurements(found):
    if isinstance(found, int | float):
        return [Measurement(value=found, unit="GB/s")]
    return found if isinstance(found, list) else [found]


def fabric(*, slow=(), apart=(), noise=0.01, seed=0):
    """Links of 100, but for those of `slow` nodes, which are a fifth slower, and those that leave the group `apart`."""
    chance = random.Random(seed)

    def run(client, server):
        speed = 80 if client in slow or server in slow else 100
        return speed * (0.3 if (client in apart) != (server in apart) else 1) * chance.gauss(1, noise)

    return run
