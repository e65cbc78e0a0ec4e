"""Retired nodes expire with the history, unless something still rests on them."""

import asyncio
import contextlib
from collections.abc import Mapping, Sequence
from functools import partial
from typing import NoReturn

from nodeward_controller.fleet.cluster import Cluster
from nodeward_controller.fleet.draft import Draft
from nodeward_controller.manager.cluster_manager import ClusterManager
from nodeward_controller.store.database import StoreError
from nodeward_controller.store.store import EXPIRE_EVERY, Store

_LOOK_EVERY = 1.0


async def keep_expiring_nodes(managers: Mapping[str, ClusterManager], store: Store, keep: float) -> NoReturn:
    """In each cluster as soon as this controller leads it, and then regularly."""
    due: dict[str, float] = {}
    while True:
        due = {name: due.get(name, 0.0) for name in managers}
        for name, manager in list(managers.items()):
            if (now := manager.cluster.clock.now()) >= due[name]:
                due[name] = now + EXPIRE_EVERY
                with contextlib.suppress(StoreError):
                    await expire_nodes(manager, store, keep)
        await asyncio.sleep(_LOOK_EVERY)


async def expire_nodes(manager: ClusterManager, store: Store, keep: float) -> None:
    cluster = manager.cluster
    async for names in store.retired_nodes(cluster.name, before=cluster.clock.wall().timestamp() - keep):
        await manager.editor.edit(partial(_expire, names))


def _expire(names: Sequence[str], draft: Draft) -> None:
    cluster = draft.cluster
    expired = [name for name in names if _may_expire(cluster, name)]
    draft.changes.expired_nodes |= {(cluster.name, name) for name in expired}

    def forget() -> None:
        for name in expired:
            if _may_expire(cluster, name):  # it may have returned meanwhile
                cluster.forget(name)

    draft.afterwards.append(forget)


def _may_expire(cluster: Cluster, name: str) -> bool:
    node = cluster.record_of(name)
    return node.retired and not (node.intent.holds or node.listings or name in cluster.intent.orphans)
