"""The times of an order for later, how it asks the gate, and the reservation that a planned drain has in Slurm."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from nodeward_common.api.resources import ClaimKind
from nodeward_common.times import format_time, parse_span, parse_time
from nodeward_controller.model.errors import Invalid
from nodeward_controller.model.gate import Request, Verb
from nodeward_controller.model.intent import PLATFORM_HOLD, MaintenancePlan

_JUST_NOW = timedelta(minutes=1)  # the caller's clock may be behind ours
_A_YEAR = timedelta(days=365)


@dataclass(frozen=True, slots=True)
class Reservation:
    nodes: frozenset[str]
    start: datetime
    end: datetime


def times_of(at: str, until: str | None, now: datetime) -> tuple[datetime, datetime | None]:
    """In whole seconds, as Slurm has them."""
    try:
        given = (parse_time(at, now, local=False), None) if until is None else parse_span(at, until, now, local=False)
    except ValueError as error:
        raise Invalid(str(error)) from None
    start, end = given[0].replace(microsecond=0), given[1] and given[1].replace(microsecond=0)
    if start < now - _JUST_NOW:
        raise Invalid(f"{format_time(start)} is in the past; it is {format_time(now)} now")
    if end and end <= max(start, now):
        times = f"the end, {format_time(end)}, is not after the start, {format_time(max(start, now))}"
        raise Invalid(f"{times}; a length of time such as 4h counts from now")
    if (end or start) > now + _A_YEAR:
        raise Invalid(f"{format_time(end or start)} is more than a year ahead")
    return start, end


def planned(verb: Verb, actor: str) -> Request:
    """A plan answers no fault, so no check's mode applies. The platform's hold is no claim against its own drain."""
    return Request(verb, actor, checks=[None], overrides=[f"{ClaimKind.HOLD}/{PLATFORM_HOLD}"])


def span_of(plan: MaintenancePlan) -> str:
    return format_time(plan.at) + (f", until {format_time(plan.until)}" if plan.until else "")


def reservation_name(plan: MaintenancePlan) -> str:
    return f"nodeward-{plan.id}"


def reservation_for(plan: MaintenancePlan, nodes: frozenset[str]) -> Reservation:
    """With no end it lasts a year, as Slurm's own UNLIMITED does."""
    return Reservation(nodes, plan.at, plan.until or plan.at + _A_YEAR)
