"""What to run next. It follows from the measurements so far alone, so a search resumes wherever it was stopped.

    while isinstance(step := next_step(nodes, measurements, criteria, pairs=True), Round):
        for run in step.runs:  # side by side, and any part of them will do
            measurements += ran_on(run, parse(...), step.number)

Every run that was tried must leave a measurement, if only `could_not_run`. The work grows with the number of nodes.
"""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from nodeward_common.active_tests.criteria import Criteria, Subject
from nodeward_common.active_tests.judge import judge
from nodeward_common.active_tests.links import Link, Links
from nodeward_common.active_tests.results import Measurement, Results, ResultStatus
from nodeward_common.active_tests.series import Series, failures, split
from nodeward_common.active_tests.singles import Singles
from nodeward_common.hostlist import natural_order

Item = TypeVar("Item")

_TRIES = 3
"""So many bad links settle that two groups are bad with each other, or a node in one direction."""
_PARTNERS = 4
"""A node is blamed after bad runs with so many. With three, sound nodes were blamed on a real fabric."""
_TURNS_IF_SOUND = 3
_SIDES_TO_TRY = 8


@dataclass(frozen=True, slots=True)
class Round:
    number: int
    runs: list[Link]
    """Each is one node, or a client and its server. No node is in two."""


def next_step(
    nodes: Sequence[Subject],
    measurements: Sequence[Measurement],
    criteria: Criteria,
    *,
    pairs: bool,
    others: Sequence[Subject] = (),
    earlier: Sequence[Measurement] = (),
) -> Round | Results:
    """The next round for `nodes`, or the verdict. `earlier` has the latest measurements of `others`, to compare with.

    A node that is dropped from `nodes` gets no more runs, and is judged on those that it had.
    """
    subjects = {each.name: each for each in (*others, *nodes)}
    plan = _Plan(nodes, measurements)
    every_series = split(measurements, criteria, subjects, earlier)
    if pairs:
        _plan_pairs(plan, nodes, every_series, criteria)
    else:
        _plan_singles(plan, nodes, every_series, criteria)
    if plan.runs:
        return Round(1 + max((each.round for each in measurements), default=0), plan.runs)
    return judge(measurements, criteria, nodes, others=others, earlier=earlier)


class _Plan:
    """A round that is being filled. Whatever is added first has the first call on a node."""

    def __init__(self, nodes: Sequence[Subject], measurements: Iterable[Measurement]) -> None:
        self.runs: list[Link] = []
        self.tries = Counter(link for link, _ in {(each.nodes, each.round) for each in measurements})
        self.turns = Counter(node for link in self.tries.elements() for node in link)
        # This bounds the rounds, however the results contradict each other.
        self.most_turns = 12 + 2 * math.ceil(math.log2(len(nodes) or 1))
        self._free = {each.name for each in nodes if self.turns[each.name] < self.most_turns}

    def add(self, link: Link, attempts: int = 1) -> None:
        self.add_one_of([link], attempts)

    def add_one_of(self, choices: Iterable[Link], attempts: int = 1) -> None:
        """The first whose nodes are free, and that has not had its attempts."""
        if link := next(
            (each for each in choices if self._free.issuperset(each) and self.tries[each] < attempts), None
        ):
            self.runs.append(link)
            self._free.difference_update(link)

    def join(self, clients: Iterable[str], *servers: Sequence[str]) -> None:
        """Add one pair that has not met, with a server from the first group that has one."""
        self.add_one_of(
            (client, server)
            for client in filter(self._free.__contains__, clients)
            for server in itertools.chain(*servers)
            if client != server and (server, client) not in self.tries
        )

    def rested_first(self, nodes: Iterable[str]) -> list[str]:
        return sorted(nodes, key=self.turns.__getitem__)


def _plan_singles(plan: _Plan, nodes: Sequence[Subject], every_series: list[Series], criteria: Criteria) -> None:
    for each in nodes:
        plan.add((each.name,))
    if plan.runs:
        return
    for series in every_series:
        proven = series.proven
        for result in Singles(series).results():
            if result.status in (ResultStatus.SLOW, ResultStatus.FAIL) and result.name not in proven:
                plan.add((result.name,), criteria.attempts(after_failure=result.status is ResultStatus.FAIL))


def _plan_pairs(plan: _Plan, nodes: Sequence[Subject], every_series: list[Series], criteria: Criteria) -> None:
    ordered = sorted(nodes, key=lambda each: (each.like, each.rack or "", natural_order(each.name)))
    kinds = [list(alike) for _, alike in itertools.groupby(ordered, key=lambda each: each.like)]
    for alike in kinds:
        _ring(plan, [each.name for each in alike])
    for alike in kinds:
        if len(alike) == 1 and not plan.turns[alike[0].name]:
            plan.join([alike[0].name], plan.rested_first(each.name for each in ordered))
    if plan.runs:
        return
    racks = {each.name: each.rack for each in nodes if each.rack}
    for series in every_series:
        _Inquiry(plan, Links(series, racks), criteria).add_runs()
    for alike in kinds:
        _across_racks(plan, alike)
        _across_ring(plan, [each.name for each in alike])


def _ring(plan: _Plan, names: list[str]) -> None:
    """However the nodes fall into two groups, a ring crosses between them. Each is a client once, and a server once."""
    ring = list(zip(names, names[1:] + names[:1], strict=True)) if len(names) > 1 else []
    for link in ring[::2] + ring[1::2]:
        plan.add(link)


