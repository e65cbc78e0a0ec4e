"""What Nodeward needs of Slurm, whether it is reached through its commands or through slurmrestd."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal, Protocol, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, model_validator

from nodeward_common.config import ReadableFile, Section

NodeUpdate = Literal["DRAIN", "UNDRAIN", "RESUME"]


class SlurmError(Exception):
    """Any failure, timeout or unusable reply, as one sentence that names the cause."""


def _rest_url(url: str) -> str:
    parts = urlsplit(url)
    if parts.username is not None:
        raise ValueError("must hold no user or password: set user and token_file instead")
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0 or parts.query or parts.fragment:
        raise ValueError(f"must be slurmrestd's address, such as http://slurm:6820, not {url!r}")
    return url.rstrip("/")


def _rest_version(version: str) -> str:
    if not (match := re.fullmatch(r"v0\.0\.([0-9]{2})", version)) or int(match[1]) < 38:
        raise ValueError(f"must be v0.0.38 or a later version, not {version!r}")
    return version


def _user(user: str) -> str:
    if not user or not user.isprintable():
        raise ValueError(f"must be a Slurm user's name, not {user!r}")
    return user


class SlurmAccess(Section):
    """How to reach Slurm. With neither `conf` nor `rest_url`, the commands find slurm.conf as they do for anyone."""

    conf: ReadableFile | None = None
    rest_url: Annotated[str, AfterValidator(_rest_url)] | None = None
    user: Annotated[str, AfterValidator(_user)] | None = None
    token_file: ReadableFile | None = None
    rest_version: Annotated[str, AfterValidator(_rest_version)] | None = None
    ca_file: ReadableFile | None = None

    @model_validator(mode="after")
    def _is_one_way(self) -> Self:
        if self.rest_url is None:
            for key in ("user", "token_file", "rest_version", "ca_file"):
                if getattr(self, key) is not None:
                    raise ValueError(f"{key} is for slurmrestd, and needs rest_url")
        elif self.conf:
            raise ValueError("set conf to use Slurm's commands or rest_url to use slurmrestd, not both")
        elif not (self.user and self.token_file):
            raise ValueError("rest_url needs user and token_file; `scontrol token` prints a token")
        elif self.ca_file and urlsplit(self.rest_url).scheme != "https":
            raise ValueError("ca_file needs a rest_url that starts with https://")
        return self


@dataclass(frozen=True, slots=True)
class SlurmNode:
    name: str
    base: str
    """Such as IDLE, MIXED, ALLOCATED or DOWN."""
    flags: frozenset[str]
    """Such as DRAIN, COMPLETING or NOT_RESPONDING."""
    reason: str
    """Empty for none. Some releases keep it after the drain has been lifted."""
    partitions: tuple[str, ...]
    comment: str
    gpus: int


@dataclass(frozen=True, slots=True)
class SlurmJob:
    id: int
    name: str
    user: str
    state: str
    """Such as RUNNING, SUSPENDED, COMPLETING or CONFIGURING."""
    nodes: frozenset[str]
    time_limit: float | None
    """Seconds; None is unlimited."""
    ends_at: float | None
    """Seconds since the epoch; None with no limit, or while the job is suspended."""
    requeueable: bool


class SlurmClient(Protocol):
    """Its methods raise SlurmError and nothing else, and may be called concurrently."""

    can_requeue: bool

    async def nodes(self) -> list[SlurmNode]:
        """All nodes, in one read."""

    async def jobs(self) -> list[SlurmJob]:
        """Every job that still occupies a node, in one read."""

    async def update(self, names: Sequence[str], state: NodeUpdate, reason: str | None = None) -> None:
        """Change the state of nodes that Slurm lists under just these names. DRAIN needs a reason.

        After an error some or all of them may have changed, or may yet: read them back.
        """

    async def delete(self, name: str) -> None:
        """Remove a dynamic node, unless it is gone already. One that slurm.conf names, or a job uses, is an error."""

    async def requeue(self, job_id: int) -> None: ...

    async def close(self) -> None: ...


def awaits_deletion(name: str, nodes: Sequence[SlurmNode]) -> bool:
    """Whether Slurm lists a dynamic node under just this name. Given ALL or a hostlist, it would delete them all."""
    node = next((node for node in nodes if node.name == name), None)
    if node and "DYNAMIC_NORM" not in node.flags:  # 22.05 would not refuse
        raise SlurmError("it is not a dynamic node; remove it from slurm.conf")
    return node is not None


def connect(access: SlurmAccess) -> SlurmClient:
    """Nothing is asked of Slurm until the first call."""
    # Imported here because both build on this module.
    from nodeward_controller.schedulers.slurm.commands import CommandClient
    from nodeward_controller.schedulers.slurm.rest import RestClient

    return RestClient(access) if access.rest_url else CommandClient(access.conf)
