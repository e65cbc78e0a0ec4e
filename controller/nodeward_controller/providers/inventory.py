"""The `inventory` provider: it claims hosts from a list of spares, and returns them.

A claim is stored before `join` runs, and dropped only after `leave` has succeeded. So a host that may be in a cluster
is always listed, and is never offered to another.
"""

import asyncio
import json
import re
import secrets
from collections import defaultdict
from collections.abc import Mapping
from typing import Any, Literal, Protocol

from pydantic import BaseModel, field_validator

from nodeward_common import hostlist
from nodeward_common.config import NAME_PATTERN, Section
from nodeward_common.text import one_line
from nodeward_controller.bulk import computed, first, kept, parse_json
from nodeward_controller.model.clusters.machines import Machine
from nodeward_controller.providers import programs
from nodeward_controller.providers.base import ProviderError
from nodeward_controller.turns import in_turns

_PLACEHOLDER = re.compile(r"\{(node|cluster|pool)\}")

_Stage = Literal["joining", "joined", "leaving"]


class InventoryConfig(Section):
    kind: Literal["inventory"]
    """The machines exist already, and are taken from a list of spares."""
    spares: dict[str, str]
    """A hostlist for each instance type. Hosts are taken in this order."""
    join: programs.Command
    """The command that makes a host join the cluster's schedulers, and starts its agent. `{node}`, `{cluster}` and
    `{pool}` are replaced in its arguments, and it must use `{node}`."""
    leave: programs.Command
    """The command that stops those daemons, and leaves the host fit to be a spare. It has the same placeholders."""
    reboot: programs.Command | None = None
    """A command that power-cycles a host from outside. It has the same placeholders."""
    timeout: programs.Deadline = 1800.0
    """How long each run of a command may take."""

    @field_validator("spares")
    @classmethod
    def _has_each_host_once(cls, spares: dict[str, str]) -> dict[str, str]:
        _type_of_each_host(spares)
        return spares

    @field_validator("join", "leave", "reboot")
    @classmethod
    def _names_the_host(cls, command: list[str]) -> list[str]:
        if not any("{node}" in word for word in command):
            raise ValueError("must have {node} in an argument, or it cannot know which host is meant")
        return command


def _type_of_each_host(spares: dict[str, str]) -> dict[str, str]:
    types: dict[str, str] = {}
    for instance_type, hosts in spares.items():
        for host in hostlist.expand(hosts):
            if not NAME_PATTERN.fullmatch(host):
                raise ValueError(f"{host[:80]!r} is not a node's name")
            if types.setdefault(host, instance_type) != instance_type:
                raise ValueError(f"{host} has two instance types, {types[host]} and {instance_type}")
    return types


class Ledger(Protocol):
    """One durable document. Its methods raise StoreError."""

    async def load(self) -> str | None: ...

    async def save(self, document: str) -> None: ...


class _Claim(BaseModel):
    id: str
    node: str
    cluster: str
    pool: str
    stage: _Stage


class _Document(BaseModel):
    version: Literal[1]
    claims: list[Any]


def _parse(document: str) -> dict[str, _Claim]:
    """Claim by claim, as a thread keeps the event loop waiting for as long as one call of pydantic's takes."""
    claims = map(_Claim.model_validate, _Document.model_validate(parse_json(document)).claims)
    return {each.node: each for each in claims}


def _dump(claims: Mapping[str, _Claim]) -> str:
    """The encoder lets the event loop run only while it calls Python code."""
    return json.dumps({"version": 1, "claims": list(claims.values())}, default=lambda claim: claim.model_dump())


