"""Outside signals: check results that do not come from a node's agent. docs/signals.md has the rules."""

import functools
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from nodeward_common.protocol.health import SEVERITY, Status
from nodeward_controller.model.intent import TEST_CHECK, TEST_SOURCE, StoredCheck
from nodeward_controller.model.nodes.observations import BUILT_IN, Check

MOST_CHECKS = 32
"""From one source, on one node."""

OUR_CONDITION = "NodewardHealthy"
RESERVED = (*BUILT_IN, OUR_CONDITION, "agent", "scheduler", "gpu-lost", "validate", "asked-for", "default")
"""Policy, ladders and problems give these names a meaning of their own."""


def configurable(name: str) -> str:
    """For the name that a config gives to a source's check."""
    if name in RESERVED:
        raise ValueError(f"{name} is the name of one of Nodeward's own checks or conditions")
    if not re.fullmatch(r"\w[\w./-]{0,99}", name, re.ASCII):
        raise ValueError(f"{name[:80]!r} cannot name a check: use up to 100 letters, digits and . _ / -")
    return name


def updated(known: Sequence[Check], source: str, seen: Sequence[Check]) -> tuple[Check, ...]:
    """A node's signals after a complete read of one source. One that has become unknown is not known to have passed."""
    if not (known or seen):
        return ()
    failing = {each.name for each in known if each.source == source and each.is_unresolved}
    new = [
        replace(each, source=source, was_failing=each.status is Status.UNKNOWN and each.name in failing)
        for each in seen
    ]
    # Past the limit, newcomers must not push out a check that keeps a hold.
    kept = sorted(_worst_of_each(new), key=lambda each: (each.name not in failing, -_weight(each)))[:MOST_CHECKS]
    others = (each for each in known if each.source != source)
    return _shared(tuple(sorted((*others, *kept), key=lambda each: (each.name, each.source))))


def as_of_now(
    observed: Iterable[Check], stored: Iterable[StoredCheck], problems: Mapping[str, str | None], now: float
) -> Iterator[Check]:
    """`problems` says of each source why it cannot be read."""
    for check in observed:
        yield _unknown(check, f"{check.source} cannot be read") if problems.get(check.source) else check
    for result in stored:
        check = Check(result.name, result.status, result.message, source=result.source)
        yield _unknown(check, "its result is past its ttl") if result.has_expired(now) else check


@functools.lru_cache(1024)  # so that nodes that are alike share the result
def beside(own: tuple[Check, ...], signals: tuple[Check, ...]) -> tuple[Check, ...]:
    """The node's own checks, and then the signals. One that has the name of another gets its source before it."""
    taken = {*RESERVED, *(each.name for each in own)}
    renamed = (
        replace(each, name=qualified(each)) if each.name in taken or _is_named_as_a_test(each) else each
        for each in signals
    )
    return (*own, *sorted(_worst_of_each(renamed), key=lambda each: each.name))


def qualified(check: Check | StoredCheck) -> str:
    return f"{check.source}:{check.name}"


def next_expiry(stored: Iterable[StoredCheck], now: float) -> float:
    return min((each.expires_at for each in stored if each.expires_at and each.expires_at > now), default=math.inf)


def _is_named_as_a_test(check: Check) -> bool:
    """An alert's name may have a colon, and the policy does not wait to confirm a test's result."""
    return check.name.startswith(TEST_CHECK) and check.source != TEST_SOURCE


def _unknown(check: Check, why: str) -> Check:
    if check.status is not Status.FAIL:
        return replace(check, status=Status.UNKNOWN, message=why)
    message = f"{why}; it was failing" + (f": {check.message}" if check.message else "")
    return replace(check, status=Status.UNKNOWN, message=message, was_failing=True)


def _worst_of_each(checks: Iterable[Check]) -> list[Check]:
    """So that no source can pass a check that another fails."""
    by_name: dict[str, Check] = {}
    for check in checks:
        by_name[check.name] = max(by_name.get(check.name, check), check, key=_weight)
    return list(by_name.values())


def _weight(check: Check) -> int:
    return SEVERITY[check.status] if check.counts else 0


@functools.lru_cache(1024)
def _shared(checks: tuple[Check, ...]) -> tuple[Check, ...]:
    """Most nodes have the same ones."""
    return checks
