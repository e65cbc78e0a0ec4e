"""Dry runs. They read, and change nothing here or in any scheduler."""

import hashlib
import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Self

from nodeward_common.api.orders import DrainOptions
from nodeward_common.api.resources import ClaimKind, NodePreview, Preview
from nodeward_controller.bulk import free, mapped, sorted_names
from nodeward_controller.fleet.draft import Draft
from nodeward_controller.fleet.occupancy import workloads_on
from nodeward_controller.model.claims import claims_on
from nodeward_controller.model.drain.drain_state import foresee
from nodeward_controller.model.drain.workloads import Fate, Workload, WorkloadCause
from nodeward_controller.model.errors import Refused
from nodeward_controller.model.intent import Hold, NodeIntent
from nodeward_controller.model.nodes.node import Node
from nodeward_controller.model.operations import Operation
from nodeward_controller.model.reasons import Code, Reason, quoted, several
from nodeward_controller.operations.steps import scale_up
from nodeward_controller.operations.workflow import Forecast
from nodeward_controller.schedulers.base import SchedulerError
from nodeward_controller.turns import in_turns

Workloads = Mapping[str, Sequence[Workload] | Reason]
"""By node, what runs there, or why that cannot be seen."""


class Would(Code):
    PLACE_HOLD = "would place the hold {hold}{placed_by}"
    RELEASE_HOLD = "would release the hold {hold} by {actor}{reason:after=: }"
    REPLACE_HOLD = "would replace the hold {hold} by {actor}{expiring:after=, }{reason:after=: }"
    PLACED_BY = " by {actor}{reason:after=: }"
    MEET_CLAIM = "someone else has it in hand: {detail}"
    KEEP_HOLDS = "its holds would not change"
    CANCEL = "would cancel {kind} {operation} of {actor}"
    EVICT_NOTHING = "would not begin to evict, as a pod needs a flag"
    WORKLOADS_UNKNOWN = "what runs there cannot be seen: {why}"
    DO_SOMETHING_ELSE = "nothing was done, as the order would now do something other than its dry run showed"


class DryRun:
    """What a command has drafted, and what its operation would go on to do."""

    def __init__(
        self, draft: Draft, operation: Operation, forecast: Forecast, effects: Mapping[str, Sequence[Reason]]
    ) -> None:
        self._draft, self._cluster, self._operation = draft, draft.cluster, operation
        self._forecast, self._effects = forecast, effects

    @classmethod
    async def of(cls, draft: Draft, operation: Operation, forecast: Forecast) -> Self:
        effects: defaultdict[str, list[Reason]] = defaultdict(list)
        async for node in in_turns(map(draft.cluster.record_of, dict.fromkeys([*operation.nodes, *forecast.effects]))):
            effects[node.name] += _changes_to_holds(draft.intent_before(node), draft.intent(node))
            effects[node.name] += forecast.effects.get(node.name, ())
            if not forecast.by_automation:  # which goes ahead under no claim
                effects[node.name] += _claims_of_others(node, draft.intent(node), operation.actor)
        async for each in in_turns(draft.changes.operations.values()):
            known = draft.cluster.operations.get(each.id)
            if known and each.finished and len(each.nodes) == 1 and not _is_a_step(known, draft):
                effects[each.subject].append(Would.CANCEL(kind=each.kind, operation=each.id, actor=each.actor))
        return cls(draft, operation, forecast, effects)

    async def read_workloads(self) -> Workloads:
        found: dict[str, Sequence[Workload] | Reason] = {}
        alike: defaultdict[DrainOptions, list[str]] = defaultdict(list)
        async for name, options in in_turns(self._forecast.drains.items()):
            alike[options].append(name)
        for options, names in alike.items():
            found |= await self._read(names, options)
        doomed = await self._read(list(self._forecast.kills), DrainOptions())
        async for name, each in in_turns(doomed.items()):
            found[name] = each if isinstance(each, Reason) else _as_lost(each)
        return found

    async def describe(self, workloads: Workloads) -> Preview:
        nodes, spent = [], Counter[str]()
        async for name, effects in in_turns(self._effects.items()):
            found, unseen = _split(workloads.get(name, ()))
            halts = not self._forecast.by_automation and any(workload.fate is Fate.NEEDS_FLAG for workload in found)
            remarks = self._forecast.remarks(name, found)
            causes = [*effects, *remarks, *unseen, *([Would.EVICT_NOTHING()] if halts else [])] or [Would.KEEP_HOLDS()]
            cause, foreseen = several(causes, len(causes)), foresee(name, found, spent)
            nodes.append(NodePreview(node=name, message=str(cause), cause=cause.as_cause(), workloads=foreseen))
        return Preview(
            kind=self._operation.kind,
            nodes=nodes,
            changes=[str(change) for change in self._forecast.changes],
            deletes_pools=list(self._forecast.deletes_pools),
            counts=self._operation.counts,
            digest=await self._digest(workloads),
        )

    async def require_spares(self) -> None:
        await scale_up.require_spares(self._draft, self._forecast.fills)

    async def require_digest(self, digest: str, workloads: Workloads) -> None:
        if digest != await self._digest(workloads):
            raise Refused(Would.DO_SOMETHING_ELSE())

    async def discard(self) -> None:
        await free(self._effects, self._forecast.effects, self._forecast.drains)

    async def _read(self, names: list[str], options: DrainOptions) -> Workloads:
        try:
            found = await workloads_on(self._cluster, await mapped(names, self._cluster.record_of), options)
        except SchedulerError as error:
            if not self._forecast.effects:  # so there would be nothing left to show
                raise
            return dict.fromkeys(names, Would.WORKLOADS_UNKNOWN(why=quoted(error)))
        return dict(zip(names, found, strict=True))

    async def _digest(self, workloads: Workloads) -> str:
        whole = [self._cluster.name, self._operation.kind, list(map(_gist, self._forecast.changes))]
        digest = hashlib.sha256(json.dumps(whole, sort_keys=True).encode())
        async for name in in_turns(await sorted_names(self._effects)):
            found, unseen = _split(workloads.get(name, ()))
            promise = [name, list(map(_gist, [*self._effects[name], *unseen])), sorted(_at_stake(found))]
            digest.update(json.dumps(promise, sort_keys=True).encode())
        return digest.hexdigest()[:32]


