"""The part of the fleet to which a token is confined."""

from dataclasses import dataclass
from enum import IntEnum


class Scope(IntEnum):
    """How far a token reaches. A route declares the narrowest that it knows how to serve."""

    POOL = 1
    CLUSTER = 2
    EVERYTHING = 3


@dataclass(frozen=True, slots=True)
class Confinement:
    cluster: str | None = None
    pool: str | None = None
    """Of that cluster."""

    @property
    def scope(self) -> Scope:
        return Scope.POOL if self.pool else Scope.CLUSTER if self.cluster else Scope.EVERYTHING

    @property
    def pool_filter(self) -> dict[str, str]:
        """What narrows a search of the history to its pool, if it has one."""
        return {"pool": self.pool} if self.pool else {}

    def has_cluster(self, cluster: str | None) -> bool:
        return self.scope is Scope.EVERYTHING or (cluster is not None and cluster == self.cluster)

    def has(self, cluster: str | None, pool: str | None) -> bool:
        """Whether it covers a thing that is all within that cluster, and that pool."""
        return self.has_cluster(cluster) and self.pool in (None, pool)

    def __str__(self) -> str:
        return f"pool {self.pool} of cluster {self.cluster}" if self.pool else f"cluster {self.cluster}"
