"""Where a node stands: its rack, and its NVLink domain."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from nodeward_controller.model.nodes.node import Node

_RACK_LABELS = (
    "topology.kubernetes.io/rack",
    "topology.rook.io/rack",
    "node.coreweave.cloud/rack",
    "cloud.google.com/gce-topology-subblock",
    "rack",
    "topology.gke.io/rack",
)
_LEAF_SWITCH_LABELS = (
    "fabric.topograph.run/tier-0",
    "network.topology.nvidia.com/leaf",
    "topology.k8s.aws/network-node-layer-4",
    "topology.k8s.aws/network-node-layer-3",
    "oci.oraclecloud.com/rdma.local_block_id",
)


@dataclass(frozen=True, slots=True)
class Racks:
    """How to tell a node's rack."""

    label: str | None = None
    configured: Mapping[str, str] = field(default_factory=dict)

    def of(self, node: Node) -> str | None:
        """Where nothing names a rack, the nearest thing that nodes fail together by stands in for it."""
        if configured := self.configured.get(node.name):
            return configured
        if not node.listings:
            return None
        if self.label:
            return _labelled(node, [self.label])
        return (
            _labelled(node, _RACK_LABELS)
            or _first(listing.leaf for listing in node.listings.values())
            or nvlink_domain(node)
            or _labelled(node, _LEAF_SWITCH_LABELS)
        )


def nvlink_domain(node: Node) -> str | None:
    for listing in node.listings.values():
        if listing.nvlink_domain:
            return listing.nvlink_domain
    return None


def _labelled(node: Node, keys: Sequence[str]) -> str | None:
    for listing in node.listings.values():
        if name := _first(map(listing.labels.get, keys)):
            return name
    return None


def _first(names: Iterable[str | None]) -> str | None:
    return next(filter(None, names), None)
