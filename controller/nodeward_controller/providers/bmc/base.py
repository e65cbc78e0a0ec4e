"""What a repair needs of a BMC."""

from collections.abc import Iterable
from typing import Protocol
from uuid import UUID

from nodeward_common.text import some
from nodeward_controller.providers.base import ProviderError


class BmcMisconfigured(ProviderError):
    """Trying again cannot help, and with a wrong password it would lock the account."""


class Bmc(Protocol):
    """Both methods first make sure that it manages the machine with this UUID, and raise ProviderError."""

    @property
    def address(self) -> str: ...

    async def is_on(self, uuid: UUID) -> bool: ...

    async def cycle(self, uuid: UUID) -> None:
        """A machine that is off is turned on. It may return before the machine is back."""


def manages_another(wanted: UUID, shown: Iterable[UUID | None]) -> BmcMisconfigured:
    found = some([str(each) for each in shown if each], 3) or "none"
    return BmcMisconfigured(f"it is not this node's: the node has the system UUID {wanted}, and the BMC shows {found}")
