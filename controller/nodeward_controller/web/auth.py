"""Bearer tokens and their roles."""

import asyncio
import contextlib
import hashlib
import hmac
import logging
import os
import secrets
from collections.abc import AsyncIterator, Sequence
from dataclasses import asdict, dataclass, replace
from datetime import timedelta
from enum import IntEnum
from pathlib import Path
from typing import Self, cast

from nodeward_common.api import resources
from nodeward_common.api.resources import RoleName
from nodeward_common.config import ConfigError, read_secret
from nodeward_common.runtime.local import ADMIN_TOKEN, state_folder
from nodeward_controller.clock import Clock
from nodeward_controller.config import TokenConfig
from nodeward_controller.model.errors import Forbidden, Refused
from nodeward_controller.model.nodes.selection import unknown
from nodeward_controller.model.reasons import Code
from nodeward_controller.model.server.confinement import Confinement, Scope
from nodeward_controller.model.server.tokens import IssuedToken
from nodeward_controller.store.changes import Changes
from nodeward_controller.store.store import Store

log = logging.getLogger(__name__)

MOST_TOKENS = 200


class Role(IntEnum):
    NONE = 0
    """Of a route that checks for itself who calls it."""
    ANY = 1
    """Of a route that every token may call."""
    REPORTER = 2
    VIEWER = 3
    OPERATOR = 4
    ADMIN = 5

    def includes(self, other: "Role") -> bool:
        """A reporter cannot read, and a viewer cannot report."""
        return self >= other and (self, other) != (Role.VIEWER, Role.REPORTER)

    @property
    def label(self) -> RoleName:
        return cast(RoleName, self.name.lower())


@dataclass(frozen=True, slots=True)
class Caller:
    name: str
    role: Role
    confinement: Confinement = Confinement()  # noqa: RUF009 - it is frozen

    @classmethod
    def of(cls, token: TokenConfig | IssuedToken) -> Self:
        return cls(token.name, Role[token.role.upper()], Confinement(token.only_cluster, token.only_pool))

    def require(self, role: Role, scope: Scope = Scope.POOL) -> None:
        if not self.role.includes(role):
            needed = "reporter or operator" if role is Role.REPORTER else role.label
            raise Forbidden(f"this needs the role {needed}, and {self.name} has {self.role.label}")
        if self.confinement.scope < scope:
            reach = "the whole cluster" if scope is Scope.CLUSTER else "all clusters"
            raise Forbidden(f"this needs a token for {reach}, and {self.name} is confined to {self.confinement}")

    def identity(self) -> resources.Identity:
        only = self.confinement
        return resources.Identity(name=self.name, role=self.role.label, only_cluster=only.cluster, only_pool=only.pool)


class TokenRefusal(Code):
    TOKEN_EXISTS = "there is a token named {name} already"
    TOO_MANY_TOKENS = "there are {limit} tokens already, which is the limit; revoke one"
    TOKEN_IN_CONFIG = "the token {name} comes from the controller's config; remove it there and reload"


class Tokens:
    """Those of the config, and those made through the API. Only their digests are kept."""

    def __init__(self, configured: Sequence[TokenConfig], store: Store, clock: Clock) -> None:
        self._store = store
        self._clock = clock
        self.configured = configured_tokens(configured)
        self._issued: dict[str, IssuedToken] = {}
        self._changing = asyncio.Lock()

    async def load(self) -> None:
        async with self._changing:
            await self._read()

    def identify(self, authorization: str) -> Caller | None:
        scheme, _, secret = authorization.partition(" ")
        if scheme.lower() != "bearer":
            return None
        digest = _digest(secret.strip())
        known = self.configured | {each.digest: Caller.of(each) for each in self._valid()}
        matches = [caller for other, caller in known.items() if hmac.compare_digest(other, digest)]
        return matches[0] if matches else None

    def all(self) -> list[resources.Token]:
        configured = self.configured.values()
        return [
            *(resources.Token(**each.identity().model_dump(), source="config") for each in configured),
            *map(_view, self._issued.values()),
        ]

    async def create(
        self, name: str, role: RoleName, lifetime: float | None, actor: str, only: Confinement
    ) -> resources.NewToken:
        async with self._alone():
            if any(each.name == name for each in self.configured.values()) or self._valid_named(name):
                raise Refused(TokenRefusal.TOKEN_EXISTS(name=name))
            if len(self._valid()) >= MOST_TOKENS:
                raise Refused(TokenRefusal.TOO_MANY_TOKENS(limit=MOST_TOKENS))
            secret, now = f"nw_{secrets.token_urlsafe(32)}", self._clock.wall()
            expires_at = None if lifetime is None else now + timedelta(seconds=lifetime)
            issued = IssuedToken(_digest(secret), name, role, actor, now, expires_at)
            token = await self._save(replace(issued, only_cluster=only.cluster, only_pool=only.pool))
        log.info(
            "%s created the token %s, with the role %s%s", actor, name, role, f" in {only}" if only.cluster else ""
        )
        return resources.NewToken(**dict(token), secret=secret)

    async def revoke(self, name: str, actor: str) -> resources.Token:
        async with self._alone():
            if not (valid := self._valid_named(name)):
                if any(each.name == name for each in self.configured.values()):
                    raise Refused(TokenRefusal.TOKEN_IN_CONFIG(name=name))
                raise unknown("valid token", [name], [each.name for each in self._valid()])
            token = await self._save(replace(valid, revoked_by=actor, revoked_at=self._clock.wall()))
        log.info("%s revoked the token %s", actor, name)
        return token

    async def _read(self) -> None:
        self._issued = {token.digest: token for token in await self._store.tokens()}

    @contextlib.asynccontextmanager
    async def _alone(self) -> AsyncIterator[None]:
        """With the tokens as they are stored, and no controller changing them."""
        async with self._changing, self._store.alone("tokens"):
            await self._read()
            yield

    def _valid(self) -> list[IssuedToken]:
        now = self._clock.wall()
        return [token for token in self._issued.values() if token.is_valid(now)]

    def _valid_named(self, name: str) -> IssuedToken | None:
        return next((token for token in self._valid() if token.name == name), None)

    async def _save(self, token: IssuedToken) -> resources.Token:
        await self._store.commit(Changes(tokens={token.digest: token}))
        self._issued[token.digest] = token
        return _view(token)


def configured_tokens(configs: Sequence[TokenConfig]) -> dict[str, Caller]:
    """With none in the config, there is a local admin token, which is written if need be."""
    return read_tokens(configs) or {_digest(read_secret(_local_admin_token())): Caller("admin", Role.ADMIN)}


def read_tokens(configs: Sequence[TokenConfig]) -> dict[str, Caller]:
    """By digest."""
    callers: dict[str, Caller] = {}
    for token in configs:
        caller = Caller.of(token)
        if (other := callers.setdefault(_digest(read_secret(token.token_file)), caller)) is not caller:
            raise ConfigError(f"{token.token_file}: the tokens {other.name} and {caller.name} are the same")
    return callers


def _view(token: IssuedToken) -> resources.Token:
    return resources.Token.model_validate(asdict(token) | {"source": "api"})


def _digest(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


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
