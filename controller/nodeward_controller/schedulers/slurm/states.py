"""Slurm's node states: what they say, whose doing they are, and the update that shows our holds. Pure."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from nodeward_common.api.resources import ClaimKind
from nodeward_common.protocol.health import Status
from nodeward_common.text import one_line
from nodeward_controller.model.drain.desired_state import DesiredState
from nodeward_controller.model.drain.workloads import Fate, Workload, WorkloadCause
from nodeward_controller.model.nodes.observations import Check, Claim, Listing
from nodeward_controller.schedulers.slurm import reason_field
from nodeward_controller.schedulers.slurm.client import NodeUpdate, SlurmJob, SlurmNode
from nodeward_controller.schedulers.slurm.reason_field import ReasonField

_CLOSING = frozenset({"DRAIN", "FAIL"})
_POWERED_OFF = frozenset({"POWERED_DOWN", "POWERING_DOWN", "POWERING_UP"})
_REBOOTING = frozenset({"REBOOT_REQUESTED", "REBOOT_ISSUED"})
_COMPLETING_PATIENCE = 300.0


@dataclass(frozen=True, slots=True)
class Update:
    state: NodeUpdate
    reason: str | None = None

    @property
    def closes(self) -> bool:
        return self.state in _CLOSING


def is_closed(node: SlurmNode) -> bool:
    return bool(node.flags & _CLOSING)


def is_out(node: SlurmNode) -> bool:
    """Whether no job can start there."""
    return is_closed(node) or node.base == "DOWN"


def is_ours(node: SlurmNode) -> bool:
    # Newer releases keep a reason after UNDRAIN, so it shows ownership only together with the state.
    return is_out(node) and node.reason.startswith(reason_field.PREFIX) and not _was_to_stay_down(node)


def is_slurms(node: SlurmNode) -> bool:
    """Whether slurmctld took it out by itself."""
    if not is_out(node) or _was_to_stay_down(node):
        return False
    reason = ReasonField.parse(node.reason)
    set_down = "REBOOT_ISSUED" in node.flags or reason.last_note in reason_field.SET_DOWN
    return reason.is_slurms or (set_down and not is_closed(node))  # whatever older reason stands before the note


def is_theirs(node: SlurmNode) -> bool:
    """Whether a person or another program took it out."""
    return is_out(node) and not is_ours(node) and not is_slurms(node)


def is_away(node: SlurmNode) -> bool:
    """Slurm never times a reboot out once the node has registered, even invalidly."""
    return "REBOOT_ISSUED" in node.flags and "INVALID_REG" not in node.flags


def may_be_powered_up(node: SlurmNode) -> bool:
    return bool(node.flags & _POWERED_OFF) and not is_out(node)


def is_powering_up_for_a_job(node: SlurmNode) -> bool:
    """Slurm answers DRAIN or FAIL of such a node by requeueing or failing its jobs, on all of their nodes."""
    return node.base in ("ALLOCATED", "MIXED") and bool(node.flags & {"POWERED_DOWN", "POWERING_UP"})


def with_reason_restored(node: SlurmNode, before: SlurmNode | None) -> SlurmNode:
    """From 23.02, an invalid registration replaces the reason of a node that is out, which loses whose doing it was."""
    if not (before and is_out(node) and reason_field.is_invalid_registration(node.reason)):
        return node
    if not is_out(before) or is_slurms(before):
        return node
    reason = ReasonField(ReasonField.parse(before.reason).text, (node.reason,))
    return replace(node, reason=str(reason), reason_replaced=True)


def may_be_due_a_write(node: SlurmNode, before: SlurmNode) -> bool:
    """For a change that its listing need not show."""
    return (
        (node.reason_replaced and not before.reason_replaced)
        or (is_powering_up_for_a_job(before) and not is_powering_up_for_a_job(node))
        or ("INVALID_REG" in before.flags and "INVALID_REG" not in node.flags)
    )


def is_silent(node: SlurmNode) -> bool:
    return "NOT_RESPONDING" in node.flags and not is_away(node)


def listing(node: SlurmNode, *, unresponsive: bool) -> Listing:
    """`unresponsive` is a NOT_RESPONDING that has lasted: Slurm shows a passing one after every UNDRAIN."""
    dormant = node.base == "FUTURE" or (bool(node.flags & _POWERED_OFF) and node.base != "DOWN")
    held = is_closed(node) and is_ours(node)
    return Listing(
        problem=None if dormant or is_away(node) else _problem(node, unresponsive),
        down=node.base == "DOWN" and not is_away(node),
        ours_to_resume=_can_resume(node),
        closed=is_closed(node),
        marks=reason_field.marks_in(ReasonField.parse(node.reason).text) if held else (),
        outside_cordon=_outside_cordon(node),
        claims=tuple(_claims(node)),
        dormant=dormant,
        pool=next(iter(node.partitions), None),
        gpus=node.gpus,
    )


def handed_over(found: Listing, node: SlurmNode, reasons: Mapping[str, re.Pattern[str]]) -> Listing:
    """A drain that the config hands to us is a failing check. It stays theirs to lift, which is how it passes."""
    if not (reasons and (is_theirs(node) or (is_closed(node) and is_slurms(node)))):
        return found
    words = _first_words(node)
    signals = tuple(Check(name, Status.FAIL, words) for name, pattern in reasons.items() if pattern.search(words))
    claims = tuple(each for each in found.claims if each.kind is not ClaimKind.CORDON)
    return replace(found, signals=signals, claims=claims) if signals else found


def update_for(node: SlurmNode, desired: DesiredState) -> Update | None:
    if desired.holds:
        update = _hold(node, desired)
        return update if update and (desired.lift_outside_cordon or _may_hold(node)) else None
    if not is_closed(node) or (not desired.lift_outside_cordon and (is_theirs(node) or is_slurms(node))):
        return None
    return _release(node, desired)


def workloads(node: SlurmNode, jobs: Sequence[SlurmJob], *, requeue: bool) -> list[Workload]:
    """Both the jobs and the state count: a suspended job leaves a node IDLE, and a hidden job leaves it ALLOCATED."""
    if state := unexplained_state(node, jobs):
        why, grace = WorkloadCause.SLURM_NODE_BUSY(state=state), 0.0 if state == "COMPLETING" else None
        return [Workload(f"on {node.name}", "job", "(not listed)", Fate.WAIT, why, grace=grace)]
    return [_as_workload(job, requeue) for job in jobs if node.name in job.nodes]


def unexplained_state(node: SlurmNode, jobs: Sequence[SlurmJob]) -> str | None:
    """The state of a node that is busy with none of these jobs."""
    state = "COMPLETING" if "COMPLETING" in node.flags else node.base
    busy = state in ("ALLOCATED", "MIXED", "COMPLETING")
    return state if busy and not any(node.name in job.nodes for job in jobs) else None


def quoted(node: SlurmNode) -> str:
    return one_line(node.reason, 300) or "no reason given"


def _was_to_stay_down(node: SlurmNode) -> bool:
    """Someone ran `scontrol reboot nextstate=DOWN`."""
    return node.base == "DOWN" and ReasonField.parse(node.reason).last_note == reason_field.REBOOT_COMPLETE


def _is_about_to_open(node: SlurmNode) -> bool:
    return "REBOOT_ISSUED" in node.flags and node.opens_after_reboot


def _may_hold(node: SlurmNode) -> bool:
    """A drain that lasts until a person lifts it keeps its reason. Our hold replaces one that Slurm may lift."""
    if _is_about_to_open(node) and "FAIL" not in node.flags:
        return True
    if is_closed(node) and is_slurms(node):
        return bool(node.flags & _REBOOTING) or reason_field.REBOOT_ASAP in ReasonField.parse(node.reason).notes
    return not is_theirs(node)


def _hold(node: SlurmNode, desired: DesiredState) -> Update | None:
    # No update keeps the end of such a reboot from clearing DRAIN. FAIL keeps jobs off as well, and is not cleared.
    state: NodeUpdate = "FAIL" if _is_about_to_open(node) else "DRAIN"
    if state in node.flags and reason_field.shows(node.reason, desired.holds) and not node.reason_replaced:
        return None
    return Update(state, _with_notes(reason_field.text_for(desired.holds), node))


def _release(node: SlurmNode, desired: DesiredState) -> Update | None:
    reason = ReasonField.parse(node.reason)
    # Slurm does not say whether the reboot of a node that was drained already is ASAP, and so relies on that drain.
    awaits_reboot = "REBOOT_REQUESTED" in node.flags and reason.last_note != reason_field.REBOOT_REQUESTED
    if awaits_reboot and not desired.lift_outside_cordon:
        return None if reason.text == reason_field.UNTIL_REBOOT else Update("DRAIN", reason_field.UNTIL_REBOOT)
    if "FAIL" in node.flags:
        # UNDRAIN leaves FAIL on a busy node. RESUME also revives a node that someone set DOWN, and cancels a reboot.
        if node.base == "DOWN" or node.flags & (_REBOOTING | _POWERED_OFF):
            return Update("DRAIN", node.reason or quoted(node))
        return Update("RESUME", reason_field.RELEASED)
    if _can_resume(node) and not desired.slurmd_failing:
        return Update("RESUME", reason_field.RELEASED)
    if node.base != "DOWN" or ("REBOOT_ISSUED" in node.flags and is_ours(node)):
        return Update("UNDRAIN", reason_field.RELEASED)
    # It stays DOWN. ReturnToService=1 revives only a node whose reason is just Slurm's.
    return Update("UNDRAIN", reason.complaint if is_ours(node) else None)


def _with_notes(text: str, node: SlurmNode) -> str:
    """Keep what Slurm has said of the node, unless it is left over from an earlier time."""
    current = is_out(node) or node.flags & _REBOOTING
    return str(ReasonField(text, ReasonField.parse(node.reason).notes if current else ()))


def _outside_cordon(node: SlurmNode) -> str | None:
    if not is_closed(node):
        return None
    if is_ours(node):
        return "drained in Slurm until its reboot" if node.reason.startswith(reason_field.UNTIL_REBOOT) else None
    return f"drained in Slurm by someone else ({_first_words(node)})"


def _claims(node: SlurmNode) -> Iterator[Claim]:
    reason = ReasonField.parse(node.reason)
    user = one_line(node.reason_by, 60) or None
    if is_theirs(node):
        detail = _outside_cordon(node) or f"set DOWN in Slurm by someone else ({_first_words(node)})"
        # With a note of its own, Slurm puts itself in the user's place.
        yield Claim(ClaimKind.CORDON, "slurm", None if reason.notes else user, detail)
    if "MAINTENANCE" in node.flags:
        which = f"the reservation {one_line(node.reservation, 120)}" if node.reservation else "a reservation"
        yield Claim(ClaimKind.RESERVATION, "slurm", None, f"under maintenance in {which} in Slurm")
    if node.flags & _REBOOTING:
        asked = node.reason in (reason_field.REBOOT_ASAP, reason_field.REBOOT_REQUESTED)
        detail = "Slurm is rebooting it" if "REBOOT_ISSUED" in node.flags else "Slurm is to reboot it once it is idle"
        yield Claim(ClaimKind.REBOOT, "slurm", user if asked else None, detail, away=is_away(node))


def _first_words(node: SlurmNode) -> str:
    """Its reason without what Slurm appends later, so that it names one drain for as long as that lasts."""
    reason = ReasonField.parse(node.reason)
    return quoted(replace(node, reason=reason.text or next(iter(reason.notes), "")))


def _as_workload(job: SlurmJob, requeue: bool) -> Workload:
    requeued = requeue and job.requeueable and job.state in ("RUNNING", "SUSPENDED")
    cause = WorkloadCause.SLURM_JOB_PINNED if requeue and not job.requeueable else WorkloadCause.SLURM_JOB
    return Workload(
        id=str(job.id),
        kind="job",
        name=job.label,
        fate=Fate.EVICT if requeued else Fate.STUCK if job.state == "SUSPENDED" else Fate.WAIT,
        why=cause(name=one_line(job.name, 120), user=one_line(job.user, 60), state=one_line(job.state, 40)),
        patience=_COMPLETING_PATIENCE if job.state == "COMPLETING" else None,
        time_limit=job.time_limit,
        ends_at=job.ends_at if job.time_limit is not None else None,
        grace=0.0 if job.state == "COMPLETING" else None,
    )


def _can_resume(node: SlurmNode) -> bool:
    blocking = node.flags & (_REBOOTING | {"NOT_RESPONDING", "INVALID_REG"})
    return node.base == "DOWN" and "DRAIN" in node.flags and is_ours(node) and not blocking


def _problem(node: SlurmNode, unresponsive: bool) -> str | None:
    states = [node.base] if node.base in ("DOWN", "ERROR") else []
    states += sorted(node.flags & ({"INVALID_REG"} if is_ours(node) else {"FAIL", "INVALID_REG"}))
    if unresponsive:
        states.append("NOT_RESPONDING")
    if not states:
        return None
    why = ReasonField.parse(node.reason).complaint if is_ours(node) else is_out(node) and quoted(node)
    return f"Slurm has it {'+'.join(states)}" + (f" ({one_line(why, 300)})" if why else "")
