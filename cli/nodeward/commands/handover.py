"""`handover`: what happened in a shift, and what it leaves to the next."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Annotated

import typer
from typer import Option

from nodeward.api.client import Client
from nodeward.arguments.options import ClusterName, Json, aimed, aimed_message, one_format, past_time
from nodeward.terminal import mutes, notes, output
from nodeward.terminal.outline import Code, Item, Outline
from nodeward_common import hostlist
from nodeward_common.api.handover import Handover, Waiting
from nodeward_common.api.resources import Hold
from nodeward_common.durations import format_duration
from nodeward_common.text import count

app = typer.Typer()

_MOST_ITEMS = 30
_ACTIONS = {
    "cordoned": "cordon",
    "uncordoned": "uncordon",
    "evicted": "eviction",
    "requeued": "requeue",
    "destroyed": "destroyed machine",
    "restart": "service restart",
    "reset_gpu": "GPU reset",
}


@app.command()
def handover(
    since: Annotated[
        datetime | None,
        Option(parser=past_time, metavar="TIME", help="When the shift began, as in 8h or 'mon 09:00'. 12h by default."),
    ] = None,
    as_markdown: Annotated[bool, Option("--markdown", help="Print Markdown, for a ticket or a chat.")] = False,
    cluster: ClusterName = None,
    as_json: Json = False,
) -> None:
    """Sum up a shift: what happened, what waits for a person, and what is held, muted and planned."""
    one_format(markdown=as_markdown, json=as_json)
    shift = Client(cluster=cluster).handover(since=since)
    if as_json:
        output.as_json(shift)
    elif as_markdown:
        print(*outline(shift, cluster).markdown(), sep="\n")
    else:
        outline(shift, cluster).show()


def outline(shift: Handover, cluster: str | None = None) -> Outline:
    def section(items: Iterable[Item], field: str, command: str) -> list[Item]:
        """A section that is cut short says so, and where the rest is."""
        listed = list(items)
        if len(listed) <= _MOST_ITEMS and field not in shift.incomplete:
            return listed or [["None."]]
        rest = "More" if field in shift.incomplete else f"{len(listed) - _MOST_ITEMS:,} more"
        kept = listed[:_MOST_ITEMS] if field == "waiting" else listed[-_MOST_ITEMS:]
        return [*kept, [f"{rest} are left out here. See ", Code(aimed(f"nodeward {command}", cluster))]]

    since = f"--since {shift.since.astimezone().isoformat(timespec='seconds')}"
    counts = ", ".join(f"{number:,} {status.replace('_', ' ')}" for status, number in shift.counts.items() if number)
    return Outline(
        f"Hand-over for {shift.cluster}, from {output.when_ahead(shift.since)} to {output.when_ahead(shift.until)}",
        f"Status: {shift.status}. Nodes: {counts or 'none'}. Automation is in {shift.automation_mode} mode.",
        {
            "Waiting for a person": section((_waiting(it, cluster) for it in shift.waiting), "waiting", "problems"),
            "Incidents": section(_incidents(shift), "incidents", f"incidents {since}"),
            "What automation did": section(_actions(shift), "automation_actions", f"events --actor automation {since}"),
            "What else happened": section(_events(shift, cluster), "events", f"events {since}"),
            "In progress": section(_operations(shift, cluster), "operations", "op list"),
            "Held": section(_holds(shift.holds), "holds", "holds"),
            "Muted": section(([mutes.describe(each)] for each in shift.mutes), "mutes", "automation status"),
            "Planned": section(_plans(shift), "plans", "plans"),
            "Notes": section(_notes(shift), "notes", "notes"),
        },
    )


def _waiting(waiting: Waiting, cluster: str | None) -> Item:
    subject = [_nodes(waiting.nodes), ": "] if waiting.nodes else []
    message = aimed_message(waiting.message, cluster)
    if not waiting.next_step:
        return [*subject, message]
    lead, word, rest = aimed(waiting.next_step, cluster).rpartition("nodeward ")
    ends_in_a_command = word and (not lead or lead.endswith(": "))
    step = [lead, Code(word + rest)] if ends_in_a_command else [lead + word + rest]
    return [*subject, f"{message}. Next: ", *step]


def _incidents(shift: Handover) -> Iterator[Item]:
    for each in shift.incidents:
        lasted = format_duration(max(0.0, ((each.ended_at or shift.until) - each.began_at).total_seconds()))
        course = f"{each.outcome} after {lasted}" if each.ended_at else f"open for {lasted}"
        yield [f"{_when(each.began_at)} incident {each.id} on ", Code(each.node), f", {course}: {each.cause}"]


def _actions(shift: Handover) -> Iterator[Item]:
    for each in shift.automation_actions:
        yield [f"{count(each.count, _ACTIONS.get(each.what, each.what))} on ", _nodes(each.nodes)]


def _events(shift: Handover, cluster: str | None) -> Iterator[Item]:
    for each in shift.events:
        yield [f"{_when(each.time)} {each.actor}: {aimed_message(each.message, cluster, each.data)}"]


def _operations(shift: Handover, cluster: str | None) -> Iterator[Item]:
    planned = {each.id for each in shift.plans if each.state == "planned"}
    for each in (each for each in shift.operations if each.id not in planned):
        subject = [" of ", _nodes(each.nodes)] if each.nodes else []
        message = aimed_message(each.message, cluster, each.model_dump())
        yield [f"{each.kind} ", Code(each.id), *subject, f", by {each.actor}, {each.state}: {message}"]


def _holds(holds: Iterable[Hold]) -> Iterator[Item]:
    """The nodes that one person holds for one reason are one item, which has the oldest age and the first expiry."""
    alike: defaultdict[tuple[str, str, str, bool], list[Hold]] = defaultdict(list)
    for each in holds:
        alike[each.actor, each.name, each.reason, each.expires_in_seconds is None].append(each)
    for (actor, name, reason, _), group in sorted(alike.items()):
        age = format_duration(max(each.age_seconds for each in group))
        left = min((each.expires_in_seconds for each in group if each.expires_in_seconds is not None), default=None)
        expiry = "" if left is None else f", expires in {format_duration(left)}" if left else ", past its expiry"
        why = f": {reason}" if reason else ""
        yield [_nodes(each.node for each in group), f" by {actor} for {age} (hold {name}{expiry}){why}"]


def _plans(shift: Handover) -> Iterator[Item]:
    for each in shift.plans:
        times = output.span_ahead(each.at, each.until)
        why = f": {each.reason}" if each.reason else ""
        yield [f"{times}: {each.kind} of ", _nodes(each.nodes), f" by {each.by}, {each.state}{why}"]


def _notes(shift: Handover) -> Iterator[Item]:
    for each, nodes in notes.together(shift.notes):
        incident = f" (incident {each.incident})" if each.incident else ""
        yield [f"{_when(each.time)} {each.actor} on ", Code(nodes), f"{incident}: {each.text}"]


def _nodes(names: Iterable[str]) -> Code:
    return Code(hostlist.compress(names))


def _when(time: datetime) -> str:
    return f"{time.astimezone():%b %d %H:%M}"
