"""Bringing pools up to their counts: name the machines, have them made, and wait until they have joined."""

import asyncio
import contextlib
import functools
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from nodeward_common.api.orders import PoolSpec
from nodeward_common.api.resources import Progress
from nodeward_common.text import some
from nodeward_controller.bulk import kept, names_of
from nodeward_controller.fleet.draft import Draft
from nodeward_controller.fleet.provider import PROVIDER_ERRORS
from nodeward_controller.model.clusters import pool_size
from nodeward_controller.model.errors import Refused
from nodeward_controller.model.history.events import EventKind
from nodeward_controller.model.intent import CONTROLLER, REMOVAL_HOLD, Ownership, Stage
from nodeward_controller.model.nodes.node import Node
from nodeward_controller.model.reasons import Code, Reason, about, several
from nodeward_controller.operations.context import Context, Failed
from nodeward_controller.operations.steps.machines import LOOK_EVERY, call_provider, machines_of
from nodeward_controller.providers.base import ProviderError
from nodeward_controller.turns import gather_in_turns, in_turns

_CREATES_AT_ONCE = 16
_LIST_EVERY = 2.0


class ScaleUp(Code):
    ASKING_PROVIDER = "asking the provider what it has"
    TOO_FEW_SPARES = "pool {pool} needs {missing} more of {instance_type}, and there are {spare} spare"
    CREATING = "having {number:count=machine} made ({nodes})"
    JOINING = "waiting for {nodes:count=node} to join ({why})"


async def scale_up(ctx: Context, pools: Sequence[PoolSpec]) -> None:
    """Each part works from what is stored, so after a crash it asks for the same names and no second machine."""
    specs = {spec.name: spec for spec in pools}
    await _name(ctx, pools)
    await _create(ctx, specs)
    await _join(ctx, specs)


async def require_spares(draft: Draft, pools: Sequence[PoolSpec]) -> None:
    """For a dry run: refuse what would fail for want of machines. A provider that does not answer proves nothing."""
    if not (provider := draft.cluster.provider):
        return
    promised: set[str] = set()  # to an earlier pool of the same type
    for spec in [spec for spec in pools if await _missing(draft, spec) > 0]:
        try:
            if (spares := await provider.driver.spare_names(spec.instance_type)) is None:
                continue
            listed = {each.node async for each in in_turns(await provider.driver.machines(draft.cluster.name))}
        except ProviderError:
            return
        names = await _free_names(draft, spec, listed | promised, spares)
        try:
            promised |= {name async for _, name in in_turns(await _choose(draft, spec, names))}
        except Failed as failure:
            raise Refused(failure.reason) from None


async def _missing(draft: Draft, spec: PoolSpec) -> int:
    members = await draft.members(spec.name)
    return spec.count - len(await kept(members, lambda member: member[1].stage in (Stage.REQUESTED, Stage.JOINED)))


async def _name(ctx: Context, pools: Sequence[PoolSpec]) -> None:
    if not (short := [spec for spec in pools if await _missing(Draft(ctx.cluster), spec) > 0]):
        return
    ctx.report(ScaleUp.ASKING_PROVIDER())
    # Since `create` is idempotent, asking for a name that exists would take over someone else's machine.
    listed = await call_provider("list the machines", ctx.provider.machines)
    ask_for_spares = ctx.provider.spec.driver.spare_names
    spares = {
        spec.name: await call_provider("find spares", functools.partial(ask_for_spares, spec.instance_type))
        for spec in short
    }

    async def request(draft: Draft) -> None:
        for spec in short:
            await _request(draft, ctx.id, spec, await _free_names(draft, spec, listed, spares[spec.name]))

    await ctx.edit(request)


async def _free_names(
    draft: Draft, spec: PoolSpec, listed: Collection[str], spares: Sequence[str] | None
) -> Iterator[tuple[int, str]]:
    cluster, last = draft.cluster, draft.cluster_intent.last_serial
    if spares is None:
        return iter(pool_size.fresh_names(f"{cluster.name}-{spec.name}", last, {*listed, *cluster.nodes}))

    def is_free(name: str) -> bool:
        adopted = name in cluster.nodes and bool(cluster.nodes[name].listings)
        return not (adopted or name in listed or draft.intent(cluster.record_of(name)).owned)

    return enumerate(await kept(spares, is_free), last + 1)


