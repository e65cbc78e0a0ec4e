"""SUNK, which runs Slurm's nodes as Kubernetes pods: its two modes, and the resource that one of them has."""

import re
from dataclasses import dataclass
from enum import StrEnum

Version = tuple[int, int, int]

_FIRST_SELF_SERVICE: Version = (8, 0, 0)
_VERSION = re.compile(r"[vV]?([0-9]{1,9})(?:\.([0-9]{1,9}))?(?:\.([0-9]{1,9}))?(?:[-+][0-9A-Za-z.+-]+)?")


class SunkMode(StrEnum):
    SELF_SERVICE = "self-service"
    """CoreWeave runs it from one SunkCluster resource, which owns the node counts."""
    STANDARD = "standard"
    """The team runs the Helm charts, whose values own the node counts."""


@dataclass(frozen=True, slots=True)
class NodeGroup:
    name: str
    instance_type: str
    count: int
    control_plane: bool
    """Its nodes run no slurmd."""


@dataclass(frozen=True, slots=True)
class SunkCluster:
    namespace: str
    name: str
    version: str | None
    groups: tuple[NodeGroup, ...]
    ever_ready: bool
    in_progress: str | None
    """What it is still working on, as a sentence."""
    trouble: str | None
    """What is wrong with it, as a sentence."""


def parse_version(text: str) -> Version:
    """Raises ValueError. A suffix such as `-rc.1` plays no part."""
    if not (match := _VERSION.fullmatch(text.strip())):
        raise ValueError(f"{text[:80]!r} is not a SUNK version; write it like 8.0 or v7.3.1")
    return int(match[1]), int(match[2] or 0), int(match[3] or 0)


def self_service_obstacles(version: str | None, *, outside_coreweave: bool) -> list[str]:
    """Why Self-Service cannot run here; nothing if it can. Raises ValueError if the version is none."""
    obstacles = []
    if version is not None and parse_version(version) < _FIRST_SELF_SERVICE:
        obstacles.append(f"Self-Service needs SUNK 8.0 or later, not {version.strip()}")
    if outside_coreweave:
        obstacles.append("Self-Service runs only on CoreWeave")
    return obstacles
