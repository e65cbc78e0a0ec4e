"""What the two ways of reaching Slurm share: a deadline, the wording of failures, and a guard on updates."""

import contextlib
from collections.abc import Awaitable, Callable, Collection, Iterator, Sequence

from nodeward_common.config import NAME_PATTERN
from nodeward_common.text import some
from nodeward_controller.bulk import kept
from nodeward_controller.queues import SharedRead
from nodeward_controller.schedulers.slurm.client import NodeUpdate, SlurmError, SlurmNode
from nodeward_controller.turns import in_batches

DEADLINE = 12.0
"""Seconds for one call. Slurm gives up on slurmctld after 10, and then says why."""


@contextlib.contextmanager
def failing(action: str) -> Iterator[None]:
    """Put what we were doing before the cause of a failure."""
    try:
        yield
    except SlurmError as cause:
        raise SlurmError(f"cannot {action}: {cause}") from None


def describe_update(names: Sequence[str], state: NodeUpdate) -> str:
    if state in ("FAIL", "NOT_RESPONDING"):
        return f"set {some(names)} to {state} in Slurm"
    return f"{state.lower()} {some(names)} in Slurm"


class UpdateGuard:
    """Slurm takes ALL, a hostlist, a NodeSet or a host name where a node's name belongs, and given one unknown name
    among known ones it fails, yet changes the rest. So only names that it has itself listed may pass.
    """

    def __init__(self, read_nodes: Callable[[], Awaitable[list[SlurmNode]]]) -> None:
        self._read_nodes = read_nodes
        self._listed: set[str] = set()
        self.shared_nodes = SharedRead(self.nodes)
        """For the deletions of a whole pool, each of which needs a fresh read."""

    async def nodes(self) -> list[SlurmNode]:
        """Read the nodes, and remember their names."""
        nodes = await self._read_nodes()
        self._listed = {node.name async for batch in in_batches(nodes) for node in batch}
        return nodes

    async def check(self, names: Sequence[str], state: NodeUpdate, reason: str | None) -> None:
        if state in ("DRAIN", "FAIL") and not (reason or "").strip():
            raise SlurmError("a drain in Slurm needs a reason")
        if any(character == "\0" or "\ud800" <= character <= "\udfff" for character in reason or ""):
            raise SlurmError("the reason holds a character that Slurm cannot store")
        await self.check_names(names)

    async def check_names(self, names: Collection[str]) -> None:
        if odd := await kept(names, lambda name: name.upper() == "ALL" or not NAME_PATTERN.fullmatch(name)):
            raise SlurmError(f"{odd[0][:80]!r} is not the plain name of one node")
        if await self._unknown_among(names):
            await self.nodes()
            if unknown := await self._unknown_among(names):
                raise SlurmError(f"Slurm lists no node named {some(unknown)}")

    async def _unknown_among(self, names: Collection[str]) -> list[str]:
        return await kept(names, lambda name: name not in self._listed)
