"""Slurm's JSON, from v0.0.38 to v0.0.44, into our models. The commands and slurmrestd print the same documents."""

import contextlib
import json
import re
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, Field, ValidationError

from nodeward_common import hostlist
from nodeward_controller.schedulers.slurm.client import PendingJob, SlurmError, SlurmJob, SlurmNode, SlurmReservation

_UNLIMITED_MINUTES = 365 * 24 * 60  # what the backfill scheduler writes in place of no limit
_LARGEST_NUMBER = 2**37  # as seconds, a date that can still be shown
_PARSED_AT_ONCE = 4 * 1024 * 1024

_MIG_PROFILE = re.compile(r"[0-9]g[._][0-9]+gb", re.IGNORECASE)
_LISTED_RESERVATION = re.compile(
    r"^ReservationName=(.*?) StartTime=([0-9]{1,11}) .*? Nodes=(\S*) .*? Flags=(\S*)", re.MULTILINE
)

# A job has a base state and flags. The first of these that it has is the one to show.
_OCCUPYING = ("COMPLETING", "CONFIGURING", "STOPPED", "SUSPENDED", "RUNNING")
# Any other reason, such as a dependency, a limit or a hold, is one that a free node would not end.
_WAITS_FOR_NODES = ("None", "Priority", "Resources", "ReqNodeNotAvail", "NodeDown", "Nodes required")
# A state that is in neither list counts as occupying: unknown is not drained.
OFF_ITS_NODES = frozenset(
    {"PENDING", "REQUEUED", "REQUEUE_FED", "REQUEUE_HOLD", "RESV_DEL_HOLD", "SPECIAL_EXIT"}
    | {"BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL", "OUT_OF_MEMORY", "PREEMPTED"}
    | {"REVOKED", "STAGE_OUT", "TIMEOUT"}
)


def _words(value: Any) -> Any:
    """A state is one word in older versions, in lower case for a node, and a list in newer ones."""
    return [value.upper()] if isinstance(value, str) and value else value


def _number(value: Any) -> Any:
    """A number is bare in older versions, and {set, infinite, number} in newer ones, unless they have +complex."""
    if isinstance(value, dict):
        return value.get("number") if value.get("set") and not value.get("infinite") else None
    return None if value == "Infinity" else value


_State = Annotated[list[str], BeforeValidator(_words), Field(min_length=1)]
_Number = Annotated[Annotated[int, Field(ge=0, le=_LARGEST_NUMBER)] | None, BeforeValidator(_number)]


class _Node(BaseModel):
    name: str
    state: _State
    state_flags: list[str] = []
    reason: str | None
    partitions: list[str] | None = None
    address: str | None = None
    comment: str | None = None
    gres: str | None = None
    reason_set_by_user: str | None = None
    reservation: str | None = None
    next_state_after_reboot: Annotated[list[str], BeforeValidator(_words)] | None = None


class _Job(BaseModel):
    job_id: int
    job_state: _State
    nodes: str | None
    name: str | None = None
    user_name: str | None = None
    user_id: int | None = None
    time_limit: _Number = None
    start_time: _Number = None
    end_time: _Number = None
    gres_detail: list[str | None] | None = None
    batch_flag: bool = False
    requeue: bool = False
    array_job_id: _Number = None
    array_task_id: _Number = None
    het_job_id: _Number = None
    het_job_offset: _Number = None
    state_reason: str | None = None
    partition: str | None = None
    node_count: _Number = None
    required_nodes: str | None = None
    excluded_nodes: str | None = None


class _Reservation(BaseModel):
    name: str
    node_list: str | None = None
    start_time: _Number = None
    flags: list[str] = []


class _Error(BaseModel):
    description: str | None = None
    error: str | None = None


class _Reply(BaseModel):
    errors: list[_Error]


class _NodesReply(_Reply):
    nodes: list[_Node]


class _JobsReply(_Reply):
    jobs: list[_Job]


class _ReservationsReply(_Reply):
    reservations: list[_Reservation]


