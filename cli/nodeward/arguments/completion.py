"""The names that the shell offers. A controller that is slow or away gives none, and no error."""

import contextlib
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

import typer

from nodeward.errors import NodewardError

if TYPE_CHECKING:
    from nodeward.api.client import Client

_PATIENCE = 2.0


def register_shells() -> None:
    """Typer does this only along with its own options for completion, which guess the shell."""
    typer.completion.completion_init()  # type: ignore[attr-defined]


def nodes(context: typer.Context, incomplete: str) -> list[str]:
    done, comma, _ = incomplete.rpartition(",")
    return [done + comma + name for name in _ask(context, _node_names)]


def pools(context: typer.Context) -> list[str]:
    return _ask(context, lambda client: (pool.name for pool in client.pools()))


def clusters(context: typer.Context) -> list[str]:
    return _ask(context, lambda client: (cluster.name for cluster in client.clusters()))


def operations(context: typer.Context) -> list[str]:
    return _ask(context, lambda client: (operation.id for operation in client.operations(finished=False)))


def contexts() -> list[str]:
    from nodeward.api import contexts

    return contexts.names()


def _node_names(client: "Client") -> list[str]:
    from nodeward_common.api.resources import FleetMap

    return [name for name, *_ in client.get(FleetMap, client.within("map")).nodes]


def _ask(context: typer.Context, names: Callable[["Client"], Iterable[str]]) -> list[str]:
    from nodeward.api.client import Client
    from nodeward_common.config import NAME_PATTERN

    with contextlib.suppress(NodewardError):
        client = Client(cluster=context.params.get("cluster"), timeout=_PATIENCE)
        return [name for name in names(client) if NAME_PATTERN.fullmatch(name)]  # the shell would act on any other
    return []
