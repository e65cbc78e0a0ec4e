"""Naming the paths that explain bad links between nodes that are fine with others."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import TypeVar

from nodeward_common import hostlist
from nodeward_common.active_tests.links import Link, Links
from nodeward_common.active_tests.results import SlowPath
from nodeward_common.text import count

Group = TypeVar("Group", bound=Hashable)
_Ends = tuple[set[str], set[str]]


def find(links: Links) -> list[SlowPath]:
    """Whole groups are named where the links bear that out, and otherwise only the nodes that were measured."""
    left: list[Link] = [link for link in links.unexplained if len(link) == 2 and links.side_of.keys() >= set(link)]
    paths = []
    for explain in (_between_sides, _between_racks, _between_nodes):
        for one, other in explain(links, left):
            if crossing := [link for link in left if not one.isdisjoint(link) and not other.isdisjoint(link)]:
                paths.append(_path(links, (one, other), crossing))
                explained = set(crossing)
                left = [link for link in left if link not in explained]
    return paths


def distinct(paths: Iterable[SlowPath]) -> list[SlowPath]:
    """The widest first, and none that lies within another."""
    kept: list[tuple[set[str], set[str], SlowPath]] = []
    for path in sorted(paths, key=lambda path: -len(path.between[0]) * len(path.between[1])):
        one, other = map(set, path.between)
        if not any((one <= a and other <= b) or (one <= b and other <= a) for a, b, _ in kept):
            kept.append((one, other, path))
    return [path for _, _, path in kept]


def _between_sides(links: Links, bad: list[Link]) -> Iterator[_Ends]:
    """No good link joins two sides, so the bad ones speak for the whole of each."""
    ordered = [tuple(sorted(link, key=links.side_of.__getitem__)) for link in bad]
    for one, other in _cover(_borne_out(ordered, links.side_of)):
        yield _members(one, links.side_of), _members(other, links.side_of)


def _between_racks(links: Links, bad: list[Link]) -> Iterator[_Ends]:
    racks = {node: rack for node, rack in links.racks.items() if node in links.side_of}
    fine = {tuple(map(racks.get, link)) for link in links.good}
    for one, other in _cover([ends for ends in _borne_out(bad, racks) if ends not in fine]):
        yield _members(one, racks), _members(other, racks)


def _between_nodes(_: Links, bad: list[Link]) -> Iterator[_Ends]:
    return _cover([(first, second) for first, second in bad])


def _members(groups: set[Group], group_of: Mapping[str, Group]) -> set[str]:
    return {node for node, group in group_of.items() if group in groups}


def _borne_out(bad: Iterable[Link], group_of: Mapping[str, Group]) -> list[tuple[Group, Group]]:
    """The pairs of groups whose bad links have two nodes or more at each end, so that no one node explains them."""
    ends: defaultdict[tuple[Group, Group], _Ends] = defaultdict(lambda: (set(), set()))
    for first, second in bad:
        if first in group_of and second in group_of and group_of[first] != group_of[second]:
            ends[group_of[first], group_of[second]][0].add(first)
            ends[group_of[first], group_of[second]][1].add(second)
    return [groups for groups, (one, other) in ends.items() if len(one) > 1 and len(other) > 1]


def _cover(pairs: Iterable[tuple[Group, Group]]) -> Iterator[tuple[set[Group], set[Group]]]:
    """Few pairs of sets that hold just these pairs: the most partners that any has, and all who share them."""
    partners: defaultdict[Group, set[Group]] = defaultdict(set)
    for first, second in pairs:
        partners[first].add(second)
        partners[second].add(first)
    while partners and (other := set(max(partners.values(), key=len))):
        one = set.intersection(*(partners[each] for each in other))
        yield one, other
        for each in one:
            partners[each] -= other
        for each in other:
            partners[each] -= one


def _path(links: Links, ends: _Ends, crossing: list[Link]) -> SlowPath:
    one, other = sorted(
        (tuple(sorted(end - links.blamed.keys(), key=hostlist.natural_order)) for end in ends),
        key=lambda names: hostlist.natural_order(names[0]),
    )
    message = f"{count(len(crossing), 'pair')} of nodes that are fine with others: {links.describe(crossing)}"
    return SlowPath(between=(one, other), message=message)