_AnyReply = TypeVar("_AnyReply", bound=_Reply)


def parse_nodes(text: str) -> list[SlurmNode]:
    return [
        SlurmNode(
            name=node.name,
            base=node.state[0],
            flags=frozenset(node.state[1:] + node.state_flags),
            reason=node.reason or "",
            partitions=tuple(node.partitions or ()),
            comment=node.comment or "",
            gpus=count_gpus(node.gres or ""),
            reason_by=(node.reason and node.reason_set_by_user) or "",
            reservation=node.reservation or "",
            address=node.address if node.address and node.address != node.name else "",
            # INVALID stands for none.
            opens_after_reboot={"INVALID", "DOWN"}.isdisjoint(node.next_state_after_reboot or ["INVALID"]),
        )
        for node in _parse(_cut_down(text, _Node, "state"), _NodesReply).nodes
    ]


def parse_jobs(text: str, *, ended_too: bool = False) -> list[SlurmJob]:
    """The jobs that occupy a node. Replies also hold waiting and finished ones."""
    jobs = ((job, _occupying_state(job)) for job in _all_jobs(text) if job.nodes)
    return [_job(job, state) for job, state in jobs if state or (ended_too and "PENDING" not in job.job_state)]


def parse_pending_jobs(text: str) -> list[PendingJob]:
    pending = (job for job in _all_jobs(text) if "PENDING" in job.job_state)
    return [_pending_job(job) for job in pending if (job.state_reason or "None").startswith(_WAITS_FOR_NODES)]


def parse_reservations(text: str) -> list[SlurmReservation]:
    return [_reservation(each) for each in _parse(text, _ReservationsReply).reservations]


def parse_listed_reservations(text: str) -> list[SlurmReservation]:
    """From `scontrol --oneliner show reservations` with times in seconds, as 22.05 has no JSON for it."""
    found = [
        _reservation(_Reservation(name=name, node_list=nodes, start_time=int(start), flags=flags.split(",")))
        for name, start, nodes, flags in _LISTED_RESERVATION.findall(text)
    ]
    if not found and "No reservations" not in text:
        raise SlurmError("the reply is of an unknown form")
    return found


def check_accepted(text: str) -> None:
    """For the reply to a write, which holds nothing else."""
    _parse(text, _Reply)


def reported_errors(text: str) -> str:
    """What Slurm says went wrong, if this is one of its documents and it does."""
    try:
        return _describe(_Reply.model_validate_json(text).errors)
    except ValidationError:
        return ""


def count_gpus(gres: str) -> int:
    """The GPUs in a node's generic resources, such as `gpu:h100:8(S:0-1),shard:32`. A MIG slice is none."""
    resources = (resource.split(":") for resource in re.sub(r"\([^()]*\)", "", gres).split(","))
    counts = (parts[-1] for parts in resources if parts[0] == "gpu" and not any(map(_MIG_PROFILE.search, parts)))
    return sum(int(count) if re.fullmatch(r"[0-9]{1,9}", count) else 1 for count in counts)


def _all_jobs(text: str) -> list[_Job]:
    return _parse(_cut_down(text, _Job, "job_state"), _JobsReply).jobs


def _cut_down(text: str, model: type[BaseModel], mark: str) -> str:
    """In a long reply, each object that has the key `mark` keeps only the model's fields.

    A job takes 10 KB and a node 3 KB, of which little is read. Dropping the rest in Python lets other threads run.
    """
    if len(text) <= _PARSED_AT_ONCE and "\\ud" not in text:  # half of a surrogate pair would fail the whole reply
        return text
    fields = tuple(model.model_fields)

    def what_is_read(item: dict[str, Any]) -> dict[str, Any]:
        return {key: item[key] for key in fields if key in item} if mark in item else item

    with contextlib.suppress(ValueError, RecursionError):  # _parse says what is wrong
        return json.dumps(json.loads(text, object_hook=what_is_read))
    return text


