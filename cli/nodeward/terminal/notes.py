"""Showing the notes that people have left."""

import itertools
from collections.abc import Iterable, Iterator, Sequence

from nodeward.terminal import output
from nodeward_common import hostlist
from nodeward_common.api.notes import Note


def together(notes: Iterable[Note]) -> Iterator[tuple[Note, str]]:
    """A note that was left on many nodes at once comes once, with their hostlist."""
    for _, run in itertools.groupby(notes, lambda each: (each.actor, each.incident, each.text)):
        alike = list(run)
        yield alike[0], hostlist.compress(each.node for each in alike)


def show(newest_first: Sequence[Note]) -> None:
    """As a section of what is shown about one node or incident."""
    if newest_first:
        output.heading("Notes")
        rows = ((output.when(each.time), each.actor, output.quote(each.text)) for each in reversed(newest_first))
        output.table((), rows, indent=2)
