"""When the certificates that the controller shows and is shown expire. The nodes watch their own."""

import asyncio
import contextlib
import ssl
from typing import Any, NoReturn
from urllib.parse import urlsplit

from nodeward_common.mqtt.link import BrokerConfig
from nodeward_common.pki.validity import Validity
from nodeward_controller.clock import Clock
from nodeward_controller.config import ControllerConfig
from nodeward_controller.web.tls import Tls

_LOOK_EVERY = 3600.0
_LOOK_AGAIN_AFTER = 60.0  # while one is expiring or the broker is away, so that an alert soon follows the facts
_PATIENCE = 5.0
_TLS_PORT = 8883


class CertificateWatch:
    def __init__(self, config: ControllerConfig, tls: Tls | None, clock: Clock) -> None:
        self._config = config
        self._tls = tls
        self._clock = clock
        self._seen: dict[str, Validity] = {}

    @property
    def certificates(self) -> dict[str, Validity]:
        """By what each is for. One that could not be read again stays as it last was."""
        return ({"api": self._tls.validity} if self._tls else {}) | self._seen

    async def run(self) -> NoReturn:
        while True:
            is_complete = await self.look()
            is_calm = is_complete and not any(each.is_expiring(self._clock.wall()) for each in self._seen.values())
            await asyncio.sleep(_LOOK_EVERY if is_calm else _LOOK_AGAIN_AFTER)

    async def look(self) -> bool:
        """Returns whether every broker has answered."""
        broker, enroll = self._config.broker, self._config.enroll
        files = {
            "controller": broker.cert_file if broker else None,
            "enrollment CA": enroll.pki_dir / "ca.crt" if enroll else None,
        }
        for name, path in files.items():
            with contextlib.suppress(OSError):
                self._seen |= {name: await asyncio.to_thread(Validity.of_file, path)} if path else {}
        if not (broker and broker.uses_tls):
            return True
        return all(await asyncio.gather(*(self._look_at_broker(broker, url) for url in broker.urls)))

    async def _look_at_broker(self, broker: BrokerConfig, url: str) -> bool:
        """By a handshake of its own, as the feed's connection may be older than the broker's certificate."""
        host, port = urlsplit(url).hostname, urlsplit(url).port or _TLS_PORT
        try:
            async with asyncio.timeout(_PATIENCE):
                context = await asyncio.to_thread(broker.tls_context)
                _, writer = await asyncio.open_connection(host, port, ssl=context)
        except OSError:  # the feed says why
            return False
        shown = writer.get_extra_info("peercert")
        writer.close()
        self._seen[f"broker at {host}:{port}"] = Validity.of_decoded(shown)
        if context and (issuer := _issuer(shown, context)):
            self._seen["broker's CA"] = issuer
        return True


def _issuer(certificate: dict[str, Any], context: ssl.SSLContext) -> Validity | None:
    """A `ca_file` may be a bundle, whose other members can expire with no harm."""
    issuers = (Validity.of_decoded(each) for each in context.get_ca_certs() if each["subject"] == certificate["issuer"])
    return max(issuers, key=lambda each: each.expires_at, default=None)
