"""The API's certificate, and the authority for those of other controllers."""

import ssl

from nodeward_common.config import ConfigError
from nodeward_common.pki.validity import Validity
from nodeward_controller.config import TlsConfig


class Tls:
    def __init__(self, config: TlsConfig) -> None:
        self.context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        try:
            self.context.load_cert_chain(config.cert_file, config.key_file, password="")  # or OpenSSL would prompt
            self.validity = Validity.of_file(config.cert_file)
        except (ssl.SSLError, ValueError) as error:
            mismatch = "KEY_VALUES_MISMATCH" in str(error)
            cause = "the key is not that of the certificate" if mismatch else "both must be PEM, with no password"
            raise ConfigError(f"tls: cannot use {config.cert_file} and {config.key_file}: {cause}") from None
        try:
            self.for_peers = ssl.create_default_context(cafile=config.ca_file)
        except ssl.SSLError:
            raise ConfigError(f"tls.ca_file: {config.ca_file} holds no PEM certificate") from None

    def replace_with(self, renewed: "Tls") -> None:
        """The listening socket keeps its context, which hands each new connection over to the renewed one."""
        self.context.sni_callback = lambda connection, _name, _context: setattr(connection, "context", renewed.context)
        self.validity, self.for_peers = renewed.validity, renewed.for_peers
