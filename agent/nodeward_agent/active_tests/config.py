"""A test's commands, and what fills their placeholders."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from typing import Annotated, Self

from pydantic import Field, model_validator

from nodeward_agent.checks.scripts import Command
from nodeward_common.active_tests.formats import Format
from nodeward_common.config import NAME_PATTERN, Section
from nodeward_common.protocol.messages import Peer
from nodeward_common.protocol.tests import run_action, serve_action

_PLACEHOLDER = re.compile(r"(?<!\$)\{(node|peer|peer_node|port)\}")  # ${port} is a shell's
# A host name or an IP address. It cannot pass for an option, and means nothing to a shell.
_ADDRESS = re.compile(r"[A-Za-z0-9_:][A-Za-z0-9._:-]{0,252}")
_LOWEST_PORT, _HIGHEST_PORT = 1024, 65535


class BadPeer(Exception):
    pass


class TestConfig(Section):
    command: Command
    """The test's command, as a list of words that no shell splits. `{node}` and `{peer_node}` stand for the names of
    this node and of the other in a pair, `{peer}` for the other's address, and `{port}` for its server's port."""
    server: Command | None = None
    """What the other node of a pair runs first. It must stay in the foreground."""
    format: Format | None = None
    """How to read the command's output. By default the tool is recognised from the output, and failing that, `exit`
    judges by the exit code alone."""
    port: Annotated[int, Field(strict=True, ge=_LOWEST_PORT, le=_HIGHEST_PORT)] | None = None
    """The server's port, if a firewall needs to know it. By default, any free port."""

    @model_validator(mode="after")
    def _has_a_port_to_give(self) -> Self:
        if not self.server_takes_port and (self.port or "port" in _placeholders(self.command)):
            raise ValueError("has a port, so it needs a `server` with {port} in it")
        return self

    @property
    def is_pair(self) -> bool:
        return self.server is not None or not _placeholders(self.command).isdisjoint({"peer", "peer_node"})

    @property
    def server_takes_port(self) -> bool:
        return "port" in _placeholders(self.server or ())

    @property
    def digest(self) -> str:
        """Too short to give away a secret in a command."""
        return hashlib.sha256(repr((self.command, self.server, self.format)).encode()).hexdigest()[:4]

    def actions(self, name: str) -> list[str]:
        return [run_action(name), serve_action(name)] if self.is_pair else [run_action(name)]

    def values(self, node: str, peer: Peer | None, *, as_server: bool = False) -> dict[str, str]:
        """Raises BadPeer."""
        if not self.is_pair:
            return {"node": node}
        if peer is None:
            raise BadPeer("it is a test of a pair, and no peer was named")
        if not NAME_PATTERN.fullmatch(peer.node):
            raise BadPeer(f"{peer.node[:80]!r} is not the name of a node")
        if not _ADDRESS.fullmatch(peer.address):
            raise BadPeer(f"{peer.address[:80]!r} is neither a host name nor an IP address")
        if self.server_takes_port and not as_server and not _LOWEST_PORT <= peer.port <= _HIGHEST_PORT:
            raise BadPeer(f"its peer's port must be from {_LOWEST_PORT} to {_HIGHEST_PORT}")
        return {"node": node, "peer": peer.address, "peer_node": peer.node, "port": str(peer.port)}


class ValidateAction(TestConfig):
    """The `validate` of `[actions]`. It only passes or fails, and its braces are no placeholders."""

    @property
    def is_pair(self) -> bool:
        return False

    def values(self, node: str, peer: Peer | None, *, as_server: bool = False) -> dict[str, str]:
        return {}


def filled_in(command: Sequence[str], values: Mapping[str, str]) -> list[str]:
    return [_PLACEHOLDER.sub(lambda found: values.get(found[1], found[0]), word) for word in command]


def _placeholders(command: Sequence[str]) -> set[str]:
    return {name for word in command for name in _PLACEHOLDER.findall(word)}
