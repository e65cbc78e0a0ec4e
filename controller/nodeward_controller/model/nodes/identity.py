"""What tells one machine from another that has had the same node name."""

from dataclasses import dataclass
from typing import Self


@dataclass(frozen=True, slots=True)
class MachineIdentity:
    """The most lasting first: reinstalling a machine changes only the last. What is not known is empty."""

    provider_id: str = ""
    system_uuid: str = ""
    machine_id: str = ""

    def __bool__(self) -> bool:
        return bool(self.most_lasting)

    @property
    def most_lasting(self) -> str:
        return self.provider_id or self.system_uuid or self.machine_id

    def known(self) -> dict[str, str]:
        return {name: value for name in self.__match_args__ if (value := getattr(self, name))}

    def is_another_than(self, other: Self) -> bool:
        """The most lasting identifier that both have decides."""
        for name in self.__match_args__:
            if (ours := getattr(self, name)) and (theirs := getattr(other, name)):
                return bool(ours != theirs)
        return False

    def updated(self, seen: Self) -> Self:
        return type(self)(**self.known() | seen.known()) if self else seen


UNIDENTIFIED = MachineIdentity()
