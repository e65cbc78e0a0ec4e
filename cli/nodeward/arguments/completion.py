"""The names that the shell offers. A controller that is slow or away gives none, and no error."""

import contextlib
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

import typer

from nodeward.errors import NodewardError

if TYPE_CHECKING:
    from nodeward.api.client import Client
    from nodeward_common.api.resources import FleetMap

_PATIENCE = 2.0


def register_shells() -> None:
    """Typer does this only along with its own options for completion, which guess the shell."""
    typer.completion.completion_init()  # type: ignore[attr-defined]


def nodes(context: typer.Context, incomplete: str) -> list[str]:
    done, comma, _ = incomplete.rpartition(",")
    return [done + comma + name for name in _ask(context, lambda client: (row[0] for row in _map(client).nodes))]


def pools(context: typer.Context) -> list[str]:
    return _ask(context, lambda client: (pool.name for pool in client.pools()))


def racks(context: typer.Context) -> list[str]:
    return _ask(context, lambda client: sorted({rack for *_, rack, _ in _map(client).nodes if rack}))


def clusters(context: typer.Context) -> list[str]:
    return _ask(context, lambda client: (cluster.name for cluster in client.clusters()))


def operations(context: typer.Context) -> list[str]:
    return _ask(context, lambda client: (operation.id for operation in client.operations(finished=False)))


def contexts() -> list[str]:
    from nodeward.api import contexts

    return contexts.names()


def _map(client: "Client") -> "FleetMap":
    from nodeward_common.api.resources import FleetMap

    return client.get(FleetMap, client.within("map"))


def _ask(context: typer.Context, names: Callable[["Client"], Iterable[str]]) -> list[str]:
    from nodeward.api.client import Client
    from nodeward_common.config import NAME_PATTERN

    with contextlib.suppress(NodewardError):
        client = Client(cluster=context.params.get("cluster"), timeout=_PATIENCE)
        return [name for name in names(client) if NAME_PATTERN.fullmatch(name)]  # the shell would act on any other
    return []
