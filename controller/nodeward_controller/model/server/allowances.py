"""A rate limit for each of many senders."""

from collections.abc import Hashable


class Allowances:
    """Each sender has `burst` to spend, which refills evenly. One whose allowance is full takes no memory."""

    def __init__(self, burst: int, refill_in: float) -> None:
        self._cost = refill_in / burst
        self._refill_in = refill_in
        self._full_at: dict[Hashable, float] = {}
        self._sweep_at = 0.0
        self._sweep_above = 0

    def wait(self, sender: Hashable, now: float) -> float:
        """How long until it can spend."""
        return max(0.0, self._full_at.get(sender, now) - now + self._cost - self._refill_in)

    def spend(self, sender: Hashable, now: float) -> bool:
        if now >= self._sweep_at or len(self._full_at) > self._sweep_above:  # names may come and go faster
            self._full_at = {other: time for other, time in self._full_at.items() if time > now}
            self._sweep_at, self._sweep_above = now + self._refill_in, 2 * len(self._full_at)
        full_at = max(now, self._full_at.get(sender, now)) + self._cost
        if allowed := full_at - now <= self._refill_in:
            self._full_at[sender] = full_at
        return allowed
