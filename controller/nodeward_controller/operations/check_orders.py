"""`check set` and `check unset`. They take effect at once, and so begin no operation."""

import functools
import re

from nodeward_common.api.checks import SetCheck, UnsetCheck
from nodeward_common.masking import mask
from nodeward_common.protocol.health import Status
from nodeward_common.text import did_you_mean, one_line, some
from nodeward_controller.bulk import names_of
from nodeward_controller.fleet.draft import Draft
from nodeward_controller.model.errors import Invalid, NotFound, Refused
from nodeward_controller.model.history.events import EventKind
from nodeward_controller.model.nodes import signals
from nodeward_controller.model.nodes.node import Node
from nodeward_controller.model.reasons import Code
from nodeward_controller.operations import node_orders, stored_checks
from nodeward_controller.turns import in_turns

API = "api"

_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9._-]{0,99}")
_LONGEST_TO_MASK = 2000


class CheckOrder(Code):
    NAME_OF_AN_AGENTS_CHECK = "the agent of {nodes:list} has a check named {check}; choose another name"
    NAME_OF_OUR_OWN = "{check} is the name of one of Nodeward's own checks; choose another"
    STILL_REPORTED = (
        "{check} on {node} comes from {source}, which would report it again; mend it there, "
        "or run `nodeward check mute {check} {node} --for 1h`"
    )


async def set_result(draft: Draft, name: str, order: SetCheck, actor: str) -> list[str]:
    if not _NAME.fullmatch(name):
        raise Invalid(f"{name[:80]!r} cannot name a check: use up to 100 letters, digits, dots, dashes and underscores")
    if name in signals.RESERVED:
        raise Refused(CheckOrder.NAME_OF_OUR_OWN(check=name))
    nodes = await node_orders.chosen(draft.cluster, order)
    of_agents = [node async for node in in_turns(nodes) if _is_its_agents(node, name)]
    if taken := [node.name async for node in in_turns(of_agents) if not _has_stored(draft, node, name)]:
        raise Refused(CheckOrder.NAME_OF_AN_AGENTS_CHECK(nodes=taken, check=name))
    message = mask(order.message[:_LONGEST_TO_MASK].strip()) or order.reason
    async for node in in_turns(nodes):
        stored_checks.store(draft, node, name, Status(order.status), message, source=API, actor=actor, ttl=order.ttl)
    return await names_of(nodes)


async def withdraw(draft: Draft, name: str, order: UnsetCheck, actor: str) -> list[str]:
    """`unset` for a reporter, who may remove what was set, but no test's result and no other tool's."""
    chosen = await node_orders.chosen(draft.cluster, order)
    nodes = [node async for node in in_turns(chosen) if _has_stored(draft, node, name)]
    if not nodes:
        raise NotFound(f"no check {one_line(name, 100)!r} has been set on these nodes")
    async for node in in_turns(nodes):
        stored_checks.remove(draft, node, name, source=API, actor=actor, reason=order.reason)
    return await names_of(nodes)


async def unset(draft: Draft, name: str, order: UnsetCheck, actor: str) -> list[str]:
    nodes = await node_orders.chosen(draft.cluster, order)
    if removed := [node.name async for node in in_turns(nodes) if _unset(draft, node, name, order.reason, actor)]:
        return removed
    async for node in in_turns(nodes):
        if check := next((each for each in node.verdict.checks if each.name == name), None):
            source = check.source if check.is_outside else "its agent or its scheduler"
            raise Refused(CheckOrder.STILL_REPORTED(check=name, node=node.name, source=source))
    known = {each.name async for node in in_turns(nodes) for each in node.verdict.checks if each.is_outside}
    names = some(await names_of(nodes))
    raise NotFound(f"there is no check {one_line(name, 100)!r} on {names}{did_you_mean(name, known)}")


def _unset(draft: Draft, node: Node, name: str, reason: str, actor: str) -> bool:
    stored = [each for each in draft.intent(node).checks if name in (each.name, signals.qualified(each))]
    for each in stored:
        stored_checks.remove(draft, node, each.name, source=each.source, actor=actor, reason=reason)
    observed = (each for each in node.signals if name in (each.name, signals.qualified(each)))
    problems = {**draft.cluster.facts.schedulers, **draft.cluster.facts.sources}
    if stale := [each for each in observed if each.was_failing or problems.get(each.source)]:
        draft.record(EventKind.CHECK_UNSET(node=node.name, check=name, reason=reason), actor)
        draft.afterwards.append(functools.partial(draft.cluster.drop_signals, node, stale))
    return bool(stored or stale)


def _is_its_agents(node: Node, name: str) -> bool:
    return any(each.name == name and not each.is_outside for each in node.verdict.checks)


def _has_stored(draft: Draft, node: Node, name: str) -> bool:
    """Then the agent took the name later, and whoever set the result must still be able to pass it."""
    return any((each.name, each.source) == (name, API) for each in draft.intent(node).checks)
