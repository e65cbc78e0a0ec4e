"""From a matched line to a fault."""

import re
from collections.abc import Callable

from nodeward_agent.checks.kernel.config import KernelConfig
from nodeward_agent.checks.kernel.matcher import LogMatch
from nodeward_agent.checks.kernel.rules import Code, shipped_codes
from nodeward_agent.faults import PCI_ADDRESS, Fault
from nodeward_common.pci import pci_slot

_CODE_NAMES = {"xid": "Xid", "sxid": "SXid"}
_UNLISTED = {"xid": "not in the Xid table", "sxid": "NVSwitch error"}
_MOST_GPUS = 256


class Judge:
    def __init__(self, config: KernelConfig, is_foreign_volume: Callable[[str], bool]) -> None:
        self._warn_for = config.warn_for
        self._is_foreign_volume = is_foreign_volume
        self._overrides = {"xid": config.xids, "sxid": config.sxids}
        self._codes = {
            (kind, int(code)): Code(**keys) for kind, table in shipped_codes().items() for code, keys in table.items()
        }
        self._unlisted = Code()
        # The driver names a GPU before its first Xid, which helps when NVML can no longer reach it.
        self._identities: dict[tuple[int, ...] | None, dict[str, str]] = {}

    def fault(self, match: LogMatch) -> Fault | None:
        rule, groups = match.rule, match.groups
        pci = groups["pci"].lower() if re.fullmatch(PCI_ADDRESS, groups.get("pci", "")) else None
        if rule.means == "identity" and pci and len(self._identities) < _MOST_GPUS:
            self._identities.setdefault(pci_slot(pci), {}).update({key: groups[key][:64] for key in groups})
        if rule.means in ("identity", "boot"):
            return None
        kind = rule.kind or match.name[:40]
        code = _number(groups.get("code"))
        device = groups.get("device", "")[:40] or None
        listed = self._codes.get((kind, code or 0), self._unlisted)
        verdict = self._overrides.get(kind, {}).get(code or 0) or rule.verdict or listed.verdict
        title = rule.title or listed.title or _UNLISTED.get(kind, match.name)
        if kind in _CODE_NAMES:
            title = f"{_CODE_NAMES[kind]} {code} ({title})"
        if rule.volume and device and verdict in ("fail", "fatal") and self._is_foreign_volume(device):
            verdict, title = "warn", f"{title}, on a pod's or a network volume"
        lasts = {"fatal": None, "fail": rule.lasts}.get(verdict, rule.lasts or listed.lasts or self._warn_for)
        identity = self._identities.get(pci_slot(pci), {})
        return Fault(
            check="kernel",
            kind=kind,
            verdict=verdict,
            title=title,
            evidence=match.message,
            code=code,
            pci=pci,
            device=device,
            on_gpu=rule.gpu,
            gpu_uuid=identity.get("uuid"),
            gpu_serial=identity.get("serial"),
            count=match.count * (_number(groups.get("count")) or 1),
            threshold=rule.threshold if verdict in ("ok", "warn") else 1,
            lasts=lasts,
        )


def _number(text: str | None) -> int | None:
    return int(text) if text and text.isdecimal() and len(text) < 10 else None
