"""How long before its time a planned drain has to cordon a node, and to evict from it."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from typing import NamedTuple

from nodeward_common.api.orders import DrainOptions
from nodeward_controller.model.drain.workloads import USUAL_GRACE, Fate, Workload, WorkloadCause
from nodeward_controller.model.reasons import Code, Reason

_SLACK = 15.0
_FOR_A_BUDGET = 600.0


class Early(Code):
    JOBS_END_IN_TIME = "a reservation in Slurm lets only those jobs start that end in time"
    TO_CONFIRM = "it takes a moment to confirm that it is empty"
    USUAL_GRACE = "a pod usually has {grace:duration} to end"
    LONGEST_GRACE = "{workload} has {grace:duration} to end"
    UNDER_A_BUDGET = "PodDisruptionBudget {budget} may make {workload} wait for a replacement"
    AS_ASKED = "that lead was asked for"
    JOBS_OF_ANY_LENGTH = "Jobs are left to finish, and nothing says how long one takes; to cordon later, give --lead"
    NO_RESERVATION = (
        "no reservation can be made in this Slurm, so a job of any length could start; to cordon later, give --lead"
    )


class Lead(NamedTuple):
    seconds: float
    """Infinite for at once."""
    why: Reason


class Intake(NamedTuple):
    """How work gets to the node."""

    has_pods: bool
    has_unreserved_jobs: bool


def eviction_lead(at: datetime, workloads: Sequence[Workload], options: DrainOptions, intake: Intake) -> Lead:
    needs = [
        Lead(0.0, Early.TO_CONFIRM() if intake.has_unreserved_jobs else Early.JOBS_END_IN_TIME()),
        *_needs(sparing(workloads, at)),
    ]
    if intake.has_pods:  # one may yet come
        grace = options.grace_period or USUAL_GRACE
        needs.append(Lead(grace, Early.USUAL_GRACE(grace=grace)))
    longest = max(needs, key=lambda need: need.seconds)
    return Lead(longest.seconds + _SLACK, longest.why)


def cordon_lead(eviction: Lead, asked: float | None, options: DrainOptions, intake: Intake) -> Lead:
    if asked is not None:
        return max(eviction, Lead(asked, Early.AS_ASKED()), key=lambda lead: lead.seconds)
    if intake.has_unreserved_jobs:
        return Lead(math.inf, Early.NO_RESERVATION())
    return Lead(math.inf, Early.JOBS_OF_ANY_LENGTH()) if intake.has_pods and options.wait_for_jobs else eviction


def sparing(workloads: Sequence[Workload], at: datetime) -> list[Workload]:
    """A job whose time limit ends it by then is not requeued."""
    return [
        replace(each, fate=Fate.WAIT) if each.fate is Fate.EVICT and _ends_by(each, at) else each for each in workloads
    ]


def in_the_way(workloads: Sequence[Workload], at: datetime) -> list[Workload]:
    """Those that the drain will not end, and that are not known to end by themselves in time."""
    left = (each for each in workloads if each.fate not in (Fate.EVICT, Fate.STAY))
    return [each for each in left if not (_ends_by(each, at) or each.grace is not None)]


def _ends_by(workload: Workload, at: datetime) -> bool:
    return workload.ends_at is not None and workload.ends_at <= at.timestamp()


def _needs(workloads: Sequence[Workload]) -> Iterator[Lead]:
    for each in workloads:
        if each.fate is Fate.EVICT and not each.why.is_a(WorkloadCause.POD_FINISHED):
            grace = USUAL_GRACE if each.takes is None else each.takes
            if each.budgets:
                yield Lead(grace + _FOR_A_BUDGET, Early.UNDER_A_BUDGET(budget=each.budgets[0], workload=str(each)))
            else:
                yield Lead(grace, Early.LONGEST_GRACE(workload=str(each), grace=grace))
