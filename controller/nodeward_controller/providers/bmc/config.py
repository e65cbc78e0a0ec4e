"""The `power` table of a cluster's config."""

import ipaddress
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator
from yarl import URL

from nodeward_common.config import NAME_PATTERN, ConfigError, Name, ReadableFile, Section, read_secret
from nodeward_controller.model.nodes.host_names import short_name
from nodeward_controller.providers.bmc.base import BmcMisconfigured

_EXAMPLES = {"redfish": "https://{node}-bmc.example.com", "ipmi": "{node}-bmc.example.com, with :623 if need be"}


class PowerConfig(Section):
    kind: Literal["redfish", "ipmi"]
    """The protocol that the BMCs speak."""
    address: str | None = None
    """`https://HOST` for Redfish, and `HOST` for IPMI, each with an optional port. In it, `{node}` is the scheduler's
    name for the node, and `{short_name}` is that name up to its first dot."""
    addresses: dict[Name, str] = {}
    """The addresses of single nodes, by name, which take precedence over `address`. A node with neither has no BMC."""
    username: Annotated[str, Field(pattern=r"^[^:\x00-\x1f]+$")]
    """The user on all of the BMCs. The role Operator is enough."""
    password_file: ReadableFile
    """A file that holds that user's password. It is read at each use."""
    ca_file: ReadableFile | None = None
    """For Redfish: the CA of the BMCs' certificates, or those certificates themselves. By default, the system's CAs are
    trusted."""
    insecure_skip_tls_verify: bool = False
    """For Redfish: trust any certificate. Whoever can answer at a BMC's address then gets the password."""
    cipher_suite: Annotated[int, Field(ge=1, le=17)] | None = None
    """For IPMI: the value of ipmitool's `-C`. By default, ipmitool chooses."""

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if not (self.address or self.addresses):
            raise ValueError("needs address or addresses")
        for key in ("cipher_suite",) if self.kind == "redfish" else ("ca_file", "insecure_skip_tls_verify"):
            if getattr(self, key):
                raise ValueError(f"{key} is not for {self.kind}")
        if self.ca_file and self.insecure_skip_tls_verify:
            raise ValueError("set ca_file or insecure_skip_tls_verify, not both")
        if self.address:
            self._check("address", self.address)
        for node, address in self.addresses.items():
            self._check(f"addresses.{node}", address)
        return self

    def _check(self, key: str, address: str) -> None:
        """The message leaves the address out, as a mistaken one may hold the password."""
        try:
            url = self.url(_filled_in(address, "n1"))
        except ValueError:
            url = URL()
        schemes = ("ipmi",) if self.kind == "ipmi" else ("https", "http")
        is_plain = url.user is None and url.password is None and url.path == "/" and not (url.query or url.fragment)
        if url.scheme not in schemes or not is_plain or not _is_host(url.host or ""):
            raise ValueError(f"{key} must look like {_EXAMPLES[self.kind]}")
        if url.scheme == "http" and not _is_loopback(url.host or ""):
            raise ValueError(f"{key} must start with https://, or the password would cross the network in the clear")

    def address_of(self, node: str) -> str | None:
        address = self.addresses.get(node, self.address)
        return _filled_in(address, node) if address and NAME_PATTERN.fullmatch(node) else None

    def url(self, address: str) -> URL:
        return URL(f"ipmi://{address}" if self.kind == "ipmi" else address)

    def password(self) -> str:
        """Read at each use, so that changing it needs no reload."""
        try:
            return read_secret(self.password_file)
        except ConfigError as error:
            raise BmcMisconfigured(str(error)) from None


def _filled_in(address: str, node: str) -> str:
    return address.replace("{node}", node).replace("{short_name}", short_name(node))


def _is_host(host: str) -> bool:
    return ":" in host or NAME_PATTERN.fullmatch(host) is not None


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
