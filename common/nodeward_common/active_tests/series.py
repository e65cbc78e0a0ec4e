"""Sorting measurements into those that can be compared with each other."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from nodeward_common.active_tests.criteria import Criteria, Subject
from nodeward_common.active_tests.results import Baseline, Measurement, ResultStatus, figure

WIDE_GAP = 0.15
"""More than sound hardware differs by. Sound pairs differ by up to 12%, as some routes cross more switches."""


@dataclass(slots=True)
class Series:
    """Like measurements of like nodes. Values are compared as scores, of which the higher is always the better."""

    name: str
    unit: str
    lower_is_better: bool
    tolerance: float
    minimum: float | None
    measurements: list[Measurement] = field(default_factory=list)
    earlier: list[Measurement] = field(default_factory=list)
    """Of other nodes. They show what is usual, and are not judged."""

    @property
    def of_single_nodes(self) -> bool:
        return len(self.measurements[0].nodes) == 1

    @property
    def proven(self) -> set[str]:
        """The nodes of runs with a conclusive failure."""
        return {node for each in self.measurements if each.conclusive for node in each.nodes}

    @property
    def floor(self) -> float:
        return -math.inf if self.minimum is None else self.flip(self.minimum)

    def flip(self, number: float) -> float:
        """From a value to its score, or back."""
        return -number if self.lower_is_better else number

    def scores(self, measurements: Iterable[Measurement]) -> list[float]:
        return [self.flip(each.value) for each in measurements if has_run(each) and each.value is not None]

    def show(self, score: float) -> str:
        return figure(self.flip(score), self.unit)

    def shortfall(self, score: float, usual: float | None) -> str:
        """Why a score is too low."""
        side, limit = ("above", "maximum") if self.lower_is_better else ("below", "minimum")
        if score < self.floor or usual is None:
            return f"{self.show(score)} is {side} the {limit} of {self.show(self.floor)}"
        by = f"{(usual - score) / abs(usual):.0%} " if usual else ""
        return f"{self.show(score)} is {by}{side} the usual {self.show(usual)}"

    def about(self, message: str) -> str:
        return f"{message} ({self.name})" if self.name else message

    def baseline(self, usual: float | None, limit: float) -> Baseline:
        return Baseline(
            series=self.name,
            nodes=tuple(dict.fromkeys(node for each in self.measurements for node in each.nodes)),
            unit=self.unit,
            lower_is_better=self.lower_is_better,
            usual=None if usual is None else self.flip(usual),
            limit=self.flip(limit) if math.isfinite(limit) else None,
        )


def has_run(measurement: Measurement) -> bool:
    """Whether it came to a good end, at whatever speed."""
    return measurement.status in (ResultStatus.OK, ResultStatus.SLOW)


def failures(measurements: Iterable[Measurement]) -> list[Measurement]:
    """The conclusive ones come first."""
    found = [each for each in measurements if each.status is ResultStatus.FAIL]
    return sorted(found, key=lambda each: not each.conclusive)


def split(
    measurements: Sequence[Measurement],
    criteria: Criteria,
    subjects: Mapping[str, Subject],
    earlier: Iterable[Measurement] = (),
) -> list[Series]:
    """In the order in which they were first measured."""

    def by_hardware(some: Iterable[Measurement]) -> dict[tuple[str, ...], list[Measurement]]:
        found = defaultdict(list)
        for each in some:
            found[tuple(sorted(subjects[node].like if node in subjects else "" for node in each.nodes))].append(each)
        return found

    tested = {node for each in measurements for node in each.nodes}
    of_others = by_hardware(each for each in earlier if not tested.issuperset(each.nodes))
    every_series = []
    for hardware, alike in by_hardware(measurements).items():
        for series in _by_name(alike, criteria):
            series.earlier = [each for each in of_others[hardware] if _belongs(each, series.name)]
            every_series.append(series)
    return every_series


def _by_name(measurements: list[Measurement], criteria: Criteria) -> Iterable[Series]:
    found: dict[str, Series] = {}
    measured_in: defaultdict[str, set[str]] = defaultdict(set)
    for each in filter(has_run, measurements):
        if each.series not in found:
            found[each.series] = _empty(each, criteria)
        found[each.series].measurements.append(each)
        for node in each.nodes:
            measured_in[node].add(each.series)
    for each in itertools.filterfalse(has_run, measurements):
        fitting = [name for name in found if _belongs(each, name)]
        known = [name for name in fitting if any(name in measured_in[node] for node in each.nodes)]
        for name in known or fitting[:1] or [each.series]:
            found.setdefault(name, _empty(each, criteria)).measurements.append(each)
    return found.values()


def _belongs(measurement: Measurement, name: str) -> bool:
    """A run that broke off counts for the series that it would have measured."""
    if has_run(measurement):
        return measurement.series == name
    return not measurement.series or f"{name},".startswith(f"{measurement.series},")


def _empty(first: Measurement, criteria: Criteria) -> Series:
    # A tool may print latencies beside its bandwidths, and a minimum that is meant for those says nothing of them.
    minimum = criteria.min if criteria.lower_is_better or not first.lower_is_better else None
    lower_is_better = criteria.lower_is_better or first.lower_is_better
    return Series(first.series, first.unit, lower_is_better, criteria.tolerance, minimum)
