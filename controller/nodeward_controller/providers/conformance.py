"""Trying a provider against the rules of the protocol, with one real machine in a cluster of a throw-away name."""

import asyncio
import contextlib
import secrets
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Literal

from nodeward_common.durations import format_duration
from nodeward_common.runtime.backoff import Backoff
from nodeward_common.text import some
from nodeward_controller.model.clusters.machines import Machine
from nodeward_controller.providers.base import Provider, ProviderError

_POOL = "check"


@dataclass(frozen=True, slots=True)
class Finding:
    rule: str
    status: Literal["ok", "fail", "skipped"]
    message: str = ""


class _Broken(Exception):
    """The provider answered, and the answer breaks the rule."""


class ConformanceTest:
    def __init__(self, provider: Provider, instance_type: str, patience: float) -> None:
        """`patience` is how long `list` may take to show that the machine has come or gone."""
        self.cluster = f"nodeward-check-{secrets.token_hex(4)}"
        self.node = f"{self.cluster}-1"
        self._provider = provider
        self._instance_type = instance_type
        self._patience = patience
        self._asked_to_create = False
        self._id = ""
        self._ids: set[str] = set()

    async def run(self, found: Callable[[Finding], None]) -> None:
        """Report on each rule in turn. The machine is destroyed whatever happens, also if this is cancelled."""
        rules = (  # each with whether the later ones rest on it
            ("list gives no machines for an unknown cluster", self._starts_empty, True),
            ("create gives an id", self._creates, True),
            ("list shows the machine, with its id, node and pool", self._lists, True),
            ("list keeps clusters apart", self._keeps_clusters_apart, False),
            ("create, repeated, gives the same machine", self._creates_once, False),
            ("destroy removes the machine from the list", self._destroys, True),
            ("destroy, repeated, succeeds", self._destroy, False),
        )
        can_go_on = True
        try:
            for rule, test, essential in rules:
                finding = await _judge(rule, test) if can_go_on else Finding(rule, "skipped")
                can_go_on &= not (essential and finding.status == "fail")
                found(finding)
        finally:
            if self._asked_to_create:
                found(await _judge("no machine is left behind", self._clean_up))

    async def _starts_empty(self) -> None:
        if listed := await self._provider.machines(self.cluster):
            raise _Broken(f"the new cluster {self.cluster} has {_shown(listed)}; list only the cluster's own machines")

    async def _creates(self) -> None:
        self._id = await self._create()

    async def _lists(self) -> None:
        listed = await self._list_until(bool, "the machine is not listed")
        if listed != (expected := [Machine(self._id, self.node, _POOL)]):
            raise _Broken(f"it shows {_shown(listed)}, and should show {_shown(expected)}")

    async def _keeps_clusters_apart(self) -> None:
        for other in (self.cluster[:-1], f"{self.cluster}0"):  # these also catch a match by prefix
            if listed := await self._provider.machines(other):
                raise _Broken(f"the cluster {other} has no machines, yet its list shows {_shown(listed)}")

    async def _creates_once(self) -> None:
        if (again := await self._create()) != self._id:
            raise _Broken(f"the first call gave the id {self._id}, and the second {again}; look the node up first")
        if len(listed := await self._provider.machines(self.cluster)) != 1:
            raise _Broken(f"the list now shows {_shown(listed)}")

    async def _destroys(self) -> None:
        await self._destroy()
        await self._list_until(lambda listed: all(each.id != self._id for each in listed), "the machine is listed")

    async def _destroy(self) -> None:
        await self._provider.destroy(self.cluster, self._id)

    async def _clean_up(self) -> None:
        # A faulty `list` may show other people's machines. Ours are those that bear the name that we made up.
        def ours(listed: list[Machine]) -> set[str]:
            return {machine.id for machine in listed if self.cluster in machine.node or machine.id in self._ids}

        with contextlib.suppress(ProviderError):
            self._ids |= ours(await self._provider.machines(self.cluster))
        for machine_id in sorted(self._ids):
            with contextlib.suppress(ProviderError):  # only the list proves anything
                await self._provider.destroy(self.cluster, machine_id)
        try:
            await self._list_until(lambda listed: not ours(listed), "a machine is listed")
        except (ProviderError, _Broken) as error:
            raise _Broken(f"{error}; look for {self.node} and remove it yourself, since it may bill") from None

    async def _create(self) -> str:
        self._asked_to_create = True
        machine_id = await self._provider.create(self.cluster, _POOL, self.node, self._instance_type)
        self._ids.add(machine_id)
        return machine_id

    async def _list_until(self, settled: Callable[[list[Machine]], bool], otherwise: str) -> list[Machine]:
        now = asyncio.get_running_loop().time
        deadline, backoff = now() + self._patience, Backoff(first=0.5, longest=10.0)
        while not settled(listed := await self._provider.machines(self.cluster)):
            if now() >= deadline:
                raise _Broken(f"{otherwise} after {format_duration(self._patience)}")
            await asyncio.sleep(min(backoff.next_delay(), deadline - now()))
        return listed


async def _judge(rule: str, test: Callable[[], Awaitable[None]]) -> Finding:
    try:
        await test()
    except (ProviderError, _Broken) as error:
        return Finding(rule, "fail", str(error))
    return Finding(rule, "ok")


def _shown(machines: list[Machine]) -> str:
    return some((f"{each.node} (id {each.id}, pool {each.pool})" for each in machines), 3) or "no machine"
