"""From incidents and placements to their rows."""

from collections.abc import Iterable
from typing import Any

from nodeward_common.text import one_line
from nodeward_controller.model.incidents.incident import Incident
from nodeward_controller.model.incidents.jobs import search_keys
from nodeward_controller.model.incidents.placements import Placement

_LONGEST_KEY = 300


def row(incident: Incident, document: str) -> dict[str, Any]:
    return {
        "cluster": incident.cluster,
        "id": incident.id,
        "node": incident.node,
        "machine": incident.machine and one_line(incident.machine),
        "pool": incident.pool,
        "checks": _words(incident.checks),
        "category": incident.category,
        "outcome": incident.outcome,
        "began_at": incident.began_at.timestamp(),
        "confirmed_at": incident.confirmed_at.timestamp(),
        "ended_at": incident.ended_at and incident.ended_at.timestamp(),
        "seconds_in_service": incident.seconds_in_service,
        "needed_person": incident.needed_person,
        "gpu_count": incident.gpu_count,
        "serials": _words(gpu.serial for gpu in incident.gpus if gpu.serial),
        "jobs_hit": _words(job.uid for job in incident.jobs),
        "jobs_interrupted": _words(job.uid for job in incident.jobs if job.state.interrupted),
        "document": document,
    }


def keys(incident: Incident) -> list[dict[str, Any]]:
    names = {(kind, key(kind, name)) for kind, name in search_keys(incident)}
    return [{"cluster": incident.cluster, "kind": kind, "name": name, "incident": incident.id} for kind, name in names]


def key(kind: str, name: str) -> str:
    """kubectl takes `job/train` for `Job/train`."""
    return one_line(name.lower() if kind == "job" else name, _LONGEST_KEY)


def placement(stay: Placement) -> dict[str, Any]:
    return {name: getattr(stay, name) for name in Placement.__match_args__}


def _words(names: Iterable[str]) -> str:
    return " ".join(one_line(name, _LONGEST_KEY).replace(" ", "_") for name in dict.fromkeys(names))
