"""The marks with which a platform announces maintenance of a Node. Pure."""

import contextlib
import re
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

from nodeward_common.text import one_line
from nodeward_controller.model.nodes.observations import Announcement
from nodeward_controller.schedulers.kubernetes.api import Json
from nodeward_controller.schedulers.kubernetes.claims import AWS, AWS_MAINTENANCE_TAINT

_GKE_TIME = "cloud.google.com/scheduled-maintenance-time"
_ORACLE = "oci.oraclecloud.com/host.maintenance."
_AKS_CONDITION = "VMEventScheduled"
_AKS_EVENT = re.compile(r"\b(Freeze|Reboot|Redeploy|Preempt|Terminate)")
_AKS_TIME = re.compile(r"\d\d? [A-Z][a-z]{2} 2\d{3} \d\d:\d\d:\d\d GMT")


def announcement(
    labels: Mapping[str, str], taints: Sequence[Json], conditions: Mapping[str, Json]
) -> Announcement | None:
    if (seconds := labels.get(_GKE_TIME)) is not None:
        at = datetime.fromtimestamp(int(seconds), UTC) if re.fullmatch(r"[0-9]{10}", seconds) else None
        return Announcement("GKE", "maintenance", at)
    if (condition := conditions.get(_AKS_CONDITION)) and condition["status"] == "True":
        return _of_aks(f"{condition.get('message', '')} {condition.get('reason', '')}")
    if labels.get(f"{_ORACLE}state") == "SCHEDULED":
        more = one_line(", ".join(filter(None, (labels.get(_ORACLE + key) for key in ("action", "reason")))), 130)
        return Announcement("Oracle Cloud", f"maintenance ({more})" if more else "maintenance")
    if any(taint["key"] == AWS_MAINTENANCE_TAINT for taint in taints):
        return Announcement(AWS, "maintenance")
    return None


def _of_aks(text: str) -> Announcement:
    """It begins like `Redeploy Scheduled: Thu, 29 Oct 2026 14:34:26 GMT`. A Freeze only pauses the machine briefly."""
    event, at = found[1] if (found := _AKS_EVENT.search(text)) else None, None
    if time := _AKS_TIME.search(text):
        with contextlib.suppress(ValueError):
            at = parsedate_to_datetime(time[0])
    return Announcement("AKS", f"a {event}" if event else "maintenance", at, stops_work=event != "Freeze")
