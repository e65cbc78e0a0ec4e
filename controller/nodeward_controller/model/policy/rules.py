"""The `automation` table of a cluster's config, and which of its overrides applies where."""

import math
import re
from dataclasses import dataclass
from fractions import Fraction
from typing import Annotated, Any

from pydantic import BaseModel, Field, PlainValidator

from nodeward_common.api.orders import DrainOptions, EvictionFlags
from nodeward_common.api.resources import Mode
from nodeward_common.config import Duration, Section
from nodeward_controller.model.intent import TEST_CHECK
from nodeward_controller.model.policy.windows import MaintenanceWindow
from nodeward_controller.model.repair.ladders import HARM_WORK, OUTLIVED, RepairRules


@dataclass(frozen=True, slots=True)
class Limit:
    """A number of nodes, or a percentage of them."""

    amount: Fraction
    percent: bool = True

    def of(self, total: int, *, at_least: int) -> int:
        """A percentage rounds down, but never below `at_least`. A number means just what it says."""
        return max(at_least, self.amount * total // 100) if self.percent else int(self.amount)


def parse_limit(value: object) -> Limit:
    if type(value) is int and value >= 0:
        return Limit(Fraction(value), percent=False)
    if isinstance(value, str) and (found := re.fullmatch(r"(\d+(?:\.\d+)?) ?%", value)) and float(found[1]) <= 100:
        return Limit(Fraction(found[1]))
    raise ValueError(f'must be a number of nodes, or a percentage such as "10%", not {value!r}')


_Limit = Annotated[Limit, PlainValidator(parse_limit)]


class Override(Section):
    mode: Mode | None = None
    """Replaces the cluster's `mode`."""
    confirm_after: Duration | None = None
    """Replaces the cluster's `confirm_after`."""
    evict_after: Duration | None = None
    """Replaces the cluster's `evict_after`. Set for a check, it delays the evictions for that check, unless the fault
    is fatal."""
    probation: Duration | None = None
    """Replaces the cluster's `probation`."""


class PoolOverride(Override):
    max_held: _Limit | None = None
    """Replaces the cluster's `max_held`."""
    max_held_fatal: _Limit | None = None
    """Replaces the cluster's `max_held_fatal`."""
    maintenance_windows: tuple[MaintenanceWindow, ...] | None = None
    """This pool's windows, in place of the cluster's. `maintenance_windows = []` allows any time."""
    drain: DrainOptions = DrainOptions()
    """Drain options for this pool. Each key that is set replaces the cluster's."""
    checks: dict[str, Override] = {}
    """Settings for one check in this pool. They take precedence over those of the check and of the pool."""


@dataclass(frozen=True, slots=True)
class Rule:
    mode: Mode
    confirm_after: float
    evict_after: float
    """Infinite for a check that is not known to harm running work."""
    probation: float


class PlatformMaintenance(Section):
    drain: bool = False
    """Have each node empty by the time that its platform announces."""
    lead: Annotated[Duration, Field(le=30 * 86400)] = 0.0
    """Cordon the node at least this long before that time. With `0s`, it is cordoned as late as will do."""


class Rules(Section):
    mode: Mode = Mode.OBSERVE
    """What automation does about a confirmed fault. `observe` only records what it would have done. `cordon` keeps new
    work off the node, `drain` also empties it, and `repair` also repairs it."""
    confirm_after: Duration = 30.0
    """How long a failure that can pass by itself must last before automation acts on it. All of its time within ten
    minutes counts."""
    evict_after: Duration = 300.0
    """How long a fault that running work may outlive, such as a dead kubelet, must last before that work is evicted."""
    probation: Duration = 600.0
    """How long a node must be healthy before automation releases it."""
    max_new: _Limit = Limit(Fraction(5))
    """How many of the cluster's nodes automation may newly hold within `window`. A percentage allows at least 2 nodes.
    One more trips automation, which then holds, evicts and repairs nothing until `nodeward automation reset`."""
    window: Annotated[Duration, Field(gt=0)] = 600.0
    """The length of time over which `max_new` is counted."""
    max_held: _Limit = Limit(Fraction(10))
    """How many of a pool's nodes automation may hold at one time. A percentage allows at least 1 node. Further nodes
    wait, except that one with a fatal fault is still cordoned."""
    max_held_fatal: _Limit = Limit(Fraction(25))
    """The same limit for fatal faults: beyond it, not even they get a node cordoned. A percentage allows at least 2
    nodes in a pool of three or more. It is never below `max_held`."""
    tell_owners: bool | None = None
    """Whether the owners of jobs are told that a fault has hit them: see docs/incidents.md#telling-the-owners. By
    default they are told wherever automation may cordon."""
    drain: DrainOptions = DrainOptions()
    """Options for the drains of automation, and of planned work such as a roll: see docs/automation.md#planned-work."""
    repair: RepairRules = RepairRules()
    """How nodes are repaired. Each kind of fault has a ladder, which is a list of steps (rungs) that are tried in turn:
    see docs/repair.md."""
    maintenance_windows: tuple[MaintenanceWindow, ...] = ()
    """A time of the week in which rolls may take nodes, and automation may reboot them. With no window, any time will
    do: see docs/roll.md#maintenance-windows."""
    platform_maintenance: PlatformMaintenance = PlatformMaintenance()
    """What to do about the maintenance that a cloud announces for a node. Without this table, it is only shown: see
    docs/maintenance.md#what-a-platform-announces."""
    pools: dict[str, PoolOverride] = {}
    """Settings for one pool, which take precedence over the cluster's."""
    checks: dict[str, Override] = {}
    """Settings for one check, which take precedence over those of the cluster and of a pool. Where a pool and a check
    disagree on the mode, the more cautious one wins."""

    def mode_for(self, pool: str, check: str | None, set_mode: Mode | None) -> Mode:
        """Where a pool and a check disagree, the more cautious wins."""
        for_pool, for_check, for_both = self._overrides(pool, check)
        mode = for_both.mode or _most_cautious(for_pool.mode, for_check.mode) or set_mode or self.mode
        return _most_cautious(mode, set_mode) or mode

    def rule(self, pool: str, check: str | None, set_mode: Mode | None) -> Rule:
        """The most specific setting wins."""
        for_pool, for_check, for_both = self._overrides(pool, check)
        usual_delay = _first(for_pool.evict_after, default=self.evict_after) if check in OUTLIVED else 0.0
        evicts = check in HARM_WORK or check in OUTLIVED or for_both.mode or for_check.mode
        # A test repeats itself before it blames a node, and its result does not change by waiting.
        is_test = (check or "").startswith(TEST_CHECK)
        usual_wait = 0.0 if is_test else _first(for_pool.confirm_after, default=self.confirm_after)
        return Rule(
            mode=self.mode_for(pool, check, set_mode),
            confirm_after=_first(for_both.confirm_after, for_check.confirm_after, default=usual_wait),
            evict_after=_first(for_both.evict_after, for_check.evict_after, default=usual_delay)
            if evicts
            else math.inf,
            probation=_first(for_both.probation, for_check.probation, for_pool.probation, default=self.probation),
        )

    def new_holds_limit(self, cluster_size: int) -> int:
        return self.max_new.of(cluster_size, at_least=2)

    def held_limit(self, pool: str, pool_size: int) -> int:
        return (self.pools.get(pool, _NO_OVERRIDE).max_held or self.max_held).of(pool_size, at_least=1)

    def fatal_held_limit(self, pool: str, pool_size: int) -> int:
        limit = self.pools.get(pool, _NO_OVERRIDE).max_held_fatal or self.max_held_fatal
        return max(limit.of(pool_size, at_least=min(2, pool_size - 1)), self.held_limit(pool, pool_size))

    def windows(self, pool: str) -> tuple[MaintenanceWindow, ...]:
        own = self.pools.get(pool, _NO_OVERRIDE).maintenance_windows
        return self.maintenance_windows if own is None else own

    def drain_options(self, pool: str) -> DrainOptions:
        """For automation's answer to a fault."""
        return DrainOptions(**{"delete_emptydir_data": True} | self._drain_table(pool))  # most training pods have one

    def emptying_options(self, pool: str) -> DrainOptions:
        """For a drain before a reboot or a destroy, which would kill whatever a selector had spared."""
        return self.drain_options(pool).model_copy(update={"pod_selector": None})

    def planned_options(self, pool: str, order: BaseModel) -> DrainOptions:
        """For a person's work, which loses nothing unless the order or the site's own table says that it may."""
        flags = order.model_dump(include={*EvictionFlags.model_fields, "wait_for_jobs"}, exclude_defaults=True)
        if flags.pop("evict_jobs", False):
            flags["wait_for_jobs"] = False
        return DrainOptions(**{"wait_for_jobs": True} | self._drain_table(pool) | flags | {"pod_selector": None})

    def _overrides(self, pool: str, check: str | None) -> tuple[Override, Override, Override]:
        """For the pool, for the check, and for the check in that pool."""
        for_pool = self.pools.get(pool, _NO_OVERRIDE)
        return for_pool, self.checks.get(check or "", _NO_OVERRIDE), for_pool.checks.get(check or "", _NO_OVERRIDE)

    def _drain_table(self, pool: str) -> dict[str, Any]:
        of_pool = self.pools.get(pool, _NO_OVERRIDE).drain
        return self.drain.model_dump(exclude_unset=True) | of_pool.model_dump(exclude_unset=True)


_NO_OVERRIDE = PoolOverride()


def _first(*overrides: float | None, default: float) -> float:
    return next((each for each in overrides if each is not None), default)


def _most_cautious(*modes: Mode | None) -> Mode | None:
    return min(filter(None, modes), key=lambda mode: mode.rank, default=None)
