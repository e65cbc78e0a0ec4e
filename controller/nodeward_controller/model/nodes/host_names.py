"""Which names are one machine's. The kubelet puts a host name in lower case, and slurmd drops its domain."""

from collections.abc import Sequence

from nodeward_controller.model.nodes.node import Node


def short_name(name: str) -> str:
    short = name.lower().partition(".")[0]
    return name if short.isdecimal() else short  # an address has no domain to drop


def listed_as(host: Node, namesakes: Sequence[Node]) -> Node | None:
    """The node that a scheduler lists for an agent under its host name, if that is beyond doubt."""
    if not _is_only_an_agent(host):
        return None
    match [each for each in namesakes if each.listings and _is_same_host(each.name, host.name)]:
        case [listed] if not listed.succession and _may_speak_for(host, listed):
            rivals = (each for each in namesakes if each is not host and _is_only_an_agent(each))
            return None if any(_is_same_host(each.name, listed.name) for each in rivals) else listed
    return None


def _is_only_an_agent(node: Node) -> bool:
    return bool(node.presence.runs) and not (node.joined or node.intent.ownership or node.retired)


def _is_same_host(one: str, other: str) -> bool:
    return one.lower() in (other.lower(), short_name(other)) or other.lower() == short_name(one)


def _may_speak_for(host: Node, listed: Node) -> bool:
    """A node that has had an agent of its own takes another only from the same machine, and once its own is gone."""
    own, new = listed.presence.latest, host.presence.latest
    if own is None:
        return True
    is_same_machine = new and new.summary.machine_id and new.summary.machine_id == own.summary.machine_id
    return bool(is_same_machine) and listed.presence.silent and not host.presence.silent