class InventoryProvider:
    def __init__(self, config: InventoryConfig, ledger: Ledger) -> None:
        self._config = config
        self._types = _type_of_each_host(config.spares)
        self._claims = _Claims(ledger)
        self._turns: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        """By host, so that its `join` and its `leave` never overlap."""

    async def create(self, cluster: str, pool: str, node: str, instance_type: str) -> str:
        async with self._turns[node]:
            claim = (await self._claims.read()).get(node)
            if claim is None:
                if self._types.get(node) != instance_type:
                    raise ProviderError(f"{node} is not among the inventory's spares of type {one_line(instance_type)}")
                claim = _Claim(
                    id=f"{node}-{secrets.token_hex(6)}", node=node, cluster=cluster, pool=pool, stage="joining"
                )
                await self._claims.record(claim, "joining")
            elif (claim.cluster, claim.pool) != (cluster, pool):
                raise ProviderError(f"{node} is not spare: pool {claim.pool} of cluster {claim.cluster} has it")
            elif claim.stage == "leaving":
                raise ProviderError(f"{node} is not spare yet: its `leave` command has not succeeded")
            if claim.stage == "joining":
                await self._run("join", self._config.join, claim)
                await self._claims.record(claim, "joined")
            return claim.id

    async def machines(self, cluster: str) -> list[Machine]:
        claims = in_turns((await self._claims.read()).values())
        return [Machine(claim.id, claim.node, claim.pool) async for claim in claims if claim.cluster == cluster]

    async def destroy(self, cluster: str, machine_id: str) -> None:
        if not (claim := await self._find(cluster, machine_id)):
            return
        async with self._turns[claim.node]:
            if await self._find(cluster, machine_id):  # while we waited, the host may have left and been claimed anew
                await self._claims.record(claim, "leaving")
                await self._run("leave", self._config.leave, claim)
                await self._claims.record(claim, None)

    @property
    def can_reboot(self) -> bool:
        return self._config.reboot is not None

    async def reboot(self, cluster: str, machine_id: str) -> None:
        if claim := await self._find(cluster, machine_id):
            async with self._turns[claim.node]:
                if self._config.reboot and await self._find(cluster, machine_id):
                    return await self._run("reboot", self._config.reboot, claim)
        raise ProviderError(f"cluster {cluster} has no host with the id {machine_id}, or there is no `reboot` command")

    async def spare_names(self, instance_type: str) -> list[str] | None:
        claims = await self._claims.read()
        return await kept(self._types, lambda host: self._types[host] == instance_type and host not in claims)

    async def _find(self, cluster: str, machine_id: str) -> _Claim | None:
        claims = (await self._claims.read()).values()
        return await first(claims, lambda claim: (claim.cluster, claim.id) == (cluster, machine_id))

    async def _run(self, verb: str, template: list[str], claim: _Claim) -> None:
        command = [_PLACEHOLDER.sub(lambda found: getattr(claim, found[1]), word) for word in template]
        await programs.run(f"the `{verb}` command for {claim.node}", command, self._config.timeout)


class _Claims:
    """Read anew each time: a save that failed or was cancelled may still have gone through."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._editing = asyncio.Lock()
        self._parsed: tuple[str | None, Mapping[str, _Claim]] = None, {}
        """The last document that was read or written, and its claims."""

    async def read(self) -> Mapping[str, _Claim]:
        """By host."""
        try:
            stored = await self._ledger.load()
        except Exception as error:  # a StoreError, which this layer may not import
            raise ProviderError(f"the inventory's claims cannot be read: {error}") from error
        try:
            if stored != self._parsed[0]:
                self._parsed = (
                    stored,
                    {} if stored is None else await computed(lambda: _parse(stored), size=stored.count("{")),
                )
            return self._parsed[1]
        except ValueError:
            raise ProviderError("the inventory's claims are damaged, or were stored by a newer release") from None

    async def record(self, claim: _Claim, stage: _Stage | None) -> None:
        """With no stage, the claim is dropped."""
        async with self._editing:
            claims = dict(await self.read())
            if stage:
                claims[claim.node] = claim.model_copy(update={"stage": stage})
            else:
                del claims[claim.node]
            document = await computed(lambda: _dump(claims), size=len(claims))
            self._parsed = document, claims
            try:
                await self._ledger.save(document)
            except Exception as error:
                raise ProviderError(f"the inventory's claim on {claim.node} cannot be stored: {error}") from error
