"""What the rest of the controller needs of a source that it polls."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Annotated, NamedTuple, Protocol

from pydantic import Field

from nodeward_common.config import Duration, Section
from nodeward_controller.model.nodes.observations import Check


class SourceError(Exception):
    """A read failed, so nothing is known of what the source would have said."""


class Signal(NamedTuple):
    host: str | None
    """The node as the source calls it, which may be with a domain or a port. None if it names no node."""
    check: Check


class Source(Protocol):
    name: str
    poll_interval: float

    async def read(self) -> Sequence[Signal]:
        """All that it has to say now. A check that is left out has passed. Raises SourceError."""

    async def close(self) -> None: ...


class SourceConfig(Section):
    """Each table of this kind in a cluster's config is polled."""

    poll_interval: Annotated[Duration, Field(ge=0.1, le=3600)] = 5.0
    """The pause between two reads."""

    @abstractmethod
    def connect(self) -> Source:
        """Nothing is asked of the source until the first read."""
