"""Parsing the addresses of controllers."""

import contextlib
from collections.abc import Sequence
from urllib.parse import SplitResult, urlsplit

from nodeward.errors import Invalid
from nodeward_common.runtime.local import DEFAULT_URL


def parse_addresses(urls: str | Sequence[str], source: str = "url") -> tuple[SplitResult, ...]:
    """Commas or white space part several addresses in one text."""
    texts = (urls if isinstance(urls, str) else ",".join(urls)).replace(",", " ").split()
    return tuple(_parse_address(text, source) for text in texts or [""])


def _parse_address(text: str, source: str) -> SplitResult:
    if "@" in text:
        raise Invalid(f"{source} cannot hold a user or a password; the token is given apart from it")
    with contextlib.suppress(ValueError):
        address = urlsplit(text.rstrip("/"))
        if address.scheme in ("http", "https") and address.hostname and address.port != 0 and address.path.isascii():
            address.hostname.encode("idna")
            return address._replace(query="", fragment="", path=address.path.rstrip("/"))
    raise Invalid(f"{source} must look like {DEFAULT_URL}, not {text!r}")
