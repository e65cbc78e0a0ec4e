"""What the rest of the controller needs of a provider."""

from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from nodeward_controller.model.clusters.machines import Machine


class ProviderError(Exception):
    """Any failure, timeout or unusable reply, as one sentence that names the cause. The work may yet have been done."""


class Provider(Protocol):
    """Its methods are idempotent, raise ProviderError and nothing else, and may be called concurrently."""

    async def create(self, cluster: str, pool: str, node: str, instance_type: str) -> str:
        """Returns the machine's id. After an error the machine may be listed yet unfinished: call again, or destroy."""

    async def machines(self, cluster: str) -> list[Machine]:
        """Every machine of the cluster that may exist. Only this proves anything."""

    async def destroy(self, cluster: str, machine_id: str) -> None: ...

    async def spare_names(self, instance_type: str) -> list[str] | None:
        """The only node names that `create` accepts now, the preferred ones first. None if we may choose."""


@runtime_checkable
class Rebooter(Protocol):
    """A provider that may be set up to reboot a machine from outside."""

    @property
    def can_reboot(self) -> bool: ...

    async def reboot(self, cluster: str, machine_id: str) -> None:
        """Not idempotent: each call is a reboot. It may return before the machine is back."""


@dataclass(frozen=True, slots=True)
class ProviderSpec:
    """A provider under its name in the config, with the deadlines that go with it."""

    name: str
    driver: Provider
    create_deadline: float = 2700.0
    blocked_drain_deadline: float = 600.0
    poll_interval: float = 10.0

    @property
    def can_reboot(self) -> bool:
        return isinstance(self.driver, Rebooter) and self.driver.can_reboot
