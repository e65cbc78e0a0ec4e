"""Which controller leads what, when several share a database. docs/failover.md gives the reasons.

A charge is what one controller leads: a cluster, or all the clusters of one provider.
"""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

BEAT_EVERY = 0.5
TENURE = 5.0
"""How long after sending a beat that was taken a controller may write."""
EVICT_AFTER = 7.0
"""How long the others must have seen no beat. What it exceeds TENURE by is for writes in flight."""
_SETTLED_AFTER = 10.0
_BLIND_AFTER = 3.0


def charge_of(cluster: str, provider: str | None) -> str:
    """A provider's clusters stay together, as they draw on the same spares."""
    return charge_of_provider(provider) if provider else f"cluster {cluster}"


def charge_of_provider(provider: str) -> str:
    return f"provider {provider}"


@dataclass(frozen=True, slots=True)
class Member:
    """One run of one controller. This class is also the stored format, so a new field needs a default."""

    id: str
    url: str
    charges: frozenset[str]
    """Those that its config has."""
    beat: int = 0
    clock: float = 0.0
    adopted: Mapping[str, str | None] = field(default_factory=dict)
    """The clusters of its config, each with its provider."""

    def clusters_in(self, charge: str) -> int:
        return sum(charge_of(*each) == charge for each in self.adopted.items())


@dataclass(frozen=True, slots=True)
class Lease:
    holder: str | None = None
    epoch: int = 0


@dataclass(frozen=True, slots=True)
class Membership:
    members: Mapping[str, Member] = field(default_factory=dict)
    leases: Mapping[str, Lease] = field(default_factory=dict)

    @property
    def charges(self) -> set[str]:
        return {charge for member in self.members.values() for charge in member.charges}

    def leader(self, charge: str) -> Member | None:
        return self.members.get(self.leases.get(charge, Lease()).holder or "")

    def fittest(self, charge: str) -> list[Member]:
        """Those whose configs have the most of its clusters, as a leader looks after only those in its own."""
        able = [member for member in self.members.values() if charge in member.charges]
        most = max((member.clusters_in(charge) for member in able), default=0)
        return [member for member in able if member.clusters_in(charge) == most]


def charge_to_ask(me: Member, membership: Membership, cluster: str, provider: str | None) -> str | None:
    """Whose leader answers for a cluster, whichever config has it. None if no config does.

    `provider` is that of a cluster that `apply` has made, or is asked to make.
    """
    members = (me, *membership.members.values())
    if adopter := next((member for member in members if cluster in member.adopted), None):
        return charge_of(cluster, adopter.adopted[cluster])
    charge = charge_of(cluster, provider)
    return charge if any(charge in member.charges for member in members) else None


class PeerMonitor:
    """Times the others' beats on our own clock, so that no two clocks have to agree."""

    def __init__(self) -> None:
        self._looked_at = 0.0
        self._first_seen: dict[str, float] = {}
        self._last_beats: dict[str, tuple[int, float]] = {}

    def see(self, members: Mapping[str, Member], now: float) -> None:
        if now - self._looked_at > _BLIND_AFTER:  # what kept us from the database may have kept them too
            self._last_beats = {}
        self._looked_at, before = now, self._last_beats
        self._first_seen = {name: self._first_seen.get(name, now) for name in members}
        self._last_beats = {
            name: before[name] if name in before and before[name][0] == member.beat else (member.beat, now)
            for name, member in members.items()
        }

    def overdue(self) -> list[str]:
        return [name for name, (_, time) in self._last_beats.items() if self._looked_at - time >= EVICT_AFTER]

    def settled(self) -> list[str]:
        """Those that have been beating for a while. One that keeps crashing is given nothing."""
        return [
            name
            for name, (_, time) in self._last_beats.items()
            if time - self._first_seen[name] >= _SETTLED_AFTER and self._looked_at - time < _BLIND_AFTER
        ]


def to_take(me: Member, membership: Membership, held: Collection[str]) -> list[str]:
    """Each vacant charge falls to whoever leads the fewest. Every controller works out the same answer."""
    loads, taking = _loads(membership), []
    for charge in sorted(membership.charges):
        if (leader := membership.leader(charge)) is None:
            leader = min(membership.fittest(charge), key=lambda member: (loads[member.id], member.id))
            loads[leader.id] += 1
        if leader.id == me.id and charge not in held:
            taking.append(charge)
    return taking


def to_give_up(held: Collection[str], membership: Membership, settled: Collection[str]) -> str | None:
    """A charge that another controller is fitter for, or as fit for with less to do."""
    loads = _loads(membership)
    if any(membership.leader(charge) is None for charge in membership.charges):
        return None

    def is_better_elsewhere(charge: str) -> bool:
        fittest = membership.fittest(charge)
        is_unfit = membership.leader(charge) not in fittest
        return any(each.id in settled and (is_unfit or loads[each.id] + 2 <= len(held)) for each in fittest)

    return max(filter(is_better_elsewhere, held), default=None)


def _loads(membership: Membership) -> Counter[str]:
    return Counter(lease.holder for lease in membership.leases.values() if lease.holder)
