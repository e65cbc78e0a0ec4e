"""Enrolling nodes, and revoking them."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import Field

from nodeward_common.config import Name, Section
from nodeward_common.protocol.health import Record

Proof = Literal["service-account", "join-token"]


class Enroll(Section):
    cluster: Name
    node: Name
    csr: Annotated[str, Field(max_length=8192)]
    """A certificate signing request in PEM, for a P-256 key. Only its key is used."""


class Enrolled(Record):
    certificate: str
    ca: str
    """Both in PEM."""
    expires_at: datetime


class Revoke(Section):
    nodes: Annotated[list[Name], Field(min_length=1, max_length=1000)]
    reason: Annotated[str, Field(max_length=500)] = ""


class Reinstate(Revoke):
    force: bool = False
    """Even though a revoked certificate has not expired, because the broker has it on its revocation list."""


class Certificate(Record):
    """One that the controller has signed, and that has not expired."""

    node: str
    serial: str
    """In hexadecimal."""
    proof: Proof
    address: str
    """Where the request came from."""
    issued_at: datetime
    expires_at: datetime
    revoked_at: datetime | None = None


class Revocation(Record):
    """A node that cannot enrol, and whose messages are dropped, until it is reinstated."""

    node: str
    actor: str
    reason: str = ""
    revoked_at: datetime
    reinstated_at: datetime | None = None
