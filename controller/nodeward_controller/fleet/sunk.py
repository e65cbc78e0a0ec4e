"""Finding out whether a cluster runs SUNK and in which mode, and following its SunkCluster."""

import asyncio
import contextlib
from dataclasses import replace
from typing import NoReturn

from nodeward_common.config import ConfigError
from nodeward_controller.fleet.cluster import Cluster
from nodeward_controller.fleet.draft import Draft
from nodeward_controller.fleet.editor import Editor
from nodeward_controller.model.clusters.sunk import SunkCluster, SunkMode, self_service_obstacles
from nodeward_controller.model.history.events import EventKind
from nodeward_controller.model.intent import CONTROLLER
from nodeward_controller.model.nodes.node import Node
from nodeward_controller.queues import wait
from nodeward_controller.schedulers.kubernetes.sunk import SunkResource
from nodeward_controller.store.database import StoreError

_NODESET_LABEL = "sunk.coreweave.com/nodeset"
_LOOK_EVERY = 2.0


class SunkWatch:
    def __init__(self, resource: SunkResource, cluster: Cluster, editor: Editor) -> None:
        self._resource = resource
        config = resource.config
        self._cluster = cluster
        self._editor = editor
        self._configured = None if config.mode == "detect" else SunkMode(config.mode)
        self._found: list[SunkCluster] | None = None
        """None after a failed read, which says nothing about the mode."""
        self._problem = "not read yet"
        self._changed = asyncio.Event()
        if self._configured and cluster.intent.sunk_mode not in (None, self._configured):
            raise ConfigError(
                f"clusters.{cluster.name}.sunk.mode: the cluster is in {cluster.intent.sunk_mode} mode, and cannot "
                f"move to {self._configured}; a cluster that was built anew needs a new name"
            )
        self._in_nodesets: set[str] = set()

    async def restore(self) -> None:
        if not (self._configured or self._cluster.intent.sunk_mode):
            async for node in self._cluster.each_node():
                self._look_at(node)
            self._cluster.listeners.append(self._look_at)
        self._show()

    async def run(self) -> NoReturn:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._resource.observe(self._saw, self._failed))
            while True:
                self._changed.clear()
                if self._cluster.intent.sunk_mode is None and (self._configured or self._detected()):
                    with contextlib.suppress(StoreError):
                        await self._editor.edit(self._settle_mode)
                self._show()
                await wait(self._changed, _LOOK_EVERY)

    def _saw(self, found: list[SunkCluster]) -> None:
        self._found = found
        self._show()
        self._changed.set()

    def _failed(self, problem: str) -> None:
        self._found, self._problem = None, problem
        self._changed.set()

    def _detected(self) -> SunkMode | None:
        if self._found:
            return SunkMode.SELF_SERVICE
        return SunkMode.STANDARD if self._found is not None and self._in_nodesets else None

    def _look_at(self, node: Node) -> None:
        if not node.retired and any(_NODESET_LABEL in listing.labels for listing in node.listings.values()):
            self._in_nodesets.add(node.name)
        else:
            self._in_nodesets.discard(node.name)

    def _settle_mode(self, draft: Draft) -> None:
        if mode := self._configured or self._detected():
            draft.cluster_intent = replace(draft.cluster_intent, sunk_mode=mode)
            how = "configured" if self._configured else "detected"
            draft.record(EventKind.SUNK_MODE(mode=mode, how=how), CONTROLLER)

    def _show(self) -> None:
        mode = self._cluster.intent.sunk_mode or self._configured
        if mode == SunkMode.SELF_SERVICE and self._found:
            self._cluster.sunk = self._found[0]
        self._cluster.set_trouble("sunk", self._trouble(mode))

    def _trouble(self, mode: str | None) -> str | None:
        if mode == SunkMode.STANDARD and self._found:
            return "a SunkCluster has appeared, but a cluster cannot move from SUNK's standard mode to self-service"
        if mode != SunkMode.SELF_SERVICE:
            return None
        match self._found:
            case None:
                return f"cannot read the SunkCluster: {self._problem}"
            case []:
                return "there is no SunkCluster, and a cluster cannot move from SUNK's self-service mode to standard"
            case [only]:
                return self._obstacles(only)
        return "there are several SunkClusters; choose one with `sunk.namespace`"

    def _obstacles(self, found: SunkCluster) -> str | None:
        try:
            return "; ".join(
                self_service_obstacles(found.version, outside_coreweave=self._resource.config.outside_coreweave)
            )
        except ValueError:  # a version such as `latest` proves nothing either way
            return None
