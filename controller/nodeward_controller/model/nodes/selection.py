"""Choosing nodes by name, pool, rack and label. A mistake selects nothing, and says so."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from nodeward_common import hostlist
from nodeward_common.selectors import Selector
from nodeward_common.text import did_you_mean, one_line, some
from nodeward_controller.model.errors import Invalid, NotFound, Refused, UnknownName
from nodeward_controller.model.nodes.node import DEFAULT_POOL, Node
from nodeward_controller.model.reasons import Code

_MOST_SHOWN = 5


class Unknown(Code):
    LABELS_UNREAD = "labels are not known until {schedulers:list} has been read; try again, or name the nodes"
    POOLS_UNREAD = "pools are not known until {schedulers:list} has been read; try again, or name the nodes"
    RACKS_UNREAD = "racks are not known until {schedulers:list} has been read; try again, or name the nodes"


@dataclass(frozen=True, slots=True)
class Sources:
    """The schedulers that nodes' pools and labels come from."""

    labelled: Sequence[str]
    unread: Sequence[str]


def unknown(kind: str, names: Sequence[str], known: Collection[str]) -> NotFound:
    shown = [repr(one_line(name, 100)) for name in names[:_MOST_SHOWN]]
    listed = some([*shown, *names[_MOST_SHOWN:]], _MOST_SHOWN)
    return UnknownName(kind, f"there is no {kind} {listed}", did_you_mean(names[0], known))


def select(nodes: Iterable[Node], pool: str | None, labels: str | None, sources: Sources) -> list[Node]:
    """The nodes that match all that is given."""
    chosen = list(nodes)
    if pool is not None:
        chosen = [node for node in chosen if node.verdict.pool == pool]
        if pool == DEFAULT_POOL and sources.unread and not all(node.joined for node in chosen):
            raise Refused(Unknown.POOLS_UNREAD(schedulers=sources.unread))
    if labels is not None:
        selector = Selector.parse(labels)
        if unread := [name for name in sources.labelled if name in sources.unread]:
            raise Refused(Unknown.LABELS_UNREAD(schedulers=unread))
        # Labels that nobody knows are not absent, so `tier!=prod` matches no node that Kubernetes does not list.
        chosen = [
            node
            for node in chosen
            if any(selector.matches(node.listings[name].labels) for name in sources.labelled if name in node.listings)
        ]
    return chosen


def names_in(hostlists: Sequence[str], limit: int = hostlist.MOST_NAMES) -> list[str]:
    if not all(map(str.strip, hostlists)):
        raise Invalid("a node's name is empty")
    try:
        return hostlist.expand(",".join(hostlists), limit)
    except ValueError as error:
        raise Invalid(str(error)) from None
