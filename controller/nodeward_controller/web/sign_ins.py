"""A limit on failed sign-ins, which locks out nobody who has signed in from that address before."""

import hashlib
import logging
from collections import OrderedDict
from collections.abc import Callable
from typing import Generic, TypeVar

from nodeward_controller.clock import Clock
from nodeward_controller.model.errors import TooOften
from nodeward_controller.model.server.allowances import Allowances

log = logging.getLogger(__name__)

Caller = TypeVar("Caller")

_FAILURES_A_MINUTE = 30
_REMEMBERED = 10_000


class SignIns(Generic[Caller]):
    """Many people may share a proxy's address, so one who repeats a stale token uses up only that token's allowance."""

    def __init__(self, identify: Callable[[str], Caller | None], clock: Clock) -> None:
        self._identify = identify
        self._clock = clock
        self._tried: OrderedDict[tuple[str, bytes], None] = OrderedDict()
        self._failures = Allowances(_FAILURES_A_MINUTE, refill_in=60)
        self._warnings = Allowances(1, refill_in=600)

    def identify(self, authorization: str, address: str) -> Caller | None:
        """Past the limit a new token is not even looked at, or the answer would still tell a right guess."""
        if not authorization:
            return None
        attempt = address, hashlib.sha256(authorization.encode(errors="replace")).digest()
        payer = attempt if attempt in self._tried else address
        if payer is address:
            self._refuse_if_spent(payer, address)
        self._remember(attempt)
        if caller := self._identify(authorization):
            return caller
        self._refuse_if_spent(payer, address)
        self._failures.spend(payer, self._clock.now())
        return None

    def _refuse_if_spent(self, payer: object, address: str) -> None:
        if wait := self._failures.wait(payer, now := self._clock.now()):
            if self._warnings.spend(address, now):
                log.warning("too many sign-ins from %s have failed", address)
            raise TooOften(f"too many sign-ins from {address} have failed; check the token", wait)

    def _remember(self, attempt: tuple[str, bytes]) -> None:
        self._tried[attempt] = None
        self._tried.move_to_end(attempt)
        if len(self._tried) > _REMEMBERED:
            self._tried.popitem(last=False)