def _parse(text: str, model: type[_AnyReply]) -> _AnyReply:
    # A failure can come with exit code 0 or HTTP 200, and with an empty list that looks like an answer.
    try:
        reply = model.model_validate_json(text)
    except ValidationError as invalid:
        raise SlurmError(reported_errors(text) or _describe_invalid(invalid)) from None
    if reply.errors:
        raise SlurmError(_describe(reply.errors))
    return reply


def _describe(errors: list[_Error]) -> str:
    if not errors:
        return ""
    # The number beside these is no guide: a failure can carry 0, "No error".
    said = [text for text in (errors[0].description, errors[0].error) if text and text != "No error"]
    if not said or said[-1] == "Unspecified error":  # all that 22.05 has to say of any of these
        said[-1:] = ["slurmctld or munged is down, or the credentials were refused"]
    return ": ".join(said)


def _describe_invalid(invalid: ValidationError) -> str:
    first = invalid.errors(include_input=False)[0]
    if first["type"] == "json_invalid":
        return "the reply is not JSON, or was cut short"
    return f"the reply is of an unknown form at {'.'.join(map(str, first['loc'])) or 'its top'} ({first['msg']})"


def _occupying_state(job: _Job) -> str | None:
    otherwise = job.job_state[0] if OFF_ITS_NODES.isdisjoint(job.job_state) else None
    return next((state for state in _OCCUPYING if state in job.job_state), otherwise)


def _nodes(job: _Job, names: str | None) -> list[str]:
    try:
        return hostlist.expand(names) if names else []
    except ValueError as error:
        raise SlurmError(f"the nodes of job {job.job_id} cannot be read: {error}") from None


def _pending_job(job: _Job) -> PendingJob:
    required = frozenset(_nodes(job, job.required_nodes))
    return PendingJob(
        id=job.job_id,
        partitions=frozenset((job.partition or "").split(",")),
        only_on=required if len(required) >= (job.node_count or 1) else frozenset(),
        not_on=frozenset(_nodes(job, job.excluded_nodes)),
    )


def _job(job: _Job, occupying: str | None) -> SlurmJob:
    state, nodes, details = occupying or job.job_state[0], _nodes(job, job.nodes), job.gres_detail or ()
    limit = job.time_limit * 60.0 if job.time_limit and job.time_limit < _UNLIMITED_MINUTES else None
    return SlurmJob(
        id=job.job_id,
        name=job.name or "",
        user=job.user_name or f"uid {job.user_id}",
        state=state,
        nodes=frozenset(nodes),
        time_limit=limit,
        ends_at=float(job.end_time) if limit and job.end_time and state != "SUSPENDED" else None,
        requeueable=job.batch_flag and job.requeue,
        part=_part(job),
        started_at=job.start_time or None,
        ended_at=None if occupying else float(job.end_time or 0),
        gpus=dict(zip(nodes, map(_gpus_in, details), strict=True)) if len(details) == len(nodes) else {},
    )


def _gpus_in(detail: str | None) -> tuple[int, ...]:
    """From `gpu:h100:3(IDX:0-1,4),shard:0(IDX:)`."""
    lists = re.findall(r"(?:^|,)(?:gres[:/])?gpu\b[^(,]*\(IDX:([0-9,-]+)\)", detail or "")
    spans = re.findall(r"([0-9]{1,3})(?:-([0-9]{1,3}))?", ",".join(lists))
    return tuple(number for first, last in spans for number in range(int(first), int(last or first) + 1))


def _reservation(found: _Reservation) -> SlurmReservation:
    names = (found.node_list or "").replace("(null)", "")  # one may hold only licenses
    try:
        nodes = frozenset(hostlist.expand(names) if names else ())
    except ValueError as error:
        raise SlurmError(f"the nodes of a reservation cannot be read: {error}") from None
    return SlurmReservation(found.name, nodes, found.start_time or 0, "MAINT" in found.flags)


def _part(job: _Job) -> str:
    if job.array_job_id and job.array_task_id is not None:
        return f"{job.array_job_id}_{job.array_task_id}"
    return f"{job.het_job_id}+{job.het_job_offset or 0}" if job.het_job_id else ""
