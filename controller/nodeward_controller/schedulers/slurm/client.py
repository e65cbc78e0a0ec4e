"""What Nodeward needs of Slurm, whether it is reached through its commands or through slurmrestd."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol

from nodeward_controller.bulk import first
from nodeward_controller.model.plans import Reservation

NodeUpdate = Literal["DRAIN", "FAIL", "UNDRAIN", "RESUME", "NOT_RESPONDING"]


class SlurmError(Exception):
    """Any failure, timeout or unusable reply, as one sentence that names the cause."""


@dataclass(frozen=True, slots=True)
class SlurmNode:
    name: str
    base: str
    """Such as IDLE, MIXED, ALLOCATED or DOWN."""
    flags: frozenset[str]
    """Such as DRAIN, COMPLETING or NOT_RESPONDING."""
    reason: str
    """Empty for none. Some releases keep it after the drain has been lifted."""
    partitions: tuple[str, ...]
    comment: str
    gpus: int
    reason_by: str = ""
    """The user that Slurm recorded with the reason."""
    reservation: str = ""
    """The one that it is in now. 22.05 does not say."""
    opens_after_reboot: bool = False
    """The end of its reboot will lift any drain."""
    reason_replaced: bool = False
    """Slurm has since lost the start of `reason`, which is from an earlier read."""
    address: str = ""
    """Its NodeAddr, unless that is its name."""


@dataclass(frozen=True, slots=True)
class SlurmJob:
    id: int
    name: str
    user: str
    state: str
    """Such as RUNNING, SUSPENDED, COMPLETING or CONFIGURING."""
    nodes: frozenset[str]
    time_limit: float | None
    """Seconds; None is unlimited."""
    ends_at: float | None
    """Seconds since the epoch; None with no limit, or while the job is suspended."""
    requeueable: bool
    part: str = ""
    """For a task of an array or a component of a heterogeneous job, its id in the form 4711_3 or 4711+1."""
    started_at: float | None = None
    ended_at: float | None = None
    """Once it has left its nodes."""
    gpus: Mapping[str, tuple[int, ...]] = field(default_factory=dict, hash=False)
    """By node, as Slurm numbers them."""

    @property
    def label(self) -> str:
        """Its id as squeue shows it."""
        return self.part or str(self.id)


@dataclass(frozen=True, slots=True)
class SlurmReservation:
    name: str
    nodes: frozenset[str]
    starts_at: float
    """Seconds since the epoch."""
    is_maintenance: bool


@dataclass(frozen=True, slots=True)
class PendingJob:
    """It waits for nodes, and for nothing else."""

    id: int
    partitions: frozenset[str]
    only_on: frozenset[str]
    """Empty unless it names all its nodes."""
    not_on: frozenset[str]

    def could_use(self, node: SlurmNode) -> bool:
        allowed = node.name not in self.not_on and (not self.only_on or node.name in self.only_on)
        return allowed and not self.partitions.isdisjoint(node.partitions)


class SlurmClient(Protocol):
    """Its methods raise SlurmError and nothing else, and may be called concurrently."""

    @property
    def can_reserve(self) -> bool: ...

    async def nodes(self) -> list[SlurmNode]:
        """All nodes, in one read."""

    async def some_nodes(self, names: Collection[str]) -> list[SlurmNode] | None:
        """Just these. None if that is not possible, or would be no quicker than reading all."""

    async def jobs(self, nodes: Collection[str] = (), *, ended_too: bool = False) -> list[SlurmJob]:
        """Every job that still occupies a node, in one read. Given nodes, it may leave out the jobs of the others."""

    async def topology(self) -> dict[str, str]:
        """Each node's leaf switch or block, where it has one."""

    async def pending_jobs(self) -> list[PendingJob]: ...
    async def notify(self, job: int, text: str) -> None:
        """Write to the standard error of a job that runs."""

    async def why_it_cannot_notify(self) -> str | None: ...

    async def update(self, names: Sequence[str], state: NodeUpdate, reason: str | None = None) -> None:
        """Change the state of nodes that Slurm lists under just these names. DRAIN and FAIL need a reason.

        After an error some or all of them may have changed, or may yet: read them back.
        """

    async def delete(self, name: str) -> None:
        """Remove a dynamic node, unless it is gone already. One that slurm.conf names, or a job uses, is an error."""

    async def requeue(self, job: str) -> None:
        """By its label. A heterogeneous job can only be requeued whole."""

    async def reservations(self) -> list[SlurmReservation]: ...

    async def reserve(self, name: str, wanted: Reservation) -> None:
        """For maintenance, whatever runs there now."""

    async def set_reserved_nodes(self, name: str, nodes: Collection[str]) -> None: ...

    async def delete_reservation(self, name: str) -> None: ...

    async def close(self) -> None: ...


async def awaits_deletion(name: str, nodes: Sequence[SlurmNode]) -> bool:
    """Whether Slurm lists a dynamic node under just this name. Given ALL or a hostlist, it would delete them all."""
    node = await first(nodes, lambda node: node.name == name)
    if node and "DYNAMIC_NORM" not in node.flags:  # 22.05 would not refuse
        raise SlurmError("it is not a dynamic node; remove it from slurm.conf")
    return node is not None
