"""Running a history of faults through the policy, on a virtual clock."""

import heapq
import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial

from nodeward_common.protocol.health import Status
from nodeward_controller.model.gate import GateFacts
from nodeward_controller.model.intent import ClusterIntent, Moment, NodeIntent
from nodeward_controller.model.nodes.node import Node, Verdict
from nodeward_controller.model.nodes.observations import Check, Listing
from nodeward_controller.model.policy import budgets, decisions
from nodeward_controller.model.policy.rules import Rules

_SCHEDULER = "replay"
_NO_DATE = datetime.fromtimestamp(0, UTC)

_Urgency = tuple[bool, bool, bool, float, str]


@dataclass(frozen=True, slots=True, eq=False)
class Fault:
    node: str
    check: str
    fatal: bool
    start: float
    end: float


@dataclass(frozen=True, slots=True)
class History:
    faults: Sequence[Fault]
    pools: Mapping[str, str]
    """Of every node in the cluster, also those that never failed."""
    length: float
    unmatched_ends: int = 0
    """Recoveries with no fault before them: from before the history, or spelt otherwise than their fault."""
    lapses: Sequence[Fault] = ()
    """The times for which a failing check was unknown."""


@dataclass(frozen=True, slots=True)
class Outcome:
    nodes: int
    days: float
    faults: int
    acted_on: int
    """The node was held at some time while the fault lasted."""
    held_back: int
    """It had to wait for a budget, whether or not it was acted on later."""
    not_acted_on: int
    """It passed before it was confirmed, its mode only observes, or it never got its budget."""
    trips: int
    relapses_caught: int
    """It began while the node was on probation, so it met no job."""
    most_held: int
    drains: int
    """Times that work would have been evicted from a node."""
    fatal_left_open: int
    """Fatal faults whose node went on taking work for some time, as a budget was spent."""
    node_days_held: float
    node_days_on_probation: float
    capacity_lost_percent: float
    unmatched_ends: int


def replay(history: History, rules: Rules, reset_after: float) -> Outcome:
    """`reset_after` is how long a person takes to reset a trip."""
    return _Replay(history, rules, reset_after).run()


@dataclass(slots=True)
class _Machine:
    node: Node
    pool: str
    active: list[Fault] = field(default_factory=list)
    unknown: Counter[str] = field(default_factory=Counter)
    repairs: int = 0
    place: _Urgency | None = None
    """In its queue, while it waits for a budget."""


