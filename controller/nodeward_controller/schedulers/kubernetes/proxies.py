"""Which proxy leads to the API server, by the rules that kubectl has from Go."""

import contextlib
import ipaddress
from collections.abc import Mapping

from yarl import URL


def parse_proxy(text: str) -> URL:
    try:
        proxy = URL(text if "://" in text else f"http://{text}")
    except ValueError:  # its words may quote a password
        proxy = URL()
    if proxy.scheme.startswith("socks"):
        raise ValueError("a SOCKS proxy is not supported; use an HTTP one, or forward a port and set tls-server-name")
    if proxy.scheme not in ("http", "https") or not proxy.host:
        raise ValueError("must look like http://host:3128")
    return proxy


def proxy_from(environment: Mapping[str, str], server: URL) -> URL | None:
    """Raises ValueError with the variable's name. Python's own rules would miss the networks in NO_PROXY."""

    def variable(name: str) -> tuple[str, str]:
        return (name, environment[name]) if environment.get(name) else (name.lower(), environment.get(name.lower(), ""))

    name, proxy = variable(f"{server.scheme.upper()}_PROXY")
    exemptions = variable("NO_PROXY")[1].lower().split(",")
    if not proxy or _is_loopback(server) or any(_exempts(each.strip(), server) for each in exemptions):
        return None
    try:
        return parse_proxy(proxy)
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None


def _is_loopback(server: URL) -> bool:
    return server.host == "localhost" or any(_exempts(network, server) for network in ("127.0.0.0/8", "::1"))


def _exempts(entry: str, server: URL) -> bool:
    """`entry` is `*`, a network, or else an address or a domain with an optional port."""
    if entry == "*":
        return True
    if entry.count(":") == 1 or "]:" in entry:
        entry, _, port = entry.rpartition(":")
        if port and port != str(server.port):
            return False
    host = server.host or ""
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        domain = entry.removeprefix("*") if entry.startswith("*.") else entry
        return bool(domain) and (host == domain or host.endswith("." + domain.removeprefix(".")))
    with contextlib.suppress(ValueError):
        return address in ipaddress.ip_network(entry.strip("[]"), strict=False)
    return False