def _split(read: Sequence[Workload] | Reason) -> tuple[Sequence[Workload], list[Reason]]:
    return ((), [read]) if isinstance(read, Reason) else (read, [])


def _as_lost(workloads: Sequence[Workload]) -> list[Workload]:
    why = WorkloadCause.LOST_WITH_MACHINE()
    return [Workload(each.id, each.kind, each.name, Fate.EVICT, why) for each in workloads if each.is_work]


def _is_a_step(operation: Operation, draft: Draft) -> bool:
    """Such as a repair's drain, which comes and goes, and ends with the repair."""
    parent = draft.cluster.operations.get(operation.parent or "")
    return parent is not None and not parent.gathers


def _changes_to_holds(before: NodeIntent, after: NodeIntent) -> Iterator[Reason]:
    for old in before.holds:
        new = after.hold(old.name)
        if new is None or new.placed != old.placed:
            yield Would.RELEASE_HOLD(hold=old.name, actor=old.actor, reason=old.text)
        elif _terms(new) != _terms(old):
            expiring = "which expires" if old.expires_at is not None else None
            yield Would.REPLACE_HOLD(hold=old.name, actor=old.actor, reason=old.text, expiring=expiring)
    for new in after.holds:
        if (same := before.hold(new.name)) is None or new.placed != same.placed:
            yield Would.PLACE_HOLD(hold=new.name, placed_by=Would.PLACED_BY(actor=new.actor, reason=new.text))


def _claims_of_others(node: Node, intent: NodeIntent, actor: str) -> Iterator[Reason]:
    for claim in claims_on(node, intent):
        if claim.kind is not ClaimKind.HOLD or claim.by != actor:
            yield Would.MEET_CLAIM(kind=claim.kind, by=claim.by, detail=claim.detail)


def _terms(hold: Hold) -> tuple[object, ...]:
    return hold.actor, hold.reason, hold.expires_at


def _gist(effect: Reason) -> list[object]:
    return [
        effect.code,
        {name: value for name, value in effect.fields.items() if value and not isinstance(value, Reason)},
    ]


def _at_stake(workloads: Sequence[Workload]) -> Iterator[tuple[str, str]]:
    """What is only awaited, or is over already, comes and goes all the time and loses nothing."""
    for each in workloads:
        if each.fate in (Fate.EVICT, Fate.NEEDS_FLAG) and not each.why.is_a(WorkloadCause.POD_FINISHED):
            yield str(each), each.fate.name
