"""A certificate authority. It signs, and knows nothing of files or nodes."""

import ipaddress
import secrets
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Self

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from nodeward_common.pki.validity import BACKDATED

Key = ec.EllipticCurvePrivateKey
PublicKey = ec.EllipticCurvePublicKey
PEM = serialization.Encoding.PEM

_LIFETIME = timedelta(days=20 * 365)

# An enrolled node's name may pass X.509's 64 characters, as a kubelet's does. OpenSSL takes that.
warnings.filterwarnings("ignore", "Attribute's length must be", module=__name__)


def new_key() -> Key:
    return ec.generate_private_key(ec.SECP256R1())


def dump_key(key: Key | rsa.RSAPrivateKey) -> bytes:
    return key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())


def load_key(pem: bytes) -> Key:
    try:
        key = serialization.load_pem_private_key(pem, password=None)
    except TypeError:
        raise ValueError("it is encrypted") from None
    if not isinstance(key, Key):
        raise ValueError("it is not an elliptic-curve key")
    return key


@dataclass(frozen=True)
class Authority:
    key: Key | rsa.RSAPrivateKey
    certificate: x509.Certificate

    @classmethod
    def create(cls) -> Self:
        # With a name of its own, a mix-up of two CAs shows as an unknown CA and not as a bad signature.
        key, name = new_key(), f"Nodeward CA {secrets.token_hex(4)}"
        draft = _draft(name, key.public_key(), datetime.now(UTC) + _LIFETIME, is_ca=True)
        return cls(key, draft.issuer_name(_subject(name)).sign(key, hashes.SHA256()))

    @classmethod
    def load(cls, key_pem: bytes, certificate_pem: bytes) -> Self:
        """Ours, or one that another tool has made."""
        try:  # checking an RSA key would take far longer than signing with it
            key = serialization.load_pem_private_key(key_pem, password=None, unsafe_skip_rsa_key_validation=True)
            certificate = x509.load_pem_x509_certificate(certificate_pem)
        except (TypeError, ValueError):
            raise ValueError("both must be PEM, with no password") from None
        if not isinstance(key, Key | rsa.RSAPrivateKey):
            raise ValueError("the key is neither RSA nor ECDSA")
        if certificate.public_key() != key.public_key():
            raise ValueError("the key is not that of the certificate")
        return cls(key, certificate)

    @property
    def has_expired(self) -> bool:
        return self.certificate.not_valid_after_utc <= datetime.now(UTC)

    def sign(self, name: str, key: PublicKey, hosts: Sequence[str], lifetime: timedelta) -> x509.Certificate:
        """A server's certificate if it has hosts, else a client's. Neither can stand in for the other."""
        expires = min(datetime.now(UTC) + lifetime, self.certificate.not_valid_after_utc)
        purpose = ExtendedKeyUsageOID.SERVER_AUTH if hosts else ExtendedKeyUsageOID.CLIENT_AUTH
        draft = (
            _draft(name, key, expires, is_ca=False)
            .issuer_name(self.certificate.subject)
            .add_extension(x509.ExtendedKeyUsage([purpose]), critical=False)
            .add_extension(self._key_identifier(), critical=False)
        )
        if hosts:
            draft = draft.add_extension(x509.SubjectAlternativeName(map(_alternative_name, hosts)), critical=False)
        return draft.sign(self.key, hashes.SHA256())

    def revocation_list(self, revoked: Mapping[int, datetime]) -> bytes:
        """It lasts as long as the CA, because a broker with an expired list refuses every client."""
        now = datetime.now(UTC)
        entries = [x509.RevokedCertificateBuilder(serial, time).build() for serial, time in revoked.items()]
        draft = x509.CertificateRevocationListBuilder(
            issuer_name=self.certificate.subject, revoked_certificates=entries
        )
        return (
            draft.last_update(now - BACKDATED)
            .next_update(self.certificate.not_valid_after_utc)
            .add_extension(self._key_identifier(), critical=False)
            .add_extension(x509.CRLNumber(int(now.timestamp() * 1000)), critical=False)
            .sign(self.key, hashes.SHA256())
            .public_bytes(PEM)
        )

    def _key_identifier(self) -> x509.AuthorityKeyIdentifier:
        for extension in self.certificate.extensions:  # tools differ in how they derive it
            if isinstance(extension.value, x509.SubjectKeyIdentifier):
                return x509.AuthorityKeyIdentifier.from_issuer_subject_key_identifier(extension.value)
        return x509.AuthorityKeyIdentifier.from_issuer_public_key(self.key.public_key())


def _draft(name: str, key: PublicKey, expires: datetime, *, is_ca: bool) -> x509.CertificateBuilder:
    usage = x509.KeyUsage(
        digital_signature=not is_ca,
        key_cert_sign=is_ca,
        crl_sign=is_ca,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )
    return (
        x509.CertificateBuilder()
        .subject_name(_subject(name))
        .public_key(key)
        .serial_number(x509.random_serial_number())
        .not_valid_before(datetime.now(UTC) - BACKDATED)
        .not_valid_after(expires)
        .add_extension(x509.BasicConstraints(ca=is_ca, path_length=0 if is_ca else None), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key), critical=False)
    )


def _subject(name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name, _validate=False)])


def _alternative_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)
