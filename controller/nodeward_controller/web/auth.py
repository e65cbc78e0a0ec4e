"""Bearer tokens and their roles."""

import hashlib
import logging
import os
import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path

from nodeward_common.config import ConfigError, read_secret
from nodeward_common.local import ADMIN_TOKEN, state_folder
from nodeward_controller.config import TokenConfig

log = logging.getLogger(__name__)


class Role(IntEnum):
    VIEWER = 1
    OPERATOR = 2
    ADMIN = 3


class Forbidden(Exception):
    pass


@dataclass(frozen=True, slots=True)
class Caller:
    name: str
    role: Role

    def require(self, role: Role) -> None:
        if self.role < role:
            raise Forbidden(f"this needs the role {role.name.lower()}, and {self.name} has {self.role.name.lower()}")


class Tokens:
    """Looked up by digest, so that the time a lookup takes says nothing about any token."""

    def __init__(self, configured: Sequence[TokenConfig]) -> None:
        self._callers: dict[bytes, Caller] = {}
        for token in configured:
            self._add(token.token_file, Caller(token.name, Role[token.role.upper()]))
        if not configured:
            self._add(_local_admin_token(), Caller("admin", Role.ADMIN))

    def identify(self, authorization: str) -> Caller | None:
        scheme, _, token = authorization.partition(" ")
        return self._callers.get(_digest(token.strip())) if scheme.lower() == "bearer" else None

    def _add(self, path: Path, caller: Caller) -> None:
        if (other := self._callers.setdefault(_digest(read_secret(path)), caller)) is not caller:
            raise ConfigError(f"{path}: the tokens {other.name} and {caller.name} are the same")


def _digest(token: str) -> bytes:
    return hashlib.sha256(token.encode(errors="replace")).digest()


def _local_admin_token() -> Path:
    path = state_folder() / ADMIN_TOKEN
    try:
        if not path.exists() or not path.stat().st_size:
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600), "w") as file:
                file.write(secrets.token_urlsafe(32) + "\n")
    except OSError as error:
        raise ConfigError(f"cannot write an admin token to {path}: {error.strerror}; configure [[tokens]]") from None
    log.info("no tokens are configured, so the admin token is the one in %s", path)
    return path
