"""All that looks after one cluster, put together, and the front through which requests reach it."""

import asyncio
from collections.abc import Callable
from functools import partial

from nodeward_common.orders import NodeOrder
from nodeward_common.resources import Preview
from nodeward_controller.fleet.cluster import Cluster
from nodeward_controller.fleet.editing import Draft, Editor
from nodeward_controller.fleet.gate import Gate
from nodeward_controller.fleet.publisher import Publisher
from nodeward_controller.fleet.reconciler import Reconciler
from nodeward_controller.model.operations import Operation
from nodeward_controller.operations import clearing, drain, holding, previews
from nodeward_controller.operations.automation import Automation
from nodeward_controller.operations.engine import Engine, Step
from nodeward_controller.schedulers.base import Noticeboard
from nodeward_controller.store.store import Store


class Steward:
    def __init__(self, cluster: Cluster, store: Store, send: clearing.Send, *, publish: bool | None = None) -> None:
        self.cluster = cluster
        self.editor = editor = Editor(cluster, store)
        gate = Gate(cluster, store)
        reconciler = Reconciler(cluster, editor, gate)
        kinds: dict[str, dict[str, Step]] = {
            "cordon": {"confirm": partial(holding.confirm_cordon, reconciler)},
            "adopt": {"confirm": partial(holding.confirm_cordon, reconciler)},
            "uncordon": {
                "name-outside-cordons": partial(holding.name_outside_cordons, editor),
                "confirm": partial(holding.confirm_release, reconciler),
            },
            "drain": {
                "close": partial(holding.close, reconciler),
                "survey": drain.survey,
                "empty": partial(drain.empty, reconciler, gate),
            },
            "clear": {"clear": partial(clearing.clear, gate, send)},
        }
        self.engine = Engine(cluster, editor, kinds)
        self.automation = Automation(cluster, editor)
        boards = (scheduler for scheduler in cluster.schedulers if isinstance(scheduler, Noticeboard))
        publishers = [Publisher(board, cluster, gate, reconciler, verdicts=publish) for board in boards]
        self._loops = [cluster.run, editor.run, reconciler.run, self.engine.run, self.automation.run]
        self._loops += [publisher.run for publisher in publishers]
        self._loops += [partial(scheduler.observe, cluster) for scheduler in cluster.schedulers]

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for loop in self._loops:
                tasks.create_task(loop())

    async def submit(self, command: Callable[[Draft], Operation], order: NodeOrder) -> Operation | Preview:
        """A dry run is the same command on a draft that is thrown away, so it cannot differ from the real one."""
        if not order.dry_run:
            return await self.editor.edit(command)
        draft = Draft(self.cluster)
        operation = command(draft)
        nodes = [self.cluster.nodes[name] for name in operation.nodes]
        return await previews.preview(self.cluster, operation.kind, draft, nodes, order)
