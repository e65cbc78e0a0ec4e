"""Like nodes: those that should be set up alike and be as fast, so that it is fair to compare them."""

from typing import NamedTuple

from nodeward_controller.model.nodes.inventory import GPU_MODEL, Inventory, values_of
from nodeward_controller.model.nodes.node import Node

_INSTANCE_TYPE = "node.kubernetes.io/instance-type"


class Likeness(NamedTuple):
    """Nodes with an equal one are like nodes. What is not known is empty."""

    pool: str
    instance_type: str
    gpu_model: str
    gpus: int

    def __str__(self) -> str:
        gpus = f"{self.gpus} x {self.gpu_model or 'GPU'}" if self.gpus else self.gpu_model
        return ", ".join(filter(None, (f"pool {self.pool}", self.instance_type, gpus)))


def likeness(node: Node) -> Likeness:
    types = (listing.labels.get(_INSTANCE_TYPE) for listing in node.listings.values())
    model = " + ".join(values_of(inventory(node), GPU_MODEL))
    return Likeness(node.verdict.pool, next(filter(None, types), ""), model, node.gpus)


def inventory(node: Node) -> Inventory:
    """As its agent last reported it."""
    return run.summary.inventory if (run := node.presence.latest) else ()
