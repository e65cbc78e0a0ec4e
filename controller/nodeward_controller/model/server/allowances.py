"""A rate limit for each of many senders."""

from collections import deque
from collections.abc import Hashable


class Allowances:
    """Each sender has `burst` to spend, which refills evenly. One whose allowance is full takes no memory."""

    def __init__(self, burst: int, refill_in: float) -> None:
        self._cost = refill_in / burst
        self._refill_in = refill_in
        self._full_at: dict[Hashable, float] = {}
        self._to_sweep: deque[Hashable] = deque()

    def wait(self, sender: Hashable, now: float) -> float:
        """How long until it can spend."""
        return max(0.0, self._full_at.get(sender, now) - now + self._cost - self._refill_in)

    def spend(self, sender: Hashable, now: float) -> bool:
        self._sweep(now)
        full_at = max(now, self._full_at.get(sender, now)) + self._cost
        if allowed := full_at - now <= self._refill_in:
            if sender not in self._full_at:
                self._to_sweep.append(sender)
            self._full_at[sender] = full_at
        return allowed

    def _sweep(self, now: float) -> None:
        """Two for each that may come, so that names that come and go cannot pile up."""
        for _ in range(min(2, len(self._to_sweep))):
            if self._full_at[sender := self._to_sweep.popleft()] > now:
                self._to_sweep.append(sender)
            else:
                del self._full_at[sender]
