"""Which of SUNK's two modes suits a new cluster."""

from collections.abc import Iterable
from dataclasses import dataclass

from nodeward_common.text import did_you_mean
from nodeward_controller.model.clusters.sunk import SunkMode, self_service_obstacles
from nodeward_controller.model.errors import Invalid

_REQUIRE_STANDARD = {
    "custom-images": "Self-Service runs only CoreWeave's images",
    "ldap": "Self-Service takes its users from SCIM only",
    "plugin-files": "Self-Service cannot carry plugin files such as job_submit.lua",
    "node-affinity": "Self-Service has no setting for node affinity",
    "own-pipeline": "Self-Service is deployed by CoreWeave, not by your Helm or ArgoCD",
}
_FAVOUR_SELF_SERVICE = {
    "managed-control-plane": "a control plane that CoreWeave runs",
    "guided-start": "a guided start",
    "cloud-console": "management from the Cloud Console",
    "single-resource": "one resource that describes the whole cluster",
}
_MET_BY_BOTH = (
    "slurm-config",
    "rest-api",
    "prolog-epilog",
    "s6",
    "pyxis-enroot",
    "docker",
    "privileged",
    "pod-scheduler",
    "straggler-detection",
)
NEEDS = (*_REQUIRE_STANDARD, *_FAVOUR_SELF_SERVICE, *_MET_BY_BOTH)


@dataclass(frozen=True, slots=True)
class Advice:
    mode: SunkMode
    reasons: tuple[str, ...]
    """What decided it."""
    conflicts: tuple[str, ...]
    """The needs that this mode does not meet."""


def advise(
    needs: Iterable[str] = (), later: Iterable[str] = (), version: str | None = None, *, outside_coreweave: bool = False
) -> Advice:
    """Raises Invalid for an unknown need, or a version that is none."""
    now = [_known(need) for need in needs]
    wanted = dict.fromkeys([*now, *map(_known, later)])
    try:
        obstacles = self_service_obstacles(version, outside_coreweave=outside_coreweave)
    except ValueError as error:
        raise Invalid(str(error)) from None

    final = "; it is needed only later, but a cluster cannot change its mode"
    required = [
        f"{need}: {_REQUIRE_STANDARD[need]}{'' if need in now else final}"
        for need in wanted
        if need in _REQUIRE_STANDARD
    ]
    favoured = [
        f"{need}: only Self-Service has {_FAVOUR_SELF_SERVICE[need]}" for need in wanted if need in _FAVOUR_SELF_SERVICE
    ]
    if required or obstacles:
        return Advice(SunkMode.STANDARD, (*required, *obstacles), tuple(favoured))
    default = "nothing requires Standard, and Self-Service is the default"
    return Advice(SunkMode.SELF_SERVICE, tuple(favoured) or (default,), ())


def _known(given: str) -> str:
    need = given.strip().lower().replace("_", "-")
    if need in NEEDS:
        return need
    hint = did_you_mean(need, NEEDS) or f"; the needs are {', '.join(NEEDS)}"
    raise Invalid(f"{given[:80]!r} is not a known need{hint}")
