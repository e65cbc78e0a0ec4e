"""What `scontrol show topology` prints: the leaf switch, the block or the ring of each node. Pure."""

import re

from nodeward_common import hostlist
from nodeward_common.text import one_line
from nodeward_controller.schedulers.slurm.client import SlurmError

# A switch above level 0, and an AggregatedBlock, list the nodes of all that is below them.
_LEAF = re.compile(r"^(?:SwitchName=(\S+) Level=0|(?:Block|Ring)Name=(\S+))(?: .*)? Nodes=(\S+)", re.MULTILINE)


def parse_topology(text: str) -> dict[str, str]:
    """By node. One that has several leaves, as in a fabric with several rails, gets the first."""
    leaves: dict[str, str] = {}
    for switch, block, nodes in reversed(_LEAF.findall(text)):
        try:
            leaves |= dict.fromkeys(() if nodes == "(null)" else hostlist.expand(nodes), one_line(switch or block, 100))
        except ValueError as error:
            raise SlurmError(f"the nodes of {one_line(switch or block, 100)} cannot be read: {error}") from None
    return leaves
