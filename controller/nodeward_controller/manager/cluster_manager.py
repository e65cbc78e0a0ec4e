"""All that looks after one cluster, put together, and the front through which requests reach it."""

import asyncio
from collections.abc import Callable, Collection, Coroutine
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from nodeward_common.api.orders import Change, DrainOptions, Repair, Roll
from nodeward_common.api.resources import Preview
from nodeward_controller.fleet.cluster import Cluster
from nodeward_controller.fleet.editor import Draft, Editor, Ticket
from nodeward_controller.fleet.gate import Gate
from nodeward_controller.fleet.occupancy import workloads_on
from nodeward_controller.fleet.provider import ProviderClient, ProviderSpec
from nodeward_controller.fleet.publisher import Publisher
from nodeward_controller.fleet.reconciler import Reconciler
from nodeward_controller.fleet.sunk import SunkWatch
from nodeward_controller.fleet.usage import Metering
from nodeward_controller.model.history.usage import Meter
from nodeward_controller.model.nodes.problems import Racks
from nodeward_controller.model.operations import Kind, Operation
from nodeward_controller.operations import asking, drain, holding, previews
from nodeward_controller.operations.automation import Automation
from nodeward_controller.operations.engine import Engine, Recipe, Steps
from nodeward_controller.operations.lifecycle import recipes, sunk_scaling, upkeep
from nodeward_controller.operations.lifecycle.commands import Reshaper
from nodeward_controller.operations.lifecycle.tools import Tools
from nodeward_controller.operations.maintenance import repair, roll, servicing
from nodeward_controller.operations.maintenance.attending import RollWorkers
from nodeward_controller.operations.maintenance.commands import foresee
from nodeward_controller.operations.maintenance.workshop import Workshop
from nodeward_controller.schedulers.base import EventRecorder, SchedulerError
from nodeward_controller.schedulers.kubernetes.config import SunkConfig
from nodeward_controller.schedulers.kubernetes.sunk import SunkResource
from nodeward_controller.store.store import Store


@dataclass(frozen=True, slots=True)
class ClusterOptions:
    """What only some clusters have."""

    publish_verdicts: bool | None = None
    supplier: ProviderSpec | None = None
    sunk: tuple[SunkResource, SunkConfig] | None = None
    meter: Meter | None = None
    racks: Racks = field(default_factory=Racks)


class ClusterManager:
    def __init__(self, cluster: Cluster, store: Store, send: asking.Send, extras: ClusterOptions | None = None) -> None:
        extras = extras or ClusterOptions()
        self.cluster = cluster
        self.supplier = extras.supplier
        self.editor = editor = Editor(cluster, store)
        self.automation = Automation(cluster, editor)
        self.metering = Metering(cluster, store, extras.meter, extras.racks)
        editor.operation_listeners.append(self.metering.time)
        self._sunk = SunkWatch(*extras.sunk, cluster, editor) if extras.sunk else None
        gate = Gate(cluster, store)
        reconciler = Reconciler(cluster, editor, gate)
        shop = Workshop(editor, gate, reconciler, asking.Agents(gate, send), self.supplier)
        self.attendants = RollWorkers(cluster.clock)
        known = _node_recipes(shop, self.attendants)
        self._loops: list[Callable[[], Coroutine[Any, Any, object]]] = [
            *(each.run for each in (cluster, editor, reconciler, self.automation, self.metering)),
            upkeep.Successions(cluster, editor).run,
        ]
        for scheduler in cluster.schedulers:
            self._loops.append(partial(scheduler.observe, cluster))
            if isinstance(scheduler, EventRecorder):
                self._loops.append(
                    Publisher(scheduler, cluster, gate, reconciler, verdicts=extras.publish_verdicts).run
                )
        if self.supplier:
            supply = ProviderClient(self.supplier, cluster, editor, gate)
            known |= recipes.recipes(Tools(cluster, editor, gate, reconciler, supply))
            self._loops += [supply.run, partial(upkeep.replace_vanished, cluster, editor, supply)]
        if self._sunk:
            known[Kind.SUNK_SCALE] = Recipe({"patch": partial(sunk_scaling.scale, self._sunk, gate)})
            self._loops.append(self._sunk.run)
        self.engine = Engine(cluster, editor, known)
        reconciler.listeners.append(self.engine.wake_runs)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for loop in (*self._loops, self.engine.run):
                tasks.create_task(loop())

    async def submit(
        self, command: Callable[[Draft], Operation], order: Change, ticket: Ticket | None = None
    ) -> Operation | Preview:
        """A dry run is the same command on a draft that is thrown away, so it cannot differ from the real one."""

        def with_ticket(draft: Draft) -> Operation:
            draft.ticket = ticket
            return command(draft)

        if not order.dry_run:
            return await self.editor.edit(with_ticket)
        draft = Draft(self.cluster)
        effect = (
            partial(foresee, draft, order=order, supplier=self.supplier) if isinstance(order, Repair | Roll) else None
        )
        return await previews.preview(draft, command(draft), order, effect)

    async def reshape(
        self,
        command: Callable[[Reshaper], Operation],
        order: Change,
        actor: str,
        ticket: Ticket | None = None,
        *,
        shrinking: Collection[str] = (),
    ) -> Operation | Preview:
        """`shrinking` names the pools that will have to choose which nodes go."""
        busy = await self._busy_nodes(shrinking)
        return await self.submit(
            lambda draft: command(Reshaper(draft, actor, self.supplier, self._sunk, busy)), order, ticket
        )

    async def _busy_nodes(self, pools: Collection[str]) -> set[str]:
        nodes = [node for node in self.cluster.nodes.values() if node.intent.owned and node.verdict.pool in pools]
        try:
            found = await workloads_on(self.cluster, nodes, DrainOptions())
        except SchedulerError:  # unknown is not idle
            return {node.name for node in nodes}
        return {node.name for node, each in zip(nodes, found, strict=True) if any(work.is_work for work in each)}


def _node_recipes(shop: Workshop, attendants: RollWorkers) -> dict[Kind, Recipe]:
    editor, gate, reconciler = shop.editor, shop.gate, shop.reconciler
    cordon = Recipe({"confirm": partial(holding.confirm_cordon, reconciler)})
    uncordon: Steps = {
        "name-outside-cordons": partial(holding.name_outside_cordons, editor),
        "confirm": partial(holding.confirm_release, reconciler),
    }
    return {
        Kind.CORDON: cordon,
        Kind.ADOPT: cordon,
        Kind.UNCORDON: Recipe(uncordon),
        Kind.DRAIN: Recipe(
            {
                "close": partial(holding.close, reconciler),
                "survey": drain.survey,
                "empty": partial(drain.empty, reconciler, gate),
            }
        ),
        Kind.CLEAR: Recipe({"clear": shop.agents.clear}),
        Kind.REPAIR: repair.recipe(shop),
        Kind.ROLL: roll.recipe(shop, attendants),
        Kind.MAINTAIN: servicing.recipe(shop, attendants),
    }
