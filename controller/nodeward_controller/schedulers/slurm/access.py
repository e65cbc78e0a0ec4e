"""The settings that say how to reach Slurm."""

import re
from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, model_validator

from nodeward_common.config import ReadableFile, Section, server_address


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
    """The slurm.conf for Slurm's commands. By default they find it as they do for any user. `scontrol`, `sinfo` and
    `squeue` must be on the `PATH`."""
    rest_url: Annotated[str, server_address("slurmrestd", "http://slurm:6820", "token_file")] | None = None
    """slurmrestd's address. With it, the controller calls slurmrestd in place of the commands."""
    user: Annotated[str, AfterValidator(_user)] | None = None
    """The Slurm user to act as. It is required with `rest_url`."""
    token_file: ReadableFile | None = None
    """A file that holds that user's token, and is required with `rest_url`. It is read again, so the token can be
    rotated."""
    rest_version: Annotated[str, AfterValidator(_rest_version)] | None = None
    """The version of slurmrestd's API, `v0.0.38` or later. By default, the newest that the server has."""
    ca_file: ReadableFile | None = None
    """The CA for a `rest_url` that starts with `https://`. By default, the system's CAs are trusted."""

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