def _across_racks(plan: _Plan, alike: list[Subject]) -> None:
    """One more run for a node, to try as many pairs of racks as that allows."""
    rack_of = {each.name: each.rack for each in alike}
    met = {frozenset(map(rack_of.get, link)) for link in plan.tries}
    racks: defaultdict[str, list[str]] = defaultdict(list)
    for each in alike:
        if each.rack and plan.turns[each.name] < _TURNS_IF_SOUND:
            racks[each.rack].append(each.name)
    for one, other in _neighbours(list(racks), max(map(len, racks.values()), default=0)):
        if {one, other} not in met:
            plan.join(racks[one], racks[other])


def _across_ring(plan: _Plan, names: list[str]) -> None:
    """An even step, or two groups that alternate along the ring would have every link between them, and none better."""
    step = 2 * (len(names) // 4)
    for client, server in zip(names[:step], names[step:], strict=False):
        if max(plan.turns[client], plan.turns[server]) < _TURNS_IF_SOUND:
            plan.join([client], [server])


class _Inquiry:
    """The runs that would explain the bad links of one series."""

    def __init__(self, plan: _Plan, links: Links, criteria: Criteria) -> None:
        self.plan, self.links, self.criteria = plan, links, criteria
        self.sides = [plan.rested_first(side) for side in links.sides]
        self.suspects = [node for node in links.of_node if node not in links.side_of]
        self.racks: defaultdict[str | None, list[str]] = defaultdict(list)
        for node in plan.rested_first(links.side_of):
            if node in links.racks:
                self.racks[links.racks[node]].append(node)
        side_of = links.side_of.get
        self.within_a_side = [link for link in links.unexplained if side_of(link[0], -1) == side_of(link[1])]

    def add_runs(self) -> None:
        self._join_sides()
        for suspect in self.suspects:
            self._try_with_cleared(suspect)
        self._try_lagging()
        self._try_suspects_together()
        self._try_directions()
        self._try_racks()
        self._repeat()

    def _join_sides(self) -> None:
        """Once good links join all the cleared nodes, there is no slow path that parts them."""
        tried = Counter(frozenset(map(self.links.side_of.get, link)) for link in self.links.runs)
        for one, other in _neighbours(range(len(self.sides)), _SIDES_TO_TRY):
            if tried[frozenset((one, other))] < _TRIES:
                self.plan.join(self.sides[one], self.sides[other])

    def _try_with_cleared(self, suspect: str) -> None:
        """With one of its own rack, with one of each side, and with enough in all."""
        links = self.links
        tried = links.of_node[suspect]
        if len(tried) >= _TRIES and links.bad.isdisjoint(tried):
            return  # the test cannot run there
        met = {node for link in tried for node in link if node in links.side_of}
        met_sides = {links.side_of[node] for node in met}
        mates = self.racks[links.racks.get(suspect)]
        wanted = [mates] if met.isdisjoint(mates) else []
        wanted += [side for index, side in enumerate(self.sides[:_SIDES_TO_TRY]) if index not in met_sides]
        if len(met) < _PARTNERS or self._bad_links_are_common():
            wanted += self.sides[:_SIDES_TO_TRY]
        self.plan.join([suspect], *wanted)

    def _try_lagging(self) -> None:
        """A slow node can look nearly sound while it meets only the partners nearest to it."""
        if (lagging := self.links.lagging) and len(self.links.of_node[lagging]) < _PARTNERS:
            self.plan.join([lagging], self.sides[0])

    def _bad_links_are_common(self) -> bool:
        """Then a sound node can well have a few in a row."""
        return len(self.within_a_side) >= max(2, len(self.links.good) / 20)

    def _try_suspects_together(self) -> None:
        """They may be fine with each other, behind one slow uplink."""
        suspects = [node for node in self.suspects if not self.links.bad.isdisjoint(self.links.of_node[node])]
        for one, other in _neighbours(suspects, 2):
            self.plan.join([one], [other])

    def _try_directions(self) -> None:
        """An end of a bad link may have been good only the other way round. Turning a good link round tells."""
        links = self.links
        ends = [(node, role) for link in self.within_a_side for role, node in enumerate(link)]
        ends += [(node, bad[0].index(node)) for node, bad in links.blamed.items() if node in links.side_of]
        for node, role in dict.fromkeys(ends):
            if links.good.isdisjoint(tried := links.in_role(node, role)) and len(tried) < _TRIES:
                partners: Iterable[str] = [link[role] for link in links.in_role(node, 1 - role) if link in links.good]
                if any(link[::-1] in links.good for link in tried):
                    partners = itertools.chain(self.racks[links.racks.get(node)], self.sides[links.side_of[node]])
                self.plan.add_one_of((each, node) if role else (node, each) for each in partners if each != node)

    def _try_racks(self) -> None:
        """A bad link may be one of many between two racks."""
        rack_of = self.links.racks.get
        tried = Counter(tuple(map(rack_of, link)) for link in self.links.runs)
        fine = {tuple(map(rack_of, link)) for link in self.links.good}
        for one, other in dict.fromkeys(tuple(map(rack_of, link)) for link in self.within_a_side):
            if one != other and (one, other) not in fine and tried[one, other] < _TRIES:
                self.plan.join(self.racks[one], self.racks[other])

    def _repeat(self) -> None:
        """The bad links that nothing else bears out: those within a side, and all where partners are few."""
        links = self.links
        lonely = sorted(links.bad) if len(links.of_node) <= _TRIES else []
        for link in self.within_a_side + lonely:
            if not any(each.conclusive for each in links.runs[link]):
                self.plan.add(link, self.criteria.attempts(after_failure=bool(failures(links.runs[link]))))


def _neighbours(items: Sequence[Item], reach: int) -> Iterable[tuple[Item, Item]]:
    """Each pair that is at most `reach` apart in a ring, once, and the nearest first."""
    for step in range(1, min(reach, len(items) // 2) + 1):
        for index in range(step if 2 * step == len(items) else len(items)):
            yield items[index], items[(index + step) % len(items)]
