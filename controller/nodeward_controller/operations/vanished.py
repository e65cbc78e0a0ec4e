"""Replacing machines that their provider no longer has."""

import asyncio
import contextlib
import functools
from collections import defaultdict
from collections.abc import AsyncIterator
from typing import NoReturn

from nodeward_common.api.resources import AgentState
from nodeward_controller.fleet.cluster import Cluster
from nodeward_controller.fleet.draft import Draft
from nodeward_controller.fleet.editor import Editor
from nodeward_controller.fleet.provider import ProviderClient
from nodeward_controller.model.errors import Refused
from nodeward_controller.model.gate import Request, Verb, ask
from nodeward_controller.model.history.events import EventKind
from nodeward_controller.model.intent import AUTOMATION, Stage
from nodeward_controller.model.nodes.node import Node
from nodeward_controller.operations.workflows import scale
from nodeward_controller.turns import in_turns

_LISTS_TO_BE_SURE = 2
_RECREATE = Request(Verb.RECREATE, AUTOMATION)


async def replace_vanished(cluster: Cluster, editor: Editor, provider: ProviderClient) -> NoReturn:
    told: set[str] = set()
    while True:
        await asyncio.sleep(1.0)
        told &= provider.missed.keys()
        by_pool = defaultdict(list)
        async for node in _vanished(cluster, provider):
            if (refusal := ask(_RECREATE, node, node.intent, cluster.gate_facts())) is None:
                by_pool[node.verdict.pool].append(node)
            elif node.name not in told:
                told.add(node.name)
                cluster.record(EventKind.MACHINE_VANISHED(node=node.name, why=refusal))
        for pool, nodes in by_pool.items():
            with contextlib.suppress(Refused):  # the pool is busy, and gets its turn afterwards
                await editor.insist(functools.partial(_recreate, pool, nodes))


async def _recreate(pool: str, nodes: list[Node], draft: Draft) -> None:
    async for node in in_turns(nodes):
        if draft.intent(node).stage is not Stage.JOINED or draft.refusal(node, _RECREATE):
            return
    await scale.make_good(draft, pool, nodes)


async def _vanished(cluster: Cluster, provider: ProviderClient) -> AsyncIterator[Node]:
    """A provider's list can be wrong, so a machine's agent and its schedulers have to agree."""
    async for name in in_turns(list(provider.missed)):
        if provider.missed.get(name, 0) >= _LISTS_TO_BE_SURE and (node := cluster.nodes.get(name)):
            down = all(each.problem and not cluster.facts.schedulers[key] for key, each in node.listings.items())
            if down and node.verdict.agent is AgentState.SILENT:
                yield node
