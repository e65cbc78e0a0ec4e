"""How long operations took, as a histogram."""

import math
from dataclasses import dataclass, field

_BOUNDS = (1, 5, 30, 120, 600, 1800, 7200, 28800, 86400, math.inf)


@dataclass(slots=True)
class Timings:
    total: float = 0.0
    within: dict[float, int] = field(default_factory=lambda: dict.fromkeys(_BOUNDS, 0))

    def add(self, seconds: float) -> None:
        self.total += seconds
        for bound in self.within:
            self.within[bound] += seconds <= bound
