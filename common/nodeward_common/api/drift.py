"""Where nodes differ from their like nodes."""

from nodeward_common.protocol.health import Record


class Drift(Record):
    node: str
    key: str
    """Such as `gpu.driver` or `kernel`."""
    value: str
    """If a node's GPUs or adapters differ among themselves, all of their values."""
    usual: str
    """What most of its like nodes have."""
    value_nodes: int = 0
    """How many of them have its value, itself included."""
    usual_nodes: int = 0
    group: str = ""
    """What its like nodes have in common."""
