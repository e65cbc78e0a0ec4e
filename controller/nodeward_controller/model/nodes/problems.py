"""What is wrong with each node, and which nodes share a cause. A rack that goes dark is one problem."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from nodeward_common.api.resources import AgentState, NodeStatus
from nodeward_controller.model.gate import GateFacts, Refusal, Request, Verb, ask
from nodeward_controller.model.intent import AUTOMATION
from nodeward_controller.model.nodes.node import CONFLICT, Doubt, Node
from nodeward_controller.model.nodes.observations import UNREACHABLE
from nodeward_controller.model.reasons import Reason
from nodeward_controller.model.repair import repairs
from nodeward_controller.model.sorting import sorted_in_parts

AGENT = "agent"
SCHEDULER = "scheduler"
REPAIR = "repair"

_WAVE_GAP = timedelta(minutes=5)
_MOST_RACKS_APART = 3
# A word with a digit in it is an index, an address or a reading. The code of an Xid is the cause itself.
_PARTICULAR = re.compile(r"(?<!Xid )(?<![\w.:-])(?=[\w.:-]*\d)[\w.:-]*\w")
_SEVERAL = re.compile(r"\*(?:(?:, ?| and )\*)+")


@dataclass(frozen=True, slots=True)
class NodeProblem:
    check: str
    message: str
    fatal: bool = False
    code: str | None = None


@dataclass(frozen=True, slots=True)
class AffectedNode:
    node: str
    problem: NodeProblem
    rack: str | None
    onset: datetime


@dataclass(frozen=True, slots=True)
class Problem:
    check: str
    cause: str
    fatal: bool
    rack: str | None
    onset: datetime
    nodes: tuple[str, ...]


def is_dark(node: Node) -> bool:
    """Nothing on the machine answers."""
    agent, down = node.verdict.agent, any(each.down for each in node.listings.values())
    return (agent is AgentState.SILENT and (down or not node.listings)) or (down and agent is AgentState.NONE)


def is_still_latched(node: Node) -> bool:
    """It looks healthy, but nothing shows that the hardware was seen to, so its automatic hold stays."""
    episode = node.intent.episode if node.intent.held_automatically and not node.verdict.doubt else None
    return episode is not None and episode.is_still_latched(node.latch_epoch)


def why_not_released(node: Node, facts: GateFacts) -> Reason | None:
    """For a healthy node whose automatic hold only a person can end."""
    if not node.intent.held_automatically or node.verdict.doubt:
        return None
    release, repair = (ask(Request(verb, AUTOMATION), node, node.intent, facts) for verb in (Verb.RELEASE, Verb.REPAIR))
    lasts = release and release.is_a(Refusal.MODE, Refusal.GPUS_UNVALIDATED) and repair and repair.is_a(Refusal.MODE)
    return release if lasts else None


def awaiting_a_person(node: Node, facts: GateFacts) -> NodeProblem | None:
    """For a node with no other problem. It keeps the check of its fault, and so its onset."""
    intent = node.intent
    if node.verdict.away or node.verdict.status is NodeStatus.DELETING:
        return None
    if intent.repair and any(hold.needs_person for hold in intent.holds):
        given_up = repairs.why_given_up(intent.repair)
        why = f"its repair gave up: {given_up}" if given_up else "its repair was stopped"
    elif is_still_latched(node):
        why = "it has had no reboot or GPU reset since its fatal fault"
    elif refusal := why_not_released(node, facts):
        why = str(refusal)
    else:
        return None
    check = intent.episode.checks[0] if intent.episode and intent.episode.checks else REPAIR
    return NodeProblem(check, f"no check fails, but it waits for a person, as {why}")


def problem_of(node: Node) -> NodeProblem | None:
    """The one thing that best explains what is seen to be wrong with the node."""
    verdict, listings = node.verdict, node.listings.values()
    if node.is_stranded:
        return NodeProblem(SCHEDULER, str(Doubt.HELD_AND_OFF()))
    if verdict.away or verdict.status in (NodeStatus.PROVISIONING, NodeStatus.DELETING):
        return None
    worst = min(verdict.failing, key=lambda check: (not check.fatal, check.name), default=None)
    silent, not_ready = verdict.agent is AgentState.SILENT, verdict.status is NodeStatus.NOT_READY
    dark = is_dark(node)
    if worst and (worst.fatal or not dark):
        return NodeProblem(worst.name, worst.message or "the check fails", worst.fatal, worst.code)
    if dark:
        return NodeProblem(UNREACHABLE, "nothing on the machine answers")
    if not_ready:
        return NodeProblem(SCHEDULER, next((each.problem for each in listings if each.problem), str(verdict.cause)))
    if node.intent.held_automatically and (lapsed := verdict.lapsed):
        return NodeProblem(lapsed[0].name, lapsed[0].message)
    if verdict.conflict:
        return NodeProblem(AGENT, CONFLICT)
    return NodeProblem(AGENT, "the agent is silent, but the scheduler has the node ready") if silent else None


def group(affected: Iterable[AffectedNode], rack_sizes: Mapping[str, int]) -> list[Problem]:
    """The largest first."""
    by_cause: defaultdict[tuple[str, str], list[AffectedNode]] = defaultdict(list)
    for each in affected:
        # What has no code, such as a site's script, has only its words.
        by_cause[each.problem.check, each.problem.code or _gist(each)].append(each)
    problems = [
        _problem(together)
        for alike in by_cause.values()
        for wave in _waves(alike)
        for together in _by_rack(wave, rack_sizes)
    ]
    return sorted(problems, key=lambda problem: (-len(problem.nodes), problem.nodes[0]))


def _gist(each: AffectedNode) -> str:
    message = each.problem.message
    if each.node in message:
        message = re.sub(rf"(?<![\w-]){re.escape(each.node)}(?![\w-])", "*", message)
    return _SEVERAL.sub("*", _PARTICULAR.sub("*", message))


def _waves(affected: Sequence[AffectedNode]) -> list[list[AffectedNode]]:
    waves: list[list[AffectedNode]] = []
    for each in sorted_in_parts(affected, key=lambda each: each.onset):
        if not waves or each.onset - waves[-1][-1].onset > _WAVE_GAP:
            waves.append([])
        waves[-1].append(each)
    return waves


def _by_rack(wave: Sequence[AffectedNode], sizes: Mapping[str, int]) -> Iterator[Sequence[AffectedNode]]:
    """A rack stands apart if half of it is hit, unless so many are that racks cannot be the reason."""
    racks: defaultdict[str, list[AffectedNode]] = defaultdict(list)
    for each in wave:
        if each.rack:
            racks[each.rack].append(each)
    apart = {rack: hit for rack, hit in racks.items() if len(hit) >= max(2, sizes.get(rack, 0) / 2)}
    if len(apart) > _MOST_RACKS_APART:
        apart = {}
    yield from apart.values()
    if rest := [each for each in wave if each.rack not in apart]:
        yield rest


def _problem(affected: Sequence[AffectedNode]) -> Problem:
    first = affected[0]
    alike = all(each.problem.message == first.problem.message for each in affected)
    return Problem(
        check=first.problem.check,
        cause=first.problem.message if alike else _gist(first),
        fatal=any(each.problem.fatal for each in affected),
        rack=first.rack if all(each.rack == first.rack for each in affected) else None,
        onset=first.onset,
        nodes=tuple(sorted_in_parts([each.node for each in affected], key=str)),
    )
