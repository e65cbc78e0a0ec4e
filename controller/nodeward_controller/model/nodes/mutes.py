"""Checks that a person has had disregarded for a time, and what that leaves of a result."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from nodeward_common.text import one_line
from nodeward_controller.model.nodes.observations import Check


@dataclass(frozen=True, slots=True)
class MuteScope:
    """Each part that is set narrows it."""

    check: str
    nodes: frozenset[str] = frozenset()
    pool: str | None = None
    code: int | None = None

    def includes(self, check: str, node: str, pool: str) -> bool:
        return check == self.check and self.pool in (None, pool) and (not self.nodes or node in self.nodes)


@dataclass(frozen=True, slots=True)
class Mute:
    scope: MuteScope
    fatal: bool
    """It covers fatal findings too."""
    reason: str
    actor: str
    expires_at: float

    def covers(self, code: int | None, *, fatal: bool) -> bool:
        return self.scope.code in (None, code) and (self.fatal or not fatal)

    def summary(self, nodes: str) -> str:
        """`nodes` is its scope's as a hostlist."""
        scope = self.scope
        parts = (
            scope.check,
            scope.code is not None and f"with code {scope.code}",
            bool(nodes) and f"on {one_line(nodes, 200)}",
            scope.pool and f"in pool {scope.pool}",
            self.fatal and "(fatal findings too)",
        )
        return " ".join(part for part in parts if isinstance(part, str))


def apply(mutes: Iterable[Mute], check: Check, node: str, pool: str) -> Check:
    """A check is muted only if every finding that gives it its status is."""
    if not (mutes := [each for each in mutes if each.scope.includes(check.name, node, pool)]):
        return check
    findings = check.findings or ((None, False),)
    if check.fatal and not any(fatal for _, fatal in findings):  # it does not say which is
        findings = tuple((code, True) for code, _ in findings)
    heeded = [fatal for code, fatal in findings if not any(each.covers(code, fatal=fatal) for each in mutes)]
    return replace(check, fatal=check.fatal and any(heeded)) if heeded else replace(check, muted=True)
