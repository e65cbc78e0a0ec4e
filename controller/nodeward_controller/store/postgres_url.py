"""Reading a PostgreSQL URL as libpq does. Each of its parameters is honoured, or refused by name."""

import ssl
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple
from urllib.parse import unquote, urlencode

_CONNECT_TIMEOUT = 5
_LARGEST_PORT = 2**16 - 1
_LARGEST_KEEPALIVE = 2**15 - 1

_TCP_OPTIONS = {
    "keepalives_idle": ("TCP_KEEPIDLE", _LARGEST_KEEPALIVE),
    "keepalives_interval": ("TCP_KEEPINTVL", _LARGEST_KEEPALIVE),
    "keepalives_count": ("TCP_KEEPCNT", 127),
    "tcp_user_timeout": ("TCP_USER_TIMEOUT", 2**31 - 1),
}

_OF_NO_EFFECT = (
    "application_name",  # a takeover finds the old leader's sessions by the name that we give them
    "fallback_application_name",
    "client_encoding",  # we always speak UTF-8
    "max_protocol_version",
    "sslcompression",
)

_NOT_IN_THE_DRIVER: dict[str, tuple[str, ...]] = {
    "channel_binding": ("disable", "prefer"),
    "gssdelegation": ("0",),
    "gssencmode": ("disable", "prefer"),
    "load_balance_hosts": ("disable",),
    "min_protocol_version": ("3.0",),
    "oauth_client_id": (),
    "oauth_client_secret": (),
    "oauth_issuer": (),
    "oauth_scope": (),
    "replication": ("0", "false", "no", "off"),
    "require_auth": (),
    "requirepeer": (),
    "scram_client_key": (),
    "scram_server_key": (),
    "sslcertmode": ("allow",),
    "sslcrldir": (),
    "sslkeylogfile": (),
    "sslsni": ("1",),
}
"""Each with the values that allow what asyncpg does anyway."""


class Server(NamedTuple):
    """What is None comes from PGHOST and PGPORT, or is the default."""

    host: str | None
    port: int | None


@dataclass(frozen=True, slots=True, repr=False)
class Access:
    servers: tuple[Server, ...]
    """To be tried in order, each for `connect_timeout`."""
    connect_timeout: float
    keepalives: bool
    tcp_options: Mapping[str, int]
    """By their names in `socket`."""
    dsn: str
    """The rest, for asyncpg. It sends the server what it does not know, and the server refuses that by name."""


def parse_url(url: str) -> Access:
    """Raises ValueError, with no value from the URL, which may hold a password."""
    parameters = _parameters(url)
    for name in _OF_NO_EFFECT:
        parameters.pop(name, None)
    for name, allowed in _NOT_IN_THE_DRIVER.items():
        if name in parameters and parameters.pop(name) not in allowed:
            raise ValueError(
                f"the parameter {name} " + (f"can only be {' or '.join(allowed)}" if allowed else "is not supported")
            )
    if parameters.get("sslrootcert") == "system":
        parameters |= _system_authorities(parameters.get("sslmode"))

    def take_number(name: str, default: int, largest: int = 2**31 - 1) -> int:
        return _number(name, parameters.pop(name), largest) if name in parameters else default

    servers = _take_servers(parameters)
    connect_timeout = take_number("connect_timeout", 0) or _CONNECT_TIMEOUT  # a controller never waits for ever
    keepalives = bool(take_number("keepalives", 1))
    tcp = {option: value for name, (option, most) in _TCP_OPTIONS.items() if (value := take_number(name, 0, most))}
    return Access(servers, connect_timeout, keepalives, tcp, f"postgresql://?{urlencode(parameters)}")


def _parameters(url: str) -> dict[str, str]:
    """The parts before the `?` are parameters too, which those after it override. A plus is no space."""
    address, _, query = url.partition("://")[2].partition("?")
    authority, _, dbname = address.partition("/")
    login, _, servers = authority.rpartition("@")
    user, _, password = login.partition(":")
    hosts, ports = zip(*map(_host_and_port, servers.split(",")), strict=True)
    found = {"user": user, "password": password, "host": ",".join(hosts), "port": ",".join(ports), "dbname": dbname}
    for name, _, value in (pair.partition("=") for pair in query.split("&")):
        if (name, value) in (("ssl", "true"), ("requiressl", "1")):
            found["sslmode"] = "require"
        elif name != "requiressl":
            found[name] = value
    return {name: unquote(value) for name, value in found.items() if value}


def _host_and_port(server: str) -> tuple[str, str]:
    host, _, port = server.rpartition(":") if ":" in server.rpartition("]")[2] else (server, "", "")
    return host.strip("[]"), port


def _take_servers(parameters: dict[str, str]) -> tuple[Server, ...]:
    if "host" in parameters and "hostaddr" in parameters:
        raise ValueError("the parameter hostaddr cannot go with a host; give only one of them")
    hosts = (parameters.pop("host", "") or parameters.pop("hostaddr", "")).split(",")
    ports = [_number("port", port, _LARGEST_PORT) if port else None for port in parameters.pop("port", "").split(",")]
    if len(ports) == 1:
        ports *= len(hosts)
    if len(ports) != len(hosts):
        raise ValueError("the parameter port must have one number, or one for each host")
    return tuple(Server(host or None, port) for host, port in zip(hosts, ports, strict=True))


def _system_authorities(sslmode: str | None) -> dict[str, str]:
    if sslmode not in (None, "verify-full"):
        raise ValueError("the parameter sslrootcert can be system only with sslmode=verify-full")
    if not (bundle := ssl.get_default_verify_paths().cafile):
        raise ValueError(
            "the parameter sslrootcert is system, but this system has no bundle of authorities; name a file"
        )
    return {"sslmode": "verify-full", "sslrootcert": bundle}


def _number(name: str, text: str, largest: int) -> int:
    if not text.isdecimal() or int(text) > largest:
        raise ValueError(f"the parameter {name} must be a whole number, up to {largest:,}")
    return int(text)
