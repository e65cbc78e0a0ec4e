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
    listed = [each for each in namesakes if each.listings and _is_same_host(each.name, host.name)]
    match [each for each in listed if each.name == host.name.lower()] or listed:
        case [node] if not node.succession and _may_speak_for(host, node):
            others = (each for each in namesakes if each is not host and _is_only_an_agent(each))
            rivals = [each for each in others if _is_same_host(each.name, node.name)]
            is_proven = _is_its_machine(host, node) and not any(_is_its_machine(each, node) for each in rivals)
            return node if is_proven or not rivals else None
    return None


def is_disputed(node: Node, namesakes: Sequence[Node]) -> bool:
    """Its agent was matched by name alone, and now another reports that fits as well."""
    if not (node.agent_name and node.agent) or _is_its_machine(node, node):
        return False
    return any(_is_only_an_agent(each) and each.agent and _is_same_host(each.name, node.name) for each in namesakes)


def _is_its_machine(host: Node, listed: Node) -> bool:
    run = host.presence.latest
    known = (listing.identity.machine_id for listing in listed.listings.values())
    return bool(run and run.summary.machine_id and run.summary.machine_id in known)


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
