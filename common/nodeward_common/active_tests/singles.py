"""Judging a test that runs on one node at a time."""

from collections import defaultdict
from collections.abc import Iterable
from statistics import median, median_high, median_low

from nodeward_common.active_tests.results import Measurement, NodeResult, ResultCode, ResultStatus
from nodeward_common.active_tests.series import WIDE_GAP, Series, failures, has_run
from nodeward_common.text import count, some

_DEVIATIONS = 3
_MAD_TO_DEVIATION = 1.4826
_ENOUGH_FOR_A_SPREAD = 8

_ByDevice = dict[str | None, list[Measurement]]


class Singles:
    """One series. Each device with its own figures is compared with all the others, and a node is as its worst."""

    def __init__(self, series: Series) -> None:
        self.series = series
        self._tested, self._earlier = _by_node(series.measurements), _by_node(series.earlier)
        typical = [
            median(scores)
            for devices in (*self._tested.values(), *self._earlier.values())
            for measurements in devices.values()
            if (scores := series.scores(measurements))
        ]
        self.usual = median_high(typical) if len(typical) > 1 else None
        self.limit = series.floor
        if self.usual is not None:
            gap = max(series.tolerance * abs(self.usual), _scatter(typical, self.usual))
            self.limit = max(self.limit, self.usual - gap)

    def results(self) -> list[NodeResult]:
        return [self._result(node, devices) for node, devices in self._tested.items()]

    def earlier_results(self) -> list[NodeResult]:
        return [self._result(node, devices) for node, devices in self._earlier.items()]

    def _result(self, node: str, devices: _ByDevice) -> NodeResult:
        series = self.series
        best = {
            device: max(scores) for device, measurements in devices.items() if (scores := series.scores(measurements))
        }
        worst = min(best.values(), default=None)
        everything = [each for measurements in devices.values() for each in measurements]
        ran = {each.device for each in everything if has_run(each)}
        standing = [
            each for each in everything if each.conclusive or not (each.device in ran or (ran and not each.device))
        ]

        def result(status: ResultStatus, code: ResultCode, message: str) -> NodeResult:
            value = None if worst is None else series.flip(worst)
            return NodeResult(name=node, status=status, code=code, value=value, unit=series.unit, message=message)

        if broken := failures(standing):
            said = some(dict.fromkeys(each.message for each in broken), 3, "; ")
            return result(ResultStatus.FAIL, ResultCode.FAILED, said)
        if worst is not None and worst < self.limit:
            slow = sorted((device for device in best if best[device] < self.limit), key=best.__getitem__)
            return result(ResultStatus.SLOW, ResultCode.SLOW, self._too_slow(slow, devices[slow[0]]))
        if standing:
            return result(ResultStatus.UNKNOWN, ResultCode.COULD_NOT_RUN, standing[-1].message)
        if flukes := failures(everything):
            return result(ResultStatus.OK, ResultCode.NOT_REPRODUCED, f"not reproduced: {flukes[0].message}")
        if (lowest := min(series.scores(everything), default=self.limit)) < self.limit:
            message = f"not reproduced: one run gave {series.show(lowest)}"
            return result(ResultStatus.OK, ResultCode.NOT_REPRODUCED, message)
        if worst is not None and self.usual is None and series.minimum is None:
            return result(ResultStatus.OK, ResultCode.PASSED, "no like node to compare it with")
        return result(ResultStatus.OK, ResultCode.PASSED, everything[-1].message if worst is None else "")

    def _too_slow(self, devices: list[str | None], of_the_slowest: list[Measurement]) -> str:
        scores = self.series.scores(of_the_slowest)
        names = [f"GPU {device}" if device.isdigit() else device for device in devices if device]
        which = f"{some(names, 8)}: " if names else ""
        where = next((f", {each.message}" for each in of_the_slowest if has_run(each) and each.message), "")
        runs = f"at best in {count(len(scores), 'run')}" if len(scores) > 1 else "in its only run"
        return self.series.about(f"{which}{self.series.shortfall(max(scores), self.usual)}, {runs}{where}")


def _scatter(scores: list[float], usual: float) -> float:
    """How far below the usual a score must be to stand out. A few scores say little about the spread."""
    wide = WIDE_GAP * abs(usual)
    if len(scores) == 2:
        return wide
    scatter = _DEVIATIONS * _MAD_TO_DEVIATION * median_low(abs(score - usual) for score in scores)
    return scatter if len(scores) >= _ENOUGH_FOR_A_SPREAD else min(scatter, wide)


def _by_node(measurements: Iterable[Measurement]) -> dict[str, _ByDevice]:
    found: defaultdict[str, _ByDevice] = defaultdict(dict)
    for each in measurements:
        found[each.nodes[0]].setdefault(each.device, []).append(each)
    return found
