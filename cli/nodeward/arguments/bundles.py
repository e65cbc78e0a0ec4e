"""Options that many commands take together. Each bundle is declared once, as a dataclass."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from nodeward.arguments.options import (
    ClusterName,
    DeleteEmptyDirData,
    DryRun,
    EvictJobs,
    Force,
    IfDigest,
    Json,
    Labels,
    Nodes,
    NoWait,
    PoolName,
    RackName,
    Requeue,
    Timeout,
    Yes,
)


@dataclass(frozen=True, slots=True)
class Target:
    """Which nodes a command is about."""

    nodes: Nodes = None
    pool: PoolName = None
    rack: RackName = None
    labels: Labels = None
    cluster: ClusterName = None


@dataclass(frozen=True, slots=True)
class Manner:
    """How a command goes about its change."""

    dry_run: DryRun = False
    if_digest: IfDigest = None
    yes: Yes = False
    timeout: Timeout = None
    no_wait: NoWait = False
    as_json: Json = False


@dataclass(frozen=True, slots=True)
class Evictions:
    """What planned work may do that it otherwise does not."""

    force: Force = False
    delete_emptydir_data: DeleteEmptyDirData = False
    evict_jobs: EvictJobs = False
    requeue: Requeue = False


def bundled(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer the fields of each bundle in place of the parameter that takes it."""
    declared = inspect.signature(command).parameters.values()
    bundles = {each.name: each.annotation for each in declared if each.annotation in (Target, Manner, Evictions)}

    @functools.wraps(command)
    def gather(**given: Any) -> None:
        for name, bundle in bundles.items():
            given[name] = bundle(**{field.name: given.pop(field.name) for field in dataclasses.fields(bundle)})
        command(**given)

    shown = [
        part.replace(kind=inspect.Parameter.KEYWORD_ONLY)
        for each in declared
        for part in (inspect.signature(each.annotation).parameters.values() if each.name in bundles else [each])
    ]
    gather.__signature__ = inspect.Signature(shown)  # type: ignore[attr-defined]
    gather.__annotations__ = {each.name: each.annotation for each in shown}
    return gather
