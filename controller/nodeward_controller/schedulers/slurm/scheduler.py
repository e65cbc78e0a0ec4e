"""Slurm on the machines themselves, where we drain and undrain its nodes."""

import contextlib
import functools
import math
from collections.abc import Collection, Mapping
from dataclasses import replace

from nodeward_common.text import one_line
from nodeward_controller.bulk import compressed, kept, mapped
from nodeward_controller.clock import Clock
from nodeward_controller.model.drain.desired_state import DesiredState
from nodeward_controller.model.nodes.observations import Listing
from nodeward_controller.model.plans import Reservation
from nodeward_controller.model.reasons import Code, Reason
from nodeward_controller.model.tests.rules import JobConfig
from nodeward_controller.queues import Batcher, SharedRead
from nodeward_controller.schedulers.base import Outdated, Plan, Write, Written
from nodeward_controller.schedulers.jobs import Jobs
from nodeward_controller.schedulers.slurm import states
from nodeward_controller.schedulers.slurm.client import SlurmClient, SlurmError, SlurmNode, SlurmReservation
from nodeward_controller.schedulers.slurm.commands import CommandClient
from nodeward_controller.schedulers.slurm.config import SlurmConfig
from nodeward_controller.schedulers.slurm.jobs import SlurmJobs
from nodeward_controller.schedulers.slurm.reader import SlurmReader, translated
from nodeward_controller.turns import in_turns

_TOPOLOGY_KEEPS_FOR = 300.0
_CLOCKS_DIFFER_BY = 60.0


class SlurmPlan(Code):
    STATE_SET = "set {slurm_node} to {state} in Slurm"
    RESERVED = "reserved {nodes} in Slurm, as {reservation}"
    UNRESERVED = "deleted the reservation {reservation} from Slurm"
    OUT_ALREADY = "Slurm has it out already ({reason}); our hold is written when that lifts"
    STILL_DOWN = "Slurm still has it DOWN; once it is mended, run `scontrol update NodeName={slurm_node} State=RESUME`"
    POWERING_UP = (
        "Slurm is powering {slurm_node} up for a job, which a drain would end; "
        "our hold is stored, and is written once the node is up"
    )
    REGISTRATION_INVALID = (
        "Slurm lifts no drain from {slurm_node} while its registration is invalid; "
        "the release is stored, and is written once slurmd has registered with all that slurm.conf gives it"
    )


