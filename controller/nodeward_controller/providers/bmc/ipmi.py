"""A BMC that speaks IPMI 2.0, through ipmitool."""

import shutil
from uuid import UUID

from nodeward_controller.model.nodes import system_uuid
from nodeward_controller.providers import programs
from nodeward_controller.providers.base import ProviderError
from nodeward_controller.providers.bmc.base import BmcMisconfigured, manages_another
from nodeward_controller.providers.bmc.config import PowerConfig

_PORT = 623
_TIMEOUT = 60.0
_LONGEST_PASSWORD = 20
_GET_SYSTEM_GUID = ("raw", "0x06", "0x37")  # `mc guid` guesses at the order of the bytes, differently in each release


class Ipmi:
    def __init__(self, config: PowerConfig, address: str) -> None:
        self.address = address
        self._config = config

    async def is_on(self, uuid: UUID) -> bool:
        shown = system_uuid.parse("".join((await self._run(*_GET_SYSTEM_GUID)).split()))
        if not (shown and system_uuid.is_same(uuid, shown)):
            raise manages_another(uuid, [shown])
        return "Power is off" not in await self._run("chassis", "power", "status")

    async def cycle(self, uuid: UUID) -> None:
        await self._run("chassis", "power", "cycle" if await self.is_on(uuid) else "on")

    async def _run(self, *words: str) -> str:
        config, url, password = self._config, self._config.url(self.address), self._config.password().encode()
        if not shutil.which("ipmitool"):
            raise BmcMisconfigured("ipmitool is not installed on the controller's machine")
        if len(password) > _LONGEST_PASSWORD:
            raise BmcMisconfigured(f"{config.password_file}: an IPMI password has at most {_LONGEST_PASSWORD} bytes")
        server = ["-I", "lanplus", "-H", str(url.host), "-p", str(url.port or _PORT)]
        suite = ["-C", str(config.cipher_suite)] if config.cipher_suite else []
        # ps shows arguments and the environment, but not a pipe. Only -v tells a refused login from a dead BMC.
        login = ["-U", config.username, "-L", "OPERATOR", "-f", "/dev/stdin", "-v"]
        try:
            return await programs.run("ipmitool", ["ipmitool", *server, *suite, *login, *words], _TIMEOUT, password)
        except ProviderError as error:
            if "RAKP" in str(error):
                raise BmcMisconfigured("it refuses the user or the password") from None
            raise
