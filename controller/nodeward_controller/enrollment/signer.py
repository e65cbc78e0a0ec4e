"""The pki folder, as the controller reads it. Its files are read at each use, so a change needs no restart."""

from collections.abc import Callable
from datetime import timedelta
from pathlib import Path
from typing import TypeVar

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric import ec

from nodeward_common.config import ConfigError, read_text
from nodeward_common.pki.authority import Authority
from nodeward_common.pki.ledger import Ledger
from nodeward_common.protocol import topics
from nodeward_common.runtime.files import exists
from nodeward_controller.enrollment.config import EnrollConfig
from nodeward_controller.model.errors import Invalid

Content = TypeVar("Content")

_SHORTEST_JOIN_TOKEN = 16


class Signer:
    """Its methods read files, and raise ConfigError."""

    def __init__(self, config: EnrollConfig) -> None:
        self.config = config
        self._revoked: frozenset[tuple[str | None, str]] = frozenset()
        self._ledger_version: tuple[int, int] | None = None
        self.check()

    def check(self) -> None:
        self._authority()
        self.join_tokens()
        self._read_ledger()

    def join_tokens(self) -> list[str]:
        if not (path := self.config.join_token_file):
            return []
        tokens = read_text(path).split()
        if min(map(len, tokens), default=0) < _SHORTEST_JOIN_TOKEN:
            raise ConfigError(
                f"{path}: a join token needs {_SHORTEST_JOIN_TOKEN} characters; make one with `openssl rand -hex 32`"
            )
        return tokens

    def has_revoked(self, cluster: str, node: str) -> bool:
        """Whether `nodeward pki revoke` has."""
        self._read_ledger()
        return (cluster, node) in self._revoked

    def _read_ledger(self) -> None:
        path = self.config.pki_dir / "ledger.json"
        version = ((found := path.stat()).st_ino, found.st_mtime_ns) if exists(path) else None
        if version and version != self._ledger_version:
            holders = _read(path, Ledger.model_validate_json).holders.values()
            self._revoked = frozenset((each.cluster, each.name) for each in holders if each.revoked)
            self._ledger_version = version

    def sign(
        self, cluster: str, node: str, key: ec.EllipticCurvePublicKey
    ) -> tuple[x509.Certificate, x509.Certificate]:
        """A client's certificate for the node, and the CA's."""
        authority, lifetime = self._authority(), timedelta(seconds=self.config.lifetime)
        if authority.has_expired:  # not at the start, as the controller has other work
            raise ConfigError(f"the CA in {self.config.pki_dir} has expired")
        return authority.sign(topics.of_node(cluster, node), key, (), lifetime), authority.certificate

    def _authority(self) -> Authority:
        folder = self.config.pki_dir
        key, certificate = (_read(folder / name, bytes) for name in ("ca.key", "ca.crt"))
        try:
            return Authority.load(key, certificate)
        except ValueError as error:
            raise ConfigError(f"enroll.pki_dir: cannot use ca.key and ca.crt in {folder}: {error}") from None


def requested_key(csr: str) -> ec.EllipticCurvePublicKey:
    """The name and the extensions that it asks for are passed over."""
    try:
        request = x509.load_pem_x509_csr(csr.encode())
        key, is_signed = request.public_key(), request.is_signature_valid
    except (ValueError, UnsupportedAlgorithm, x509.InvalidVersion):
        raise Invalid("csr: it is not a certificate signing request in PEM") from None
    if not (isinstance(key, ec.EllipticCurvePublicKey) and isinstance(key.curve, ec.SECP256R1) and is_signed):
        raise Invalid("csr: it must be for a P-256 key, and be signed by that key")
    return key


def _read(path: Path, parse: Callable[[bytes], Content]) -> Content:
    try:
        return parse(path.read_bytes())
    except OSError as error:
        raise ConfigError(f"enroll.pki_dir: cannot read {path}: {error.strerror}") from None
    except ValueError:
        raise ConfigError(f"enroll.pki_dir: {path} is damaged; restore it from a backup") from None
