"""The RDMA ports that have been active in this boot, by their keys."""

from collections.abc import Sequence
from typing import Self

from pydantic import Field

from nodeward_agent.checks.infiniband.sysfs import Port
from nodeward_agent.state import Remembered


class Seen(Remembered):
    boot_id: str = ""
    best_rates: dict[str, float] = Field(default_factory=dict)
    """A port whose address was not stored stands under its name."""
    names: dict[str, str] = Field(default_factory=dict)

    def has(self, port: Port) -> bool:
        return port.key in self.best_rates or port.name in self.best_rates

    def after(self, ports: Sequence[Port]) -> Self:
        rates, names = dict(self.best_rates), dict(self.names)
        for port in ports:
            if port.active or self.has(port):
                best = max(rates.pop(port.name, 0), rates.get(port.key, 0))
                if _is_bond(port.name) != _is_bond(names.get(port.key, port.name)):  # a bond's rate is its own
                    best = 0
                rates[port.key], names[port.key] = max(best, (port.active and port.rate) or 0), port.name
        return self.model_copy(update={"best_rates": rates, "names": names})

    def absent(self, present: Sequence[Port]) -> list[str]:
        """Their last names. A bond stands at the address of a card's first port, for the others too."""
        keys, bonded = {port.key for port in present}, {_card(port.key) for port in present if _is_bond(port.name)}
        gone = [key for key in self.best_rates if key not in keys and _card(key) not in bonded]
        return sorted(self.names.get(key, key) for key in gone)


def _is_bond(name: str) -> bool:
    return "_bond" in name


def _card(key: str) -> str:
    return key.partition(".")[0]
