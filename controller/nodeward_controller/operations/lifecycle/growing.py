"""Bringing pools up to their counts: name the machines, have them made, and wait until they have joined."""

import asyncio
import contextlib
import functools
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from nodeward_common.api.orders import PoolSpec
from nodeward_common.api.resources import Progress
from nodeward_common.text import count, some
from nodeward_controller.fleet.editor import Draft
from nodeward_controller.fleet.provider import PROVIDER_ERRORS
from nodeward_controller.model.clusters import pool_size
from nodeward_controller.model.intent import CONTROLLER, REMOVAL_HOLD, Ownership, Stage
from nodeward_controller.model.nodes.node import Node
from nodeward_controller.operations.engine import Failed, Run
from nodeward_controller.operations.lifecycle.tools import LOOK_EVERY, Tools, thrice

_CREATES_AT_ONCE = 16
_LIST_EVERY = 2.0


async def grow(tools: Tools, run: Run, pools: Sequence[PoolSpec]) -> None:
    """Each part works from what is stored, so after a crash it asks for the same names and no second machine."""
    specs = {spec.name: spec for spec in pools}
    await _name(tools, run, pools)
    await _create(tools, run, specs)
    await _join(tools, run, specs)


def _missing(draft: Draft, spec: PoolSpec) -> int:
    return spec.count - sum(intent.stage in (Stage.REQUESTED, Stage.JOINED) for _, intent in draft.members(spec.name))


async def _name(tools: Tools, run: Run, pools: Sequence[PoolSpec]) -> None:
    if not (short := [spec for spec in pools if _missing(Draft(tools.cluster), spec) > 0]):
        return
    run.report("asking the provider what it has")
    # Since `create` is idempotent, asking for a name that exists would take over someone else's machine.
    listed = {machine.node for machine in await thrice("list the machines", tools.supply.machines)}
    ask_for_spares = tools.supply.supplier.provider.spare_names
    spares = {
        spec.name: await thrice("find spares", functools.partial(ask_for_spares, spec.instance_type)) for spec in short
    }

    def request(draft: Draft) -> None:
        for spec in short:
            _request(draft, run.id, spec, _free_names(draft, spec, listed, spares[spec.name]))

    await tools.editor.insist(request)


def _free_names(
    draft: Draft, spec: PoolSpec, listed: Collection[str], spares: Sequence[str] | None
) -> Iterator[tuple[int, str]]:
    cluster, last = draft.cluster, draft.cluster_intent.last_serial
    if spares is None:
        return iter(pool_size.fresh_names(f"{cluster.name}-{spec.name}", last, {*listed, *cluster.nodes}))

    def is_free(name: str) -> bool:
        adopted = name in cluster.nodes and bool(cluster.nodes[name].listings)
        return not (adopted or name in listed or draft.intent(cluster.record_of(name)).owned)

    return enumerate(filter(is_free, spares), last + 1)


def _request(draft: Draft, operation: str, spec: PoolSpec, names: Iterator[tuple[int, str]]) -> None:
    missing = _missing(draft, spec)
    chosen = [each for _, each in zip(range(missing), names, strict=False)]
    if len(chosen) < missing:
        raise Failed(
            f"pool {spec.name} needs {missing} more of {spec.instance_type}, and there are {len(chosen)} spare"
        )
    for serial, name in chosen:
        node = draft.cluster.record_of(name)
        ownership = Ownership(spec.name, Stage.REQUESTED, operation, serial, spec.control_plane)
        draft.set_intent(node, replace(draft.intent(node), ownership=ownership))
        draft.cluster_intent = replace(draft.cluster_intent, last_serial=serial)


def _requested(tools: Tools, run: Run, specs: Mapping[str, PoolSpec]) -> list[Node]:
    return [node for node in tools.machines_of(run, Stage.REQUESTED) if node.verdict.pool in specs]


async def _create(tools: Tools, run: Run, specs: Mapping[str, PoolSpec]) -> None:
    slots = asyncio.Semaphore(_CREATES_AT_ONCE)
    failures: list[Failed] = []

    async def create(node: Node) -> None:
        call = functools.partial(tools.supply.create, node.name, specs[node.verdict.pool], run.operation.actor)
        async with slots:
            if failures:
                return
            try:
                made = await thrice(f"create {node.name}", call)
            except Failed as failure:
                # The other calls run to their end: one that is cut short is how a machine is born late.
                failures.append(failure)
                return
        await tools.editor.insist(
            lambda draft: draft.set_intent(node, draft.intent(node).at(Stage.REQUESTED, machine_id=made))
        )

    nodes = [node for node in _requested(tools, run, specs) if node.intent.owned and not node.intent.owned.machine_id]
    if nodes:
        run.report(f"having {count(len(nodes), 'machine')} made ({some((node.name for node in nodes), 3)})")
    async with asyncio.TaskGroup() as tasks:
        for node in nodes:
            tasks.create_task(create(node))
    if failures:
        raise failures[0]


async def _join(tools: Tools, run: Run, specs: Mapping[str, PoolSpec]) -> None:
    clock, listed_at = tools.cluster.clock, -math.inf
    ids: dict[str, str] = {}
    while nodes := _requested(tools, run, specs):
        if any(node.name not in ids for node in nodes) and clock.now() - listed_at >= _LIST_EVERY:
            with contextlib.suppress(*PROVIDER_ERRORS):
                ids = {machine.node: machine.id for machine in await tools.supply.machines()}
            listed_at = clock.now()
        if obstacles := await tools.editor.insist(functools.partial(_admit, nodes, specs, ids)):
            joined = len(tools.machines_of(run, Stage.JOINED))
            message = f"waiting for {count(len(obstacles), 'node')} to join ({some(obstacles, 3, '; ')})"
            run.report(message, progress=Progress(done=joined, total=joined + len(obstacles)))
            await asyncio.sleep(LOOK_EVERY)


def _admit(nodes: Sequence[Node], specs: Mapping[str, PoolSpec], ids: Mapping[str, str], draft: Draft) -> list[str]:
    """Mark the nodes that have joined, and return what the others wait for."""
    obstacles = []
    for node in nodes:
        if node.name in ids and pool_size.is_healthy(node):  # a host that was ours before is still drained in Slurm
            draft.set_intent(node, draft.intent(node).release(REMOVAL_HOLD, CONTROLLER))
        spec = specs[node.verdict.pool]
        if why := pool_size.why_not_joined(node, spec, draft.cluster.facts, listed_by_provider=node.name in ids):
            obstacles.append(f"{node.name}: {why}")
        else:
            draft.set_intent(node, draft.intent(node).at(Stage.JOINED, machine_id=ids[node.name]))
            draft.record("machine.joined", f"{node.name} has joined pool {spec.name}", node.name, CONTROLLER)
    return obstacles
