"""All that looks after one cluster, put together, and the front through which commands reach it."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from dataclasses import dataclass
from functools import partial
from typing import Any

from nodeward_common.api import orders
from nodeward_common.api.resources import Preview
from nodeward_controller.bulk import free
from nodeward_controller.fleet.cluster import Cluster
from nodeward_controller.fleet.draft import Draft
from nodeward_controller.fleet.editor import Editor
from nodeward_controller.fleet.gate import Gate
from nodeward_controller.fleet.incidents.job_watch import JobWatch
from nodeward_controller.fleet.incidents.recorder import IncidentRecorder
from nodeward_controller.fleet.plans import PlanIndex
from nodeward_controller.fleet.provider import ProviderClient
from nodeward_controller.fleet.publisher import Publisher
from nodeward_controller.fleet.reconciler import Reconciler
from nodeward_controller.fleet.reservations import Reservations
from nodeward_controller.fleet.roll_workers import RollWorkers
from nodeward_controller.fleet.source_watch import SourceWatch
from nodeward_controller.fleet.sunk import SunkWatch
from nodeward_controller.fleet.usage import Metering
from nodeward_controller.model.history.usage import Meter
from nodeward_controller.model.operations import KeyedRequest, Operation
from nodeward_controller.operations import previews
from nodeward_controller.operations.arrivals import ArrivalWatch
from nodeward_controller.operations.automation import Automation
from nodeward_controller.operations.context import Send, Services
from nodeward_controller.operations.due_tests import DueTests
from nodeward_controller.operations.engine import Engine
from nodeward_controller.operations.gpu_watch import GpuWatch
from nodeward_controller.operations.host_names import HostNameWatch
from nodeward_controller.operations.name_reuse import NameReuseWatch
from nodeward_controller.operations.platform_maintenance import PlatformMaintenanceWatch
from nodeward_controller.operations.registry import WORKFLOWS
from nodeward_controller.operations.vanished import replace_vanished
from nodeward_controller.queues import result_of
from nodeward_controller.schedulers.base import EventRecorder
from nodeward_controller.store.store import Store

Command = Callable[[Draft], Awaitable[Operation]]


@dataclass(frozen=True, slots=True)
class ClusterOptions:
    publish_verdicts: bool | None = None
    meter: Meter | None = None


@dataclass(frozen=True, slots=True)
class IdempotencyKey:
    id: str
    fingerprint: str
    """Of what was asked with it."""


class ClusterManager:
    def __init__(self, cluster: Cluster, store: Store, send: Send, options: ClusterOptions | None = None) -> None:
        options = options or ClusterOptions()
        self.cluster = cluster
        self.editor = editor = Editor(cluster, store)
        self.metering = Metering(cluster, store, options.meter)
        self.roll_workers = RollWorkers(cluster.clock)
        self._workflows = {workflow.kind: workflow for workflow in WORKFLOWS}
        cluster.own_holds |= {workflow.own_hold for workflow in WORKFLOWS if workflow.own_hold}
        editor.operation_listeners.append(self.metering.time)
        automation, gate = Automation(cluster, editor), Gate(cluster, store)
        reconciler = Reconciler(cluster, editor, gate)
        self.plans = PlanIndex(cluster, editor)
        self.reservations = Reservations(cluster, editor, gate, self.plans)
        provider = ProviderClient(cluster.provider, cluster, editor, gate) if cluster.provider else None
        watches = (NameReuseWatch(cluster, editor), HostNameWatch(cluster, editor))
        self._loops: list[Callable[[], Coroutine[Any, Any, object]]] = [
            each.run for each in (cluster, editor, reconciler, automation, self.metering, *watches)
        ]
        self._loops.append(cluster.recall_returned_nodes)
        self._loops += [self.reservations.run, PlatformMaintenanceWatch(cluster, editor).run]
        self.source_watches = [SourceWatch(source, cluster) for source in cluster.sources]
        self._loops += [watch.run for watch in self.source_watches]
        incidents, gpus = IncidentRecorder(cluster, editor), GpuWatch(cluster, editor, store)
        self._loops += [incidents.run, gpus.run]
        self._restorers = [self.metering.restore, self.plans.restore, gpus.restore, incidents.restore]
        self._restorers += [watch.restore for watch in self.source_watches]
        for scheduler in cluster.schedulers:
            self._loops += [
                partial(scheduler.observe, cluster),
                (jobs := JobWatch(scheduler, cluster, editor, gate)).run,
            ]
            self._restorers.append(jobs.restore)
            if isinstance(scheduler, EventRecorder):
                self._loops.append(
                    Publisher(scheduler, cluster, gate, reconciler, verdicts=options.publish_verdicts).run
                )
        if provider:
            self._loops += [provider.run, partial(replace_vanished, cluster, editor, provider)]
        if cluster.sunk_resource:
            self._loops.append((sunk := SunkWatch(cluster.sunk_resource, cluster, editor)).run)
            self._restorers.append(sunk.restore)
        results, arrivals = store.test_results(cluster.name), ArrivalWatch(cluster, editor)
        services = Services(
            cluster, editor, gate, reconciler, self.reservations, send, provider, self.roll_workers, results
        )
        self._loops += [arrivals.run, arrivals.remember_nodes, DueTests(services).run]
        self.engine = Engine(services, self._workflows)

    async def restore(self) -> None:
        """Index the nodes that the cluster has restored. It comes before all else."""
        for restore in self._restorers:
            await restore()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for loop in (*self._loops, self.engine.run):
                tasks.create_task(loop())

    async def submit(
        self, command: Command, order: orders.Change, key: IdempotencyKey | None = None
    ) -> Operation | Preview:
        """A dry run is the same command on a draft that is thrown away, so it cannot differ from the real one."""

        workloads: previews.Workloads = {}
        if order.dry_run or order.if_digest is not None:
            draft = Draft(self.cluster)
            try:
                async with self._dry_run(await command(draft), draft) as dry_run:
                    workloads = await dry_run.read_workloads()
                    if order.dry_run:
                        await dry_run.require_spares()
                        return await dry_run.describe(workloads)
            finally:
                await draft.discard()
                await free(workloads if order.dry_run else ())

        async def accept(draft: Draft) -> Operation:
            try:
                operation = await command(draft)  # which may be one that was under way already
                if order.if_digest is not None:
                    async with self._dry_run(operation, draft) as again:
                        await again.require_digest(order.if_digest, workloads)
            except Exception:  # the editor would drop it in one step
                await draft.discard()
                raise
            if key:
                draft.changes.keyed_requests[key.id] = KeyedRequest(operation.id, key.fingerprint)
            return operation

        # If the caller gives up, the edit may go on and read the workloads.
        try:
            accepted = await self.editor.edit(accept, is_order=True)
        except Exception:
            await free(workloads)
            raise
        await free(workloads)
        return accepted

    @contextlib.asynccontextmanager
    async def _dry_run(self, operation: Operation, draft: Draft) -> AsyncIterator[previews.DryRun]:
        workflow = self._workflows[operation.kind]
        forecast = await result_of(workflow.preview(draft, operation, workflow.params_of(operation)))
        dry_run = await previews.DryRun.of(draft, operation, forecast)
        try:
            yield dry_run
        finally:
            await dry_run.discard()
