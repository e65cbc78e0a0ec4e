"""Choosing nodes by name, pool and label. A mistake selects nothing, and says so."""

from collections.abc import Collection, Mapping, Sequence

from nodeward_common import hostlist
from nodeward_common.selectors import Selector
from nodeward_common.text import did_you_mean, one_line, some
from nodeward_controller.model.errors import Invalid, NotFound
from nodeward_controller.model.nodes.node import Node

_MOST_TO_SUGGEST_FROM = 20_000


def unknown(kind: str, names: Sequence[str], known: Collection[str]) -> NotFound:
    shown = [one_line(name, 100) for name in names]
    hint = did_you_mean(shown[0], known) if len(known) <= _MOST_TO_SUGGEST_FROM else ""
    return NotFound(f"there is no {kind} {some(map(repr, shown))}{hint}")


def select(
    nodes: Mapping[str, Node], pools: Collection[str], names: Sequence[str] | None, pool: str | None, labels: str | None
) -> list[Node]:
    """The nodes that match all that is given. Each name may be a hostlist."""
    chosen = list(nodes.values()) if names is None else _named(nodes, names)
    if pool is not None:
        if pool not in pools:
            raise unknown("pool", [pool], pools)
        chosen = [node for node in chosen if node.verdict.pool == pool]
    if labels is not None:
        selector = Selector.parse(labels)
        chosen = [node for node in chosen if selector.matches(_labels(node))]
    return chosen


def _named(nodes: Mapping[str, Node], hostlists: Sequence[str]) -> list[Node]:
    if not all(text.strip() for text in hostlists):
        raise Invalid("a node's name is empty")
    try:
        names = hostlist.expand(",".join(hostlists))
    except ValueError as error:
        raise Invalid(str(error)) from None
    if missing := [name for name in names if name not in nodes]:
        raise unknown("node", missing, nodes)
    return [nodes[name] for name in names]


def _labels(node: Node) -> dict[str, str]:
    return {key: value for listing in node.listings.values() for key, value in listing.labels.items()}
