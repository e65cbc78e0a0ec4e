"""How much a counter has risen lately."""

from collections import deque

WINDOW = 600.0


class Trend:
    """The rise of one counter within the last ten minutes. What it held before the first reading is no rise."""

    def __init__(self) -> None:
        self._last: int | None = None
        self._rises: deque[tuple[float, int]] = deque()

    def rise(self, value: int, now: float) -> int:
        if self._last is not None and value > self._last:  # a fall means that someone reset the counter
            self._rises.append((now, value - self._last))
        self._last = value
        while self._rises and now - self._rises[0][0] > WINDOW:
            self._rises.popleft()
        return sum(amount for _, amount in self._rises)
