"""A BMC that speaks Redfish. It logs in with each request, as a BMC has few sessions and a crash would leak one."""

import asyncio
import base64
import contextlib
import ssl
from collections.abc import AsyncIterator
from http import HTTPStatus
from typing import TypeVar
from uuid import UUID

import aiohttp
from pydantic import AliasPath, BaseModel, Field, ValidationError

from nodeward_common.text import describe, one_line
from nodeward_controller.model.nodes import system_uuid
from nodeward_controller.providers.base import ProviderError
from nodeward_controller.providers.bmc.base import BmcMisconfigured, manages_another
from nodeward_controller.providers.bmc.config import PowerConfig

_TIMEOUT = aiohttp.ClientTimeout(total=30)
_LARGEST_REPLY = 2**20
_MOST_SYSTEMS = 32
_CHANGES_WITHIN = 120.0
_LOOK_EVERY = 1.0
_RESET = ("Actions", "#ComputerSystem.Reset")

Reply = TypeVar("Reply", bound=BaseModel)


class _Link(BaseModel):
    path: str = Field(validation_alias="@odata.id")


class _Systems(BaseModel):
    members: list[_Link] = Field(validation_alias="Members", max_length=_MOST_SYSTEMS)


class _System(_Link):
    uuid: str | None = Field(None, validation_alias="UUID")
    power: str | None = Field(None, validation_alias="PowerState")
    reset_path: str | None = Field(None, validation_alias=AliasPath(*_RESET, "target"))
    reset_types: list[str] = Field([], validation_alias=AliasPath(*_RESET, "ResetType@Redfish.AllowableValues"))


class _Error(BaseModel):
    message: str = Field(validation_alias=AliasPath("error", "message"))


class Redfish:
    def __init__(self, config: PowerConfig, address: str) -> None:
        self.address = address
        self._config = config

    async def is_on(self, uuid: UUID) -> bool:
        async with self._client() as client:
            return (await client.system(uuid)).power != "Off"

    async def cycle(self, uuid: UUID) -> None:
        async with self._client() as client:
            system = await client.system(uuid)
            if system.power != "Off":
                if "PowerCycle" in system.reset_types:
                    return await client.reset(system, "PowerCycle")
                await client.reset(system, "ForceOff")  # ForceRestart would leave the GPUs powered
            return await _turn_on_once_off(client, system)

    @contextlib.asynccontextmanager
    async def _client(self) -> AsyncIterator["_Client"]:
        config = self._config
        try:
            tls = not config.insecure_skip_tls_verify and ssl.create_default_context(cafile=config.ca_file)
        except OSError as error:
            raise BmcMisconfigured(f"cannot use {config.ca_file}: {describe(error)}") from None
        password = config.password()
        login = base64.b64encode(f"{config.username}:{password}".encode()).decode()
        headers = {"Authorization": f"Basic {login}"}
        connector = aiohttp.TCPConnector(ssl=tls, force_close=True)
        async with aiohttp.ClientSession(connector=connector, headers=headers, timeout=_TIMEOUT) as session:
            yield _Client(session, self.address.rstrip("/"), (login, password))


async def _turn_on_once_off(client: "_Client", system: _System) -> None:
    """A BMC that is busy changing the power often fails a request or two, and must not leave the machine off."""
    on = "ForceOn" if "ForceOn" in system.reset_types and "On" not in system.reset_types else "On"
    problem = "it did not turn the machine off"
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(_CHANGES_WITHIN):
            while True:
                try:
                    if (await client.get(system.path, _System)).power == "Off":
                        return await client.reset(system, on)
                except BmcMisconfigured:
                    raise
                except ProviderError as error:
                    problem = f"the machine may be left off: {error}"
                await asyncio.sleep(_LOOK_EVERY)
    raise ProviderError(problem)


class _Client:
    def __init__(self, session: aiohttp.ClientSession, origin: str, secrets: tuple[str, ...]) -> None:
        self._session = session
        self._origin = origin
        self._secrets = secrets

    async def system(self, uuid: UUID) -> _System:
        """It may also list a GPU board, or the other machines of a chassis."""
        members = (await self.get("/redfish/v1/Systems", _Systems)).members
        systems = [await self.get(member.path, _System) for member in members]
        shown = [system_uuid.parse(system.uuid) for system in systems]
        ours = [system for system, its in zip(systems, shown, strict=True) if its and system_uuid.is_same(uuid, its)]
        if not ours:
            raise manages_another(uuid, shown)
        if len(ours) > 1:
            raise BmcMisconfigured(f"{len(ours)} of its systems have the UUID {uuid}")
        if not ours[0].reset_path:
            raise BmcMisconfigured("it offers no reset")
        return ours[0]

    async def reset(self, system: _System, reset_type: str) -> None:
        await self._request("POST", system.reset_path or "", {"ResetType": reset_type})

    async def get(self, path: str, model: type[Reply]) -> Reply:
        try:
            return model.model_validate_json(await self._request("GET", path))
        except ValidationError:
            raise ProviderError(self._safe(f"its answer for {path} is not Redfish's")) from None

    async def _request(self, method: str, path: str, body: object = None) -> bytes:
        if not path.startswith("/"):  # neither a link nor a redirect may take the password elsewhere
            raise BmcMisconfigured("it links to another server")
        try:
            async with self._session.request(method, self._origin + path, json=body, allow_redirects=False) as reply:
                content = b""
                while len(content) <= _LARGEST_REPLY and (chunk := await reply.content.readany()):
                    content += chunk
        except aiohttp.ClientConnectorCertificateError as error:
            cause = getattr(error.certificate_error, "verify_message", "")
            raise BmcMisconfigured(f"its certificate is not trusted ({cause}); see power.ca_file") from None
        except (aiohttp.ClientError, TimeoutError, ValueError) as error:
            raise ProviderError(self._safe(f"it does not answer: {describe(error)}")) from None
        if reply.status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
            raise BmcMisconfigured(f"it refuses the user or the password, with {reply.status}")
        if reply.status >= HTTPStatus.MULTIPLE_CHOICES:
            raise ProviderError(self._safe(f"it answered {reply.status} to {method} {path}{_explanation(content)}"))
        return content

    def _safe(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, "***")
        return one_line(text, 400)


def _explanation(content: bytes) -> str:
    try:
        return f": {_Error.model_validate_json(content).message}"
    except ValidationError:
        return ""
