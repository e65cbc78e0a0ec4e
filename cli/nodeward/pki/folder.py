"""The folder that holds a CA and all that it has issued."""

import contextlib
import fcntl
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TypeVar

from cryptography import x509

from nodeward.pki import mosquitto
from nodeward_common.config import ConfigError
from nodeward_common.pki.authority import PEM, Authority, Key, dump_key, load_key, new_key
from nodeward_common.pki.ledger import Holder, Issued, Ledger
from nodeward_common.runtime.files import write_atomically

_OWN_FILES = ("ca.key", "ca.crt", "ledger.json")

Content = TypeVar("Content")


@contextlib.contextmanager
def open_folder(path: Path, *, create: bool = False) -> Iterator["Folder"]:
    """Locked, so that two commands at once lose nothing. A CA is made only where there is no trace of one."""
    try:
        if create:
            path.mkdir(mode=0o700, parents=True, exist_ok=True)
        elif not any((path / name).exists() for name in _OWN_FILES):
            raise ConfigError(
                f"{path} holds no CA; name its folder with --dir, or make one, which takes the broker's address "
                "in --broker: nodeward pki init --help"
            )
        with (path / ".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if create and not any(os.path.lexists(path / name) for name in _OWN_FILES):
                authority = Authority.create()
                _write(path / "ca.key", dump_key(authority.key), durable=True)
                _write(path / "ca.crt", authority.certificate.public_bytes(PEM), durable=True)
                _write(path / "ledger.json", Ledger().model_dump_json().encode(), durable=True)
            yield Folder(path)
    except OSError as error:
        raise ConfigError(f"{error.filename or path}: {error.strerror}") from None


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.ledger = _read(path / "ledger.json", Ledger.model_validate_json)
        key, certificate = _read(path / "ca.key", load_key), _read(path / "ca.crt", x509.load_pem_x509_certificate)
        if certificate.public_key() != key.public_key():
            raise ConfigError(f"{path}/ca.key is not the key of ca.crt; restore both from a backup")
        self._authority = Authority(key, certificate)

    def needs_certificate(self, holder: Holder) -> bool:
        """Whether it has none, or one that is due, revoked, or lost from the folder."""
        if not holder.certificates or holder.state(datetime.now(UTC)) != "valid":
            return True
        try:
            certificate = x509.load_pem_x509_certificate(self._file(holder, ".crt").read_bytes())
        except (FileNotFoundError, ValueError):
            return True
        key = self._key(holder)
        is_latest = certificate.serial_number == int(holder.certificates[-1].serial, 16)
        return not (is_latest and key and key.public_key() == certificate.public_key())

    def issue(self, holders: Sequence[Holder], lifetime: timedelta) -> None:
        """A renewal keeps its key, so that a machine can never hold a certificate and a key that do not match."""
        now = datetime.now(UTC)
        if self._authority.has_expired:
            raise ConfigError(f"the CA in {self.path} has expired; make a new one in another folder")
        files: dict[Path, bytes] = {}
        for holder in holders:
            key = (self._key(holder) if holder.certificates and not holder.revoked else None) or new_key()
            signed = self._authority.sign(holder.identity, key.public_key(), holder.hosts, lifetime)
            record = Issued(serial=f"{signed.serial_number:x}", issued_at=now, expires_at=signed.not_valid_after_utc)
            holder.certificates = [*(old for old in holder.certificates if old.expires_at > now), record]
            self.ledger.holders[holder.identity] = holder
            files[self._file(holder, ".key")] = dump_key(key)
            files[self._file(holder, ".crt")] = signed.public_bytes(PEM)
            files[self._file(holder, ".crt").with_stem("ca")] = self._authority.certificate.public_bytes(PEM)
        self._save()  # first, so that no certificate exists that we could not revoke
        for path, content in files.items():
            _write(path, content)

    def revoke(self, holders: Iterable[Holder]) -> None:
        now = datetime.now(UTC)
        files = []
        for holder in holders:
            files += [self._file(holder, ".key"), self._file(holder, ".crt")]
            for certificate in holder.certificates:
                certificate.revoked_at = certificate.revoked_at or now
        for file in files:  # first, so that a later certificate can never be given the same key
            file.unlink(missing_ok=True)
        self._save()

    def revoke_enrolled(self, revoked_at: Mapping[str, datetime]) -> None:
        """By serial."""
        self.ledger.enrolled |= revoked_at
        self._save()

    def _save(self) -> None:
        _write(self.path / "ledger.json", self.ledger.model_dump_json(exclude_none=True).encode(), durable=True)
        if not (config := self.path / "broker/mosquitto.conf").exists():
            _write(config, mosquitto.CONFIG.encode())
        _write(self.path / "broker/acl", mosquitto.acl(self.ledger.holders.values()).encode())
        # Left alone unless it would differ, since a new list is the sign to restart the broker.
        revoked, crl = self.ledger.revoked_serials(), self.path / "broker/crl.pem"
        if _listed_serials(crl) != revoked.keys():
            _write(crl, self._authority.revocation_list(revoked))

    def _file(self, holder: Holder, suffix: str) -> Path:
        return self.path / holder.stem.with_suffix(suffix)

    def _key(self, holder: Holder) -> Key | None:
        try:
            return load_key(self._file(holder, ".key").read_bytes())
        except (FileNotFoundError, ValueError):
            return None


def _read(path: Path, parse: Callable[[bytes], Content]) -> Content:
    try:
        return parse(path.read_bytes())
    except (FileNotFoundError, ValueError) as error:
        fault = "missing" if isinstance(error, FileNotFoundError) else "damaged"
        raise ConfigError(f"{path} is {fault}; restore it from a backup. A CA is never replaced") from None


def _listed_serials(crl: Path) -> set[int] | None:
    try:
        return {entry.serial_number for entry in x509.load_pem_x509_crl(crl.read_bytes())}
    except (FileNotFoundError, ValueError):
        return None


def _write(path: Path, content: bytes, *, durable: bool = False) -> None:
    private = path.suffix == ".key" or path.name == "acl"  # Mosquitto wants its ACL to be
    write_atomically(path, content, mode=0o600 if private else 0o644, durable=durable)
