"""A machine as its provider lists it."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Machine:
    id: str
    """The provider's name for it. A node's name may be used again for another machine."""
    node: str
    pool: str
