"""Retry delays that grow, with jitter so that a fleet does not come back in step."""

import random


class Backoff:
    def __init__(self, first: float, longest: float) -> None:
        self._first = first
        self._longest = longest
        self._ceiling = first

    def next_delay(self) -> float:
        delay = random.uniform(self._ceiling / 4, self._ceiling)
        self._ceiling = min(self._ceiling * 2, self._longest)
        return delay

    def reset(self) -> None:
        self._ceiling = self._first