class SlurmScheduler(SlurmReader):
    saves_within = 15.0  # slurmctld puts a save off for up to 5 s, and then has to make it
    drains_first = False
    has_labels = False

    def __init__(self, client: SlurmClient, config: SlurmConfig, clock: Clock) -> None:
        super().__init__(client, config, clock)
        self._names = config.names
        self._nodes: dict[str, SlurmNode] = {}
        self._listings: dict[str, tuple[object, Listing]] = {}
        self._updates = Batcher(self._update_together)
        self._to_reread: set[str] = set()
        self._reread_some = SharedRead(self._fetch_some)
        self._polls = 0
        """How many reads of all nodes have ended."""
        self._newer_than_poll: dict[str, SlurmNode] = {}
        self._leaves: dict[str, str] = {}
        self._leaves_read_at = -math.inf
        self.own_reservations: Collection[str] = ()
        self._reservations: list[SlurmReservation] = []

    @property
    def can_reserve(self) -> bool:
        return self._client.can_reserve

    async def reread(self, node: str, *, for_write: bool = False) -> None:
        if node not in self._nodes:
            return await self._reread_all()
        self._to_reread.add(self._nodes[node].name)
        return await self._reread_some()

    def plan(self, node: str, desired: DesiredState) -> Plan:
        seen = self._nodes[node]
        update = states.update_for(seen, desired)
        if update is None:
            return Plan(remark=_remark(seen, desired))
        if update.closes and states.is_powering_up_for_a_job(seen):
            return Plan(waiting=SlurmPlan.POWERING_UP(slurm_node=seen.name))
        if not update.closes and "INVALID_REG" in seen.flags:
            return Plan(waiting=SlurmPlan.REGISTRATION_INVALID(slurm_node=seen.name))
        # Only a name that Slurm itself listed: it also takes ALL, ranges and the names of node sets.
        perform = functools.partial(self._update, node, seen, update)
        state_set = SlurmPlan.STATE_SET(slurm_node=seen.name, state=update.state)
        if not update.closes:
            return Plan(Write("uncordoned", state_set, perform, update))
        if not states.is_closed(seen):
            return Plan(Write("cordoned", state_set, perform, update))
        summary = Written.MARKED(node=node, scheduler="Slurm") if update.state in seen.flags else state_set
        return Plan(Write("marked", summary, perform, update))

    def removal(self, node: str) -> Write | None:
        seen = self._nodes[node]
        if "DYNAMIC_NORM" not in seen.flags:
            return None

        async def perform() -> None:
            with translated():
                await self._client.delete(seen.name)

        return Write("removed", Written.DEREGISTERED(node=node, scheduler="Slurm"), perform)

    async def reserved(self) -> Mapping[str, frozenset[str]]:
        await self._read_reservations()
        ours = (each for each in self._reservations if each.name in self.own_reservations)
        return {each.name: frozenset(await mapped(each.nodes, lambda it: self._names.get(it, it))) for each in ours}

    async def reservation(self, name: str, wanted: Reservation | None, *, exists: bool) -> Write:
        listed = in_turns(map(self._nodes.get, wanted.nodes if wanted else ()))
        nodes = frozenset([node.name async for node in listed if node])

        async def perform() -> None:
            with translated():
                if wanted is None:
                    await self._client.delete_reservation(name)
                elif exists:
                    await self._client.set_reserved_nodes(name, nodes)
                else:
                    start = max(wanted.start, self._clock.wall())  # Slurm takes none in the past
                    await self._client.reserve(name, replace(wanted, nodes=nodes, start=start))

        if wanted is None:
            return Write("unreserved", SlurmPlan.UNRESERVED(reservation=name), perform)
        shown = one_line(await compressed(nodes), 200)
        return Write("reserved", SlurmPlan.RESERVED(nodes=shown, reservation=name), perform)

    async def _read_reservations(self) -> None:
        with translated():
            self._reservations = await self._client.reservations()

    def _without_our_reservations(self, node: SlurmNode) -> SlurmNode:
        """A node's own record names at most one of those that it is in, and in 22.05 none."""
        if not (self.own_reservations and "MAINTENANCE" in node.flags):
            return node
        now = self._clock.wall().timestamp() + _CLOCKS_DIFFER_BY
        active = (each for each in self._reservations if each.is_maintenance and each.starts_at <= now)
        if theirs := [
            each.name for each in active if each.name not in self.own_reservations and node.name in each.nodes
        ]:
            return replace(node, reservation=theirs[0]) if node.reservation in self.own_reservations else node
        return replace(node, flags=node.flags - {"MAINTENANCE"})

    def jobs_for(self, config: JobConfig) -> Jobs | None:
        if config.pod or not isinstance(self._client, CommandClient):
            return None
        return SlurmJobs(self._client, self._slurm_nodes_on)

    async def _assign(self, nodes: list[SlurmNode]) -> Collection[str]:
        """A plan rests on a node's record, so the observer hears of a change to it in the same turn."""
        gone = set(self._last_read)
        async for polled in in_turns(nodes):
            gone.discard(polled.name)
            node, before = self._newer_than_poll.get(polled.name, polled), self._last_read.get(polled.name)
            if node == before:
                continue
            name = self._names.get(node.name, node.name)
            old = self._listing_on(name)
            self._nodes[name] = node = self._note(node)
            if before and ((new := self._listing_of(node)) != old or states.may_be_due_a_write(node, before)):
                self._observer.changed(self.name, name, new)
        async for slurm_name in in_turns(gone):
            self._forget(slurm_name)
            self._listings.pop(slurm_name, None)
            self._nodes.pop(name := self._names.get(slurm_name, slurm_name), None)
            self._observer.changed(self.name, name, None)
        return self._nodes

    def _listing_on(self, machine: str) -> Listing | None:
        return self._listing_of(self._nodes[machine]) if machine in self._nodes else None

    def _listing_of(self, node: SlurmNode) -> Listing:
        """Each poll asks for all of them, and few have changed."""
        node, leaf = self._without_our_reservations(node), self._leaves.get(node.name)
        facts, known = (node, leaf, self._is_unresponsive(node)), self._listings.get(node.name)
        if known is None or known[0] != facts:
            listing = super()._listing_of(node)
            known = self._listings[node.name] = facts, replace(listing, leaf=leaf) if leaf else listing
        return known[1]

    def _slurm_nodes_on(self, node: str) -> list[SlurmNode]:
        return [self._nodes[node]] if node in self._nodes else []

    async def _all_nodes(self) -> list[SlurmNode]:
        self._newer_than_poll = {}
        nodes = await super()._all_nodes()
        if self.own_reservations and await _any_in_maintenance(nodes):
            await self._read_reservations()
        if self._clock.now() - self._leaves_read_at >= _TOPOLOGY_KEEPS_FOR:
            with contextlib.suppress(SlurmError):  # no hold may wait for it
                self._leaves = await self._client.topology()
            self._leaves_read_at = self._clock.now()
        self._polls += 1
        return nodes

    async def _fetch_some(self) -> None:
        """It does not wait for a read of all nodes that is under way, and so has to be ordered against it."""
        names, self._to_reread = self._to_reread, set()
        polls, newer, nodes = self._polls, self._newer_than_poll, None
        with contextlib.suppress(SlurmError):  # as for a node that has been deleted; the read of all will tell
            nodes = await self._client.some_nodes(names) if names else []
        if nodes is None or {node.name for node in nodes} != names:
            return await self._reread_all()
        if newer is not self._newer_than_poll and polls != self._polls:  # a later read may have overtaken it
            return await self._reread_all()
        for node in nodes:
            self._report_one(node)
            newer[node.name] = node
        return None

    def _report_one(self, node: SlurmNode) -> None:
        name = self._names.get(node.name, node.name)
        self._nodes[name] = node = self._note(node)
        self._observer.changed(self.name, name, self._listing_of(node))

    async def _update(self, node: str, seen: SlurmNode, update: states.Update) -> None:
        if update.closes and states.may_be_powered_up(seen):
            await self._keep_new_jobs_off(node, seen.name)
        await self._updates(update, seen.name)

    async def _update_together(self, update: states.Update, slurm_names: list[str]) -> None:
        with translated():
            await self._client.update(slurm_names, update.state, update.reason)

    async def _keep_new_jobs_off(self, node: str, slurm_name: str) -> None:
        """A job may have got the node since our read. NOT_RESPONDING ends no job, and Slurm then gives it no other."""
        await self._updates(states.Update("NOT_RESPONDING"), slurm_name)
        await self.reread(node)
        seen = self._nodes.get(node)
        if seen is None or states.is_powering_up_for_a_job(seen) or states.is_out(seen):
            raise Outdated(f"{node} has changed in Slurm")


def _remark(node: SlurmNode, desired: DesiredState) -> Reason | None:
    if desired.holds and not states.is_ours(node):
        return SlurmPlan.OUT_ALREADY(reason=states.quoted(node))
    if not desired.holds and node.base == "DOWN" and not states.is_away(node):
        return SlurmPlan.STILL_DOWN(slurm_node=node.name)
    return None


async def _any_in_maintenance(nodes: list[SlurmNode]) -> bool:
    return bool(await kept(nodes, lambda node: "MAINTENANCE" in node.flags))
