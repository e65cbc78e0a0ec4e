"""Judging a test that takes several nodes, most often a pair. A bad run could be the fault of any, or of the path."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from statistics import median_high

from nodeward_common import hostlist
from nodeward_common.active_tests.results import Measurement, NodeResult, ResultCode, ResultStatus
from nodeward_common.active_tests.series import WIDE_GAP, Series, failures, has_run

Link = tuple[str, ...]
"""The nodes of a run, in their order: a cable can be slow in one direction."""

ROLES = ("client", "server")

_WIDEST_GAP = 0.5
_ENOUGH_TO_LAG_BEHIND = 5  # good links of other nodes
_STRAY_SHARE = 0.05


class Links:
    """One series. A link is good, bad, or neither if it never got to run. A node with a good link is cleared."""

    def __init__(self, series: Series, racks: Mapping[str, str]) -> None:
        self.series, self.racks = series, racks
        self.runs = _by_link(series.measurements)
        self._scores = _scores(series, self.runs)
        self.best = _best(self._scores)
        self.of_node: dict[str, list[Link]] = defaultdict(list)
        for link in self.runs:
            for node in link:
                self.of_node[node].append(link)

        earlier = _best(_scores(series, _by_link(series.earlier)))
        self.limit = max(series.floor, self._lowest_full_speed(earlier | self.best))
        self.good = {link for link in self.runs if self._passes(link)}
        self.lagging = self._lagging()
        if self.lagging and self._is_too_slow_for_its_route(self.lagging):
            self.good.difference_update(self.of_node[self.lagging])
            self.limit = self._slowest_good() - series.tolerance * abs(self._slowest_good())
        self.bad = {link for link, runs in self.runs.items() if link in self.best or failures(runs)} - self.good
        at_full_speed = [score for score in (earlier | self.best).values() if score >= self.limit]
        is_compared = len(set(map(frozenset, earlier | self.best))) > 1 or len(at_full_speed) < len(self.best)
        self.usual = median_high(at_full_speed) if at_full_speed and is_compared else None

        self.sides = _connected(self.good)
        """The cleared nodes, in the groups that good links join. The largest is first."""
        self.side_of = {node: index for index, side in enumerate(self.sides) for node in side}
        self.blamed = self._blamed()
        """With the bad links that show it."""
        self.unexplained = [link for link in self.runs if link in self.bad and self.blamed.keys().isdisjoint(link)]

    def _lowest_full_speed(self, best: Mapping[Link, float]) -> float:
        """Full speed is not the median of the links, since over half of them may cross one slow path."""
        of_nodes: dict[str, float] = {}
        for link, score in best.items():
            of_nodes.update({node: max(score, of_nodes.get(node, score)) for node in link})
        if len(best) < 2:
            return -math.inf
        top = sorted(of_nodes.values(), reverse=True)[(len(of_nodes) - 1) // 4]
        # Where a fifth of the links differ from one run to the next, the test itself is that unsteady.
        swings = sorted(max(max(scores) - min(scores) for scores in devices) for devices in self._scores.values())
        unsteady = 3 * swings[-max(2, len(swings) // 5)] if len(swings) > 1 else 0
        return top - max(max(self.series.tolerance, WIDE_GAP) * abs(top), min(unsteady, _WIDEST_GAP * abs(top)))

    def _passes(self, link: Link) -> bool:
        runs = self.runs[link]
        sound = any(map(has_run, runs)) and not any(each.conclusive for each in runs)
        return sound and self.best.get(link, math.inf) >= self.limit

    def _slowest_good(self) -> float:
        return min(self.best[link] for link in self.good & self.best.keys())

    def _lagging(self) -> str | None:
        ranked = sorted((self.best[link], link) for link in self.good & self.best.keys())
        return next((node for _, slowest in ranked[:1] for node in slowest if self._lags(node, 1)), None)

    def _lags(self, node: str, tolerances: int) -> bool:
        """Whether its best link is worse, by so much, than any good link of the others."""
        own = [self.best[link] for link in self.of_node[node] if link in self.best]
        others = [self.best[link] for link in self.good & self.best.keys() if node not in link]
        if len(own) < 2 or len(others) < _ENOUGH_TO_LAG_BEHIND:
            return False
        return max(own) < min(others) - tolerances * self.series.tolerance * abs(min(others))

    def _is_too_slow_for_its_route(self, node: str) -> bool:
        """A sound node lags a little if it is alone under its switch."""
        own, cleared = self.of_node[node], {each for link in self.good for each in link}
        has_slow_link = any(self.best.get(link, math.inf) < self.limit for link in own if cleared >= set(link))
        return has_slow_link or self._has_met_its_rack(node, own) or self._lags(node, 2)

    def _has_met_its_rack(self, node: str, links: list[Link]) -> bool:
        return node in self.racks and self.racks[node] in map(self.racks.get, _partners(node, links))

    def in_role(self, node: str, role: int) -> list[Link]:
        return [link for link in self.of_node[node] if len(link) == 2 and link[role] == node]

    def _evidence(self, node: str) -> list[Link]:
        """Its bad links with cleared partners. Of a cleared node, those of a direction in which it is never good."""

        def telling(links: Iterable[Link]) -> list[Link]:
            return [link for link in links if link in self.bad and self.side_of.keys() >= set(link) - {node}]

        if node not in self.side_of:
            return telling(self.of_node[node])
        for links in (self.in_role(node, 0), self.in_role(node, 1)):
            if self.good.isdisjoint(links) and any(link[::-1] in self.good for link in telling(links)):
                return telling(links)
        return []

    def _blamed(self) -> dict[str, list[Link]]:
        accused = {node: links for node in self.of_node if len(set(map(frozenset, links := self._evidence(node)))) > 1}
        # With trouble all round, a node's partners may all have been across a slow path.
        strays = sum(accused.keys().isdisjoint(link) for link in self.bad)
        widespread = strays > _STRAY_SHARE * len(self.runs) or len(accused) > max(2, len(self.of_node) / 5)
        cleared_racks = {self.racks[node] for node in self.side_of.keys() - accused.keys() if node in self.racks}

        def is_proven(node: str) -> bool:
            if self.racks.get(node) in cleared_racks:
                return self._has_met_its_rack(node, accused[node])
            partners = _partners(node, accused[node])
            met_every_side = len({self.side_of[partner] for partner in partners}) == len(self.sides)
            return not widespread or (met_every_side and node not in self.side_of)

        return {node: links for node, links in accused.items() if is_proven(node)}

    def describe(self, links: list[Link]) -> str:
        """What is wrong with these bad links."""
        broken = failures(each for link in links for each in self.runs[link])
        scores = [self.best[link] for link in links if link in self.best]
        if scores and max(scores) < self.limit and not (broken and broken[0].conclusive):
            return self.series.about(self.series.shortfall(max(scores), self.usual))
        return broken[0].message if broken else self.series.about(self.series.shortfall(min(scores), self.usual))

    def results(self) -> list[NodeResult]:
        return [self._result(node) for node in self.of_node]

    def _result(self, node: str) -> NodeResult:
        links = self.blamed.get(node) or self.of_node[node]
        best = max((self.best[link] for link in links if link in self.best), default=None)
        bad = [link for link in links if link in self.bad]
        partners = hostlist.compress(_partners(node, bad))

        def result(status: ResultStatus, code: ResultCode, message: str) -> NodeResult:
            value = None if best is None else self.series.flip(best)
            return NodeResult(name=node, status=status, code=code, value=value, unit=self.series.unit, message=message)

        if node in self.blamed:
            role = f" as the {ROLES[links[0].index(node)]}," if node in self.side_of else ""
            if best is None or any(each.conclusive for link in links for each in self.runs[link]):
                return result(
                    ResultStatus.FAIL, ResultCode.FAILED, f"failed{role} with {partners}: {self.describe(bad)}"
                )
            return result(ResultStatus.SLOW, ResultCode.SLOW, f"slow{role} with {partners}: {self.describe(bad)}")
        if node not in self.side_of and bad:
            message = f"cannot tell whether it, {partners} or the path is at fault: {self.describe(bad)}"
            return result(ResultStatus.UNKNOWN, ResultCode.INCONCLUSIVE, message)
        if node not in self.side_of:
            return result(ResultStatus.UNKNOWN, ResultCode.COULD_NOT_RUN, self.runs[links[-1]][-1].message)
        if flukes := [link for link in links if link in self.good and self._was_bad(link)]:
            message = f"not reproduced: a bad run with {hostlist.compress(_partners(node, flukes))}"
            return result(ResultStatus.OK, ResultCode.NOT_REPRODUCED, message)
        alone = best is not None and self.usual is None and self.series.minimum is None
        return result(ResultStatus.OK, ResultCode.PASSED, "no like run to compare it with" if alone else "")

    def _was_bad(self, link: Link) -> bool:
        runs = self.runs[link]
        return bool(failures(runs)) or any(score < self.limit for score in self.series.scores(runs))


def _partners(node: str, links: Iterable[Link]) -> set[str]:
    return {partner for link in links for partner in link} - {node}


def _by_link(measurements: Iterable[Measurement]) -> dict[Link, list[Measurement]]:
    found: dict[Link, list[Measurement]] = {}
    for each in measurements:
        found.setdefault(each.nodes, []).append(each)
    return found


def _scores(series: Series, runs: Mapping[Link, list[Measurement]]) -> dict[Link, list[list[float]]]:
    """For each link that has figures, those of each device."""
    found: defaultdict[Link, dict[str | None, list[float]]] = defaultdict(dict)
    for link, measured in runs.items():
        for each in measured:
            for score in series.scores([each]):
                found[link].setdefault(each.device, []).append(score)
    return {link: list(devices.values()) for link, devices in found.items()}


def _best(scores: Mapping[Link, list[list[float]]]) -> dict[Link, float]:
    """A link is as its worst device's best run."""
    return {link: min(map(max, devices)) for link, devices in scores.items()}


def _connected(links: Iterable[Link]) -> list[list[str]]:
    neighbours: defaultdict[str, set[str]] = defaultdict(set)
    for first, *others in links:
        neighbours[first].update(others)
        for other in others:
            neighbours[other].add(first)
    groups = []
    for start in sorted(neighbours):
        group, waiting = [], [start]
        while waiting:
            if (node := waiting.pop()) in neighbours:
                group.append(node)
                waiting.extend(neighbours.pop(node))
        if group:
            groups.append(sorted(group, key=hostlist.natural_order))
    return sorted(groups, key=len, reverse=True)
