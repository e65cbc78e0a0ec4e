"""MQTT topics. Each node has its own pair, so that a broker ACL can bind it to its certificate."""

from nodeward_common.config import NAME_PATTERN

ALL_STATES = "nodeward/+/nodes/+/state"


def of_node(cluster: str, node: str) -> str:
    """The part that is the node's own. It is also an enrolled certificate's name, so one ACL pattern binds them all."""
    return f"{_escape(cluster)}/nodes/{_escape(node)}"


def state(cluster: str, node: str) -> str:
    """Where an agent publishes."""
    return f"nodeward/{of_node(cluster, node)}/state"


def requests(cluster: str, node: str) -> str:
    """Where an agent listens."""
    return f"nodeward/{of_node(cluster, node)}/requests"


def echo(controller: str) -> str:
    """Where a controller talks to itself, to prove its feed."""
    return f"nodeward/controllers/{controller}/echo"


def parse_state(topic: str) -> tuple[str, str] | None:
    """The cluster and node that a state topic belongs to."""
    match topic.replace("~", ".").split("/"):
        case ["nodeward", cluster, "nodes", node, "state"] if NAME_PATTERN.fullmatch(node):
            return cluster, node
    return None


def _escape(name: str) -> str:
    # NATS takes a dot for a separator and never acknowledges the publish. No name contains a tilde.
    return name.replace(".", "~")
