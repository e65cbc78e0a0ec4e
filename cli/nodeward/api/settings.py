"""Which controller to talk to, and with which token: from arguments, the environment or a context."""

import contextlib
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import SplitResult

from nodeward.api.addresses import parse_addresses
from nodeward.api.current_context import current_context
from nodeward.errors import Invalid
from nodeward_common.runtime.local import DEFAULT_URL, admin_token_files

_LOOPBACK = ("127.0.0.1", "localhost", "::1")


@dataclass(frozen=True, slots=True)
class Settings:
    addresses: tuple[SplitResult, ...]
    """Of one group of controllers, in the order in which to try them."""
    token: str | None = field(repr=False)
    token_source: str
    """Where the token came from, or where one belongs."""
    ca_file: Path | None
    cluster: str | None
    by_default: bool
    """Nothing named a controller."""

    def tokens_for(self, address: SplitResult) -> list[str]:
        if self.token:
            return [self.token]
        found = []
        for file in admin_token_files() if address.hostname in _LOOPBACK else ():  # they never leave the machine
            with contextlib.suppress(OSError):
                found.append(file.read_text().strip())
        return found or [""]


def find_settings(
    url: str | Sequence[str] | None, token: str | None, ca_file: str | os.PathLike[str] | None, context: str | None
) -> Settings:
    """Arguments come first, then NODEWARD_CONTEXT, NODEWARD_URL, the current context and this machine's controller.

    A token goes only to the controller that it was meant for: a context's to that context, and NODEWARD_TOKEN to
    NODEWARD_URL if that is set.
    """
    if url is not None and context is not None:
        raise Invalid("give a url or a context, not both")
    usual_url = _variable("NODEWARD_URL")
    if url is None and context is None:
        context = _variable("NODEWARD_CONTEXT") or (None if usual_url else current_context())

    token_source, cluster, authority = "token=", None, Path(ca_file) if ca_file else None
    if token is None:
        meant_for_another = usual_url and (context is not None or url not in (None, usual_url))
        token, token_source = (None, "token=") if meant_for_another else (_variable("NODEWARD_TOKEN"), "NODEWARD_TOKEN")
    if context is None:
        addresses = parse_addresses(usual_url or DEFAULT_URL, "NODEWARD_URL") if url is None else parse_addresses(url)
    else:
        from nodeward.api import contexts

        stored = contexts.load(context)
        addresses, cluster, authority = parse_addresses(stored.url), stored.cluster, authority or stored.ca_file
        if token is None:
            token, token_source = contexts.read_token(stored), f"the token_file of the context {context}"
    if authority is None and (usual_authority := _variable("NODEWARD_CA_FILE")):
        authority = Path(usual_authority)
    if token and not (token := token.strip()).isprintable():
        raise Invalid(f"{token_source} has a line break or another control character in it")
    return Settings(addresses, token, token_source, authority, cluster, by_default=not (url or context or usual_url))


def _variable(name: str) -> str | None:
    return os.environ.get(name, "").strip() or None