class _Replay:
    def __init__(self, history: History, rules: Rules, reset_after: float) -> None:
        self._history, self._rules, self._reset_after = history, rules, reset_after
        self._machines = {
            name: _Machine(Node(name, listings={_SCHEDULER: Listing()}), pool) for name, pool in history.pools.items()
        }
        self._pool_sizes = Counter(history.pools.values())
        self._cluster = ClusterIntent()
        self._now = 0.0
        self._agenda: list[tuple[float, int, Callable[[], None]]] = []
        self._order = itertools.count()
        self._held: set[str] = set()
        self._on_probation: set[str] = set()
        self._held_in: Counter[str] = Counter()
        self._awaiting_slot_in: Counter[str] = Counter()
        self._queues: dict[str, defaultdict[tuple[bool, ...], list[_Urgency]]] = {
            pool: defaultdict(list) for pool in self._pool_sizes
        }
        """By pool, a heap of the nodes that wait for the same budget. If its first must go on waiting, all must."""
        self._acted_on: set[Fault] = set()
        self._held_back: set[Fault] = set()
        self._trips = self._relapses = self._most_held = self._drains = 0
        self._left_open: set[Fault] = set()

    def run(self) -> Outcome:
        history, held_time, probation_time = self._history, 0.0, 0.0
        for fault in history.faults:
            self._at(fault.start, partial(self._begin, fault))
        for lapse in history.lapses:
            self._at(lapse.start, partial(self._lapse, lapse, 1))
        for fault in history.faults:  # second, so that one fault that gives way to another is no relapse
            self._at(fault.end, partial(self._end, fault))
        for lapse in history.lapses:
            self._at(lapse.end, partial(self._lapse, lapse, -1))
        self._at(history.length, lambda: None)
        while self._agenda and self._agenda[0][0] <= history.length:
            time, _, happen = heapq.heappop(self._agenda)
            held_time += (time - self._now) * len(self._held)
            probation_time += (time - self._now) * len(self._on_probation)
            self._now = time
            happen()
        return Outcome(
            nodes=len(self._machines),
            days=round(history.length / 86400, 2),
            faults=len(history.faults),
            acted_on=len(self._acted_on),
            held_back=len(self._held_back),
            not_acted_on=len(history.faults) - len(self._acted_on),
            trips=self._trips,
            relapses_caught=self._relapses,
            most_held=self._most_held,
            drains=self._drains,
            fatal_left_open=len(self._left_open),
            node_days_held=round(held_time / 86400, 2),
            node_days_on_probation=round(probation_time / 86400, 2),
            capacity_lost_percent=round(100 * held_time / (history.length * len(self._machines) or 1), 3),
            unmatched_ends=history.unmatched_ends,
        )

    def _at(self, time: float, happen: Callable[[], None]) -> None:
        heapq.heappush(self._agenda, (time, next(self._order), happen))

    def _begin(self, fault: Fault) -> None:
        machine = self._machines[fault.node]
        self._relapses += machine.node.name in self._held and not machine.active
        machine.active.append(fault)
        self._review(machine)

    def _end(self, fault: Fault) -> None:
        machine = self._machines[fault.node]
        machine.active.remove(fault)
        machine.repairs += fault.fatal  # a latched fault ends only with a reboot, a reset or a `check clear`
        self._review(machine)

    def _lapse(self, lapse: Fault, step: int) -> None:
        machine = self._machines[lapse.node]
        machine.unknown[lapse.check] += step
        self._review(machine)

    def _reset(self) -> None:
        self._cluster = budgets.reset(self._cluster, self._now)
        self._review_waiting(self._queues)

    def _review_waiting(self, pools: Iterable[str]) -> None:
        queues = [queue for pool in pools for queue in self._queues[pool].values()]
        while queues := [queue for queue in queues if self._has_waiting(queue)]:
            queue = min(queues, key=lambda each: each[0])
            place = queue[0]
            self._review(machine := self._machines[place[-1]])
            if machine.place == place:
                queues = [each for each in queues if each is not queue]

    def _has_waiting(self, queue: list[_Urgency]) -> bool:
        while queue and self._machines[queue[0][-1]].place != queue[0]:
            heapq.heappop(queue)
        return bool(queue)

    def _review(self, machine: _Machine) -> None:
        known = (fault for fault in machine.active if not machine.unknown[fault.check])
        checks = tuple(Check(fault.check, Status.FAIL, fatal=fault.fatal) for fault in known)
        machine.node.watch.observe(self._now, [check.name for check in checks], healthy=not machine.active)
        sizes = len(self._machines), machine.pool, self._pool_sizes[machine.pool]
        usage = budgets.BudgetUsage(*sizes, self._held_in[machine.pool], self._awaiting_slot_in[machine.pool])
        machine.node.verdict = Verdict(pool=machine.pool, faults=checks)
        given = decisions.PolicyInput(machine.node, machine.node.intent, str(machine.repairs), usage)
        facts = GateFacts(self._cluster, self._rules, has_scheduler=True, now=Moment(self._now, _NO_DATE))
        self._apply(machine, decisions.review(given, facts))

    def _apply(self, machine: _Machine, decision: decisions.Decision) -> None:
        before, after = self._cluster, decision.cluster
        if (before.tripped, before.tripped_fatal) != (after.tripped, after.tripped_fatal):
            self._trips += 1
            self._at(self._now + self._reset_after, self._reset)
        self._cluster = decision.cluster
        released = self._set_intent(machine, decision.intent)
        self._drains += decision.start_drain
        if decision.due <= self._history.length:
            self._at(decision.due, partial(self._review, machine))
        place = decisions.urgency(machine.node) if decision.waiting else None
        if place and place != machine.place:
            heapq.heappush(self._queues[machine.pool][place[:3]], place)
        machine.place = place
        if decision.waiting:
            self._held_back.update(machine.active)
            self._left_open.update(fault for fault in machine.active if fault.fatal and not decision.intent.holds)
        if released:
            self._review_waiting([machine.pool])

    def _set_intent(self, machine: _Machine, intent: NodeIntent) -> bool:
        """Returns whether that releases it."""
        name, before, machine.node.intent = machine.node.name, machine.node.intent, intent
        self._held_in[machine.pool] += intent.held_automatically - before.held_automatically
        self._awaiting_slot_in[machine.pool] += intent.awaits_slot - before.awaits_slot
        self._held.discard(name)
        self._on_probation.discard(name)
        if intent.held_automatically:
            self._held.add(name)
            self._acted_on.update(machine.active)
            self._most_held = max(self._most_held, len(self._held))
            if not machine.active:
                self._on_probation.add(name)
        return before.held_automatically and not intent.held_automatically
