"""The record of who holds which certificates. The ACL and the revocation list are derived from it."""

import hashlib
from datetime import datetime, timedelta
from pathlib import Path
from typing import Literal

from pydantic import AwareDatetime, BaseModel

from nodeward_common.config import Name

State = Literal["valid", "due", "expired", "revoked"]

_LONGEST_COMMON_NAME = 64


class Issued(BaseModel):
    serial: str
    """In hexadecimal."""
    issued_at: AwareDatetime
    expires_at: AwareDatetime
    revoked_at: AwareDatetime | None = None


class Holder(BaseModel):
    """A node, or with no cluster one of the services: `broker`, `controller` and `api`."""

    name: Name
    cluster: Name | None = None
    hosts: list[str] = []
    certificates: list[Issued] = []
    """Oldest first. A renewal leaves the earlier ones valid, so revoking must reach them all."""

    @property
    def identity(self) -> str:
        """The certificate's common name, by which the broker knows it. No name has an `@` or a `~` of its own."""
        if self.cluster is None:
            return f"nodeward-{self.name}"
        whole = f"{self.name}@{self.cluster}"
        if len(whole) <= _LONGEST_COMMON_NAME:
            return whole
        return f"{whole[:31]}~{hashlib.sha256(whole.encode()).hexdigest()[:32]}"

    @property
    def stem(self) -> Path:
        """Its files' path without the suffix. Each folder holds what goes to one machine."""
        if self.cluster:
            return Path("nodes", self.cluster, self.name, "node")
        return Path("broker" if self.name == "broker" else "controller", self.name)

    @property
    def revoked(self) -> bool:
        return bool(self.certificates and self.certificates[-1].revoked_at)

    def state(self, now: datetime) -> State:
        """A certificate is due for renewal in the last third of its life."""
        latest = self.certificates[-1]
        left = latest.expires_at - now
        if self.revoked:
            return "revoked"
        if left <= timedelta():
            return "expired"
        return "due" if left < (latest.expires_at - latest.issued_at) / 3 else "valid"


class Ledger(BaseModel):
    version: Literal[1] = 1
    holders: dict[str, Holder] = {}
    """By identity."""
    enrolled: dict[str, AwareDatetime] = {}
    """When each certificate that the controller signed was revoked, by serial."""

    def entry(self, name: str, cluster: str | None = None) -> Holder:
        """A new one has no certificates, and is not in the ledger until it gets one."""
        new = Holder(name=name, cluster=cluster)
        return self.holders.get(new.identity, new)

    def revoked_serials(self) -> dict[int, datetime]:
        issued = (each for holder in self.holders.values() for each in holder.certificates)
        revoked = {each.serial: each.revoked_at for each in issued if each.revoked_at} | self.enrolled
        return {int(serial, 16): at for serial, at in revoked.items()}
