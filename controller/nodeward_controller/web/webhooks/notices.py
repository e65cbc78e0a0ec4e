"""What a webhook is sent."""

import html
import uuid
from collections.abc import Iterator, Sequence
from datetime import datetime

from nodeward_common import hostlist
from nodeward_common.api.resources import ProblemGroup
from nodeward_common.protocol.health import Record
from nodeward_common.text import count, one_line
from nodeward_controller.model.history.alert_groups import AlertGroup

_MOST_PROBLEMS = 20
_LONGEST_LINE = 700


class Notice(Record):
    id: str
    """The same in every retry."""
    cluster: str
    time: datetime
    text: str
    problems: list[ProblemGroup]
    cleared: list[str]
    warnings: list[str]
    cleared_warnings: list[str]
    events: dict[str, int]
    """How many of each kind. `text` has the first few."""

    def for_slack(self) -> dict[str, object]:
        # Escaped, or a node could write <!channel> or a link into its check's message.
        return {"text": html.escape(self.text, quote=False), "mrkdwn": False, "unfurl_links": False}


def notice(cluster: str, time: datetime, group: AlertGroup, problems: Sequence[ProblemGroup]) -> Notice:
    return Notice(
        id=uuid.uuid4().hex,
        cluster=cluster,
        time=time,
        text="\n".join(one_line(f"{cluster}: {line}", _LONGEST_LINE) for line in _lines(group, problems)),
        problems=list(problems[:_MOST_PROBLEMS]),
        cleared=list(group.cleared),
        warnings=list(group.warnings),
        cleared_warnings=list(group.cleared_warnings),
        events=dict(group.event_counts),
    )


def _lines(group: AlertGroup, problems: Sequence[ProblemGroup]) -> Iterator[str]:
    yield from group.warnings
    for each in problems[:_MOST_PROBLEMS]:
        nodes = count(len(each.nodes), "node") + (f" in rack {each.rack}" if each.rack else "")
        nodes += f" ({one_line(each.hostlist, 200)}), {each.schedulable} still schedulable"
        yield f"{nodes}: {each.check}: {each.cause}"
    if len(problems) > _MOST_PROBLEMS:
        yield f"{count(len(problems) - _MOST_PROBLEMS, 'more problem')}; see them with: nodeward problems"
    yield from (event.message for event in group.events)
    if untold := sum(group.event_counts.values()) - len(group.events):
        yield f"{count(untold, 'more event')}; see them with: nodeward events"
    if group.cleared:
        yield f"cleared: {count(len(group.cleared), 'node')} ({hostlist.compress(group.cleared)})"
    yield from (f"cleared: {warning}" for warning in group.cleared_warnings)