async def _choose(draft: Draft, spec: PoolSpec, names: Iterator[tuple[int, str]]) -> list[tuple[int, str]]:
    missing = await _missing(draft, spec)
    chosen = [each async for _, each in in_turns(zip(range(missing), names, strict=False))]
    if len(chosen) < missing:
        raise Failed(
            ScaleUp.TOO_FEW_SPARES(pool=spec.name, missing=missing, instance_type=spec.instance_type, spare=len(chosen))
        )
    return chosen


async def _request(draft: Draft, operation: str, spec: PoolSpec, names: Iterator[tuple[int, str]]) -> None:
    async for serial, name in in_turns(await _choose(draft, spec, names)):
        node = draft.cluster.record_of(name)
        ownership = Ownership(spec.name, Stage.REQUESTED, operation, serial, spec.control_plane)
        draft.set_intent(node, replace(draft.intent(node), ownership=ownership))
        draft.cluster_intent = replace(draft.cluster_intent, last_serial=serial)


async def _requested(ctx: Context, specs: Mapping[str, PoolSpec]) -> list[Node]:
    return await kept(await machines_of(ctx, Stage.REQUESTED), lambda node: node.verdict.pool in specs)


async def _create(ctx: Context, specs: Mapping[str, PoolSpec]) -> None:
    nodes = await kept(await _requested(ctx, specs), lambda it: it.intent.owned and not it.intent.owned.machine_id)
    left, failures = iter(nodes), list[Reason]()

    async def create(node: Node) -> None:
        call = functools.partial(ctx.provider.create, node.name, specs[node.verdict.pool], ctx.actor)
        made = await call_provider(f"create {node.name}", call)
        await ctx.edit(lambda draft: draft.set_intent(node, draft.intent(node).at(Stage.REQUESTED, machine_id=made)))

    async def work(_worker: int) -> None:
        while not failures and (node := next(left, None)):
            try:
                await create(node)
            except Failed as failure:
                # The other calls run to their end: one that is cut short is how a machine is born late.
                failures.append(failure.reason)

    if nodes:
        ctx.report(ScaleUp.CREATING(number=len(nodes), nodes=some(await names_of(nodes), 3)))
    await gather_in_turns(work, range(_CREATES_AT_ONCE))
    if failures:
        raise Failed(failures[0])


async def _join(ctx: Context, specs: Mapping[str, PoolSpec]) -> None:
    clock, listed_at = ctx.clock, -math.inf
    ids: dict[str, str] = {}

    def is_unlisted(node: Node) -> bool:
        return node.name not in ids

    nodes = await _requested(ctx, specs)
    total = len(nodes) + len(await machines_of(ctx, Stage.JOINED))
    while nodes := await kept(nodes, lambda node: node.intent.stage is Stage.REQUESTED):
        if clock.now() - listed_at >= _LIST_EVERY and await kept(nodes, is_unlisted):
            with contextlib.suppress(*PROVIDER_ERRORS):
                ids = {name: its[-1].id async for name, its in in_turns((await ctx.provider.machines()).items())}
            listed_at = clock.now()
        if obstacles := await ctx.edit(functools.partial(_admit, nodes, specs, ids)):
            waiting = ScaleUp.JOINING(nodes=len(obstacles), why=several(obstacles))
            ctx.report(waiting, progress=Progress(done=total - len(obstacles), total=total))
            await asyncio.sleep(LOOK_EVERY * (1 + len(nodes) / 500))


async def _admit(
    nodes: Sequence[Node], specs: Mapping[str, PoolSpec], ids: Mapping[str, str], draft: Draft
) -> list[Reason]:
    """Mark the nodes that have joined, and return what the others wait for."""
    obstacles = []
    async for node in in_turns(nodes):
        if node.name in ids and pool_size.is_healthy(node):  # a host that was ours before is still drained in Slurm
            draft.release(node, REMOVAL_HOLD, CONTROLLER)
        spec = specs[node.verdict.pool]
        if why := pool_size.why_not_joined(node, spec, draft.cluster.facts, listed_by_provider=node.name in ids):
            obstacles.append(about(node.name, why))
        else:
            draft.set_intent(node, draft.intent(node).at(Stage.JOINED, machine_id=ids[node.name]))
            draft.record(EventKind.MACHINE_JOINED(node=node.name, pool=spec.name), CONTROLLER)
    return obstacles
