"""Making Slurm show one reservation for each planned drain, and none that has lost its plan."""

import functools
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import NoReturn

from nodeward_controller.fleet.cluster import Cluster
from nodeward_controller.fleet.draft import Draft
from nodeward_controller.fleet.editor import Editor
from nodeward_controller.fleet.gate import Gate
from nodeward_controller.fleet.plans import PlanIndex
from nodeward_controller.model.errors import Refused
from nodeward_controller.model.gate import Request, Verb
from nodeward_controller.model.intent import AUTOMATION, CONTROLLER, MaintenancePlan
from nodeward_controller.model.nodes.node import NO_NODE, Node
from nodeward_controller.model.plans import Reservation, planned, reservation_for, reservation_name
from nodeward_controller.model.reasons import Code, Reason, quoted
from nodeward_controller.queues import wait
from nodeward_controller.schedulers.base import Reserver, SchedulerError
from nodeward_controller.turns import in_turns

_LOOK_EVERY = 5.0
_RETRY_AFTER = 2.0
_READ_BACK_AFTER = 0.2


class Reserving(Code):
    STILL_RESERVED = "Slurm still has it in the reservation {reservation}{why:after=: }"


class Reservations:
    def __init__(self, cluster: Cluster, editor: Editor, gate: Gate, plans: PlanIndex) -> None:
        self._cluster = cluster
        self._editor = editor
        self._gate = gate
        self._plans = plans
        self._slurm = next((each for each in cluster.schedulers if isinstance(each, Reserver)), None)
        self._shown: Mapping[str, frozenset[str]] = {}
        self._written: dict[str, frozenset[str]] = {}
        self._errors: dict[str, str] = {}
        self._gone_since: dict[str, float] = {}
        if self._slurm:
            self._slurm.own_reservations = cluster.intent.reservations

    def name_in_slurm(self, plan: MaintenancePlan) -> str | None:
        return name if (name := reservation_name(plan)) in self._shown else None

    def problem(self, plan: MaintenancePlan) -> Reason | None:
        return quoted(error) if (error := self._errors.get(reservation_name(plan))) else None

    def leftovers(self, node: Node) -> list[Reason]:
        """The reservations that it is yet to leave."""
        wanted = set(map(reservation_name, self._plans.of(node.name)))
        left = (name for name, nodes in self._shown.items() if node.name in nodes and name not in wanted)
        return [Reserving.STILL_RESERVED(reservation=name, why=self._errors.get(name)) for name in left]

    async def run(self) -> NoReturn:
        while True:
            self._plans.changed.clear()
            pause = await self._converge(self._slurm) if self._slurm else None
            self._cluster.set_trouble("reservations", next(iter(self._errors.values()), None))
            await wait(self._plans.changed, pause)

    async def _converge(self, slurm: Reserver) -> float | None:
        """Returns how soon to look again."""
        if self._cluster.facts.schedulers[slurm.name]:
            return _RETRY_AFTER
        plans = self._plans.nodes_by_plan()
        wanted = {reservation_name(plan): await self._wanted(slurm, plan, nodes) for plan, nodes in plans.items()}
        actors = {reservation_name(plan): plan.actor for plan in plans if plan.actor != AUTOMATION}
        await self._record(slurm, added={name for name in wanted if wanted[name]})
        if not slurm.own_reservations:
            self._errors = {}
            return _LOOK_EVERY if plans else None
        try:
            self._shown = await slurm.reserved()
        except SchedulerError as error:
            self._errors = dict.fromkeys(slurm.own_reservations, str(error))
            return _RETRY_AFTER
        errors, pause = {}, _LOOK_EVERY
        for name in sorted(slurm.own_reservations, key=lambda name: not self._lacks_nodes(name, wanted.get(name))):
            try:
                if await self._write(slurm, name, wanted.get(name), actors.get(name, CONTROLLER)):
                    pause = _READ_BACK_AFTER
            except (SchedulerError, Refused) as error:
                errors[name] = str(error)
        self._errors = errors
        await self._record(slurm, dropped=self._long_gone(slurm, wanted))
        return pause

    async def _wanted(self, slurm: Reserver, plan: MaintenancePlan, names: list[str]) -> Reservation | None:
        if plan.kind != "drain" or not slurm.can_reserve:
            return None
        nodes, request = map(self._cluster.record_of, names), planned(Verb.RESERVE, plan.actor)
        allowed = [
            node.name
            async for node in in_turns(nodes)
            if slurm.name in node.listings and not self._gate.refusal(node, request)
        ]
        reservation = reservation_for(plan, frozenset(allowed))
        return reservation if allowed and reservation.end > self._cluster.clock.wall() else None

    def _lacks_nodes(self, name: str, wanted: Reservation | None) -> bool:
        """Those are written first, or a long job could start on a node that moves from one plan to another."""
        return wanted is not None and not wanted.nodes <= self._shown.get(name, frozenset())

    def _long_gone(self, slurm: Reserver, wanted: Mapping[str, Reservation | None]) -> list[str]:
        """So long that Slurm has saved their deletion."""
        now = self._cluster.clock.now()
        gone = (name for name in slurm.own_reservations if not wanted.get(name) and name not in self._shown)
        self._gone_since = {name: self._gone_since.get(name, now) for name in gone}
        return [name for name, since in self._gone_since.items() if now - since > slurm.saves_within]

    async def _record(self, slurm: Reserver, added: Iterable[str] = (), dropped: Iterable[str] = ()) -> None:
        known = self._cluster.intent.reservations
        if (names := known.union(added).difference(dropped)) != known:
            await self._editor.insist(functools.partial(_store, names))
        slurm.own_reservations = names

    async def _write(self, slurm: Reserver, name: str, wanted: Reservation | None, actor: str) -> bool:
        """Returns whether there was anything to write."""
        nodes, just_written = wanted.nodes if wanted else frozenset(), self._written.pop(name, None)
        if self._shown.get(name) == (nodes or None):
            return False
        if just_written == nodes:
            raise SchedulerError(f"Slurm accepted a change to the reservation {name}, but does not show it")
        write = await slurm.reservation(name, wanted, exists=name in self._shown)
        await self._gate.perform(NO_NODE, write, Request(Verb.RESERVE, actor))
        self._written[name] = nodes
        if wanted:  # so that a release waits for it, even before it has been read back
            self._shown = {**self._shown, name: self._shown.get(name, frozenset()) | wanted.nodes}
        return True


def _store(names: frozenset[str], draft: Draft) -> None:
    draft.cluster_intent = replace(draft.cluster_intent, reservations=names)
