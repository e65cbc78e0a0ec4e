"""The formats `json` and `slack`, which put all of a cluster's news in one message."""

import html
import json
import uuid
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from datetime import datetime

from nodeward_common import hostlist
from nodeward_common.api.resources import ProblemGroup
from nodeward_common.commands import aim, aim_message
from nodeward_common.protocol.health import Record
from nodeward_common.text import count, one_line
from nodeward_controller.bulk import computed
from nodeward_controller.web.aiming import aimed
from nodeward_controller.web.webhooks.news import Format, News, describe_action, describe_problem

_MOST_PROBLEMS = 20
_MOST_ACTION_LINES = 50
_LONGEST_LINE = 700


class Action(Record):
    time: datetime
    node: str | None
    kind: str
    message: str


class Notice(Record):
    id: str
    """The same in every retry."""
    cluster: str
    time: datetime
    text: str
    problems: list[ProblemGroup]
    actions: list[Action]
    cleared: list[str]
    gone: list[str]
    warnings: list[str]
    cleared_warnings: list[str]
    events: dict[str, int]
    """How many of each kind. `text` has the first few."""


class _OneMessage(Format):
    async def tell(self, news: News) -> None:
        self._webhook.send(await computed(lambda: self._message(news), size=news.size))

    @abstractmethod
    def _message(self, news: News) -> str: ...


class Json(_OneMessage):
    def _message(self, news: News) -> str:
        group = news.group
        notice = Notice(
            id=uuid.uuid4().hex,
            cluster=self._cluster,
            time=news.time,
            text=_text(self._cluster, news),
            problems=list(news.problems[:_MOST_PROBLEMS]),
            actions=[Action.model_validate(each, from_attributes=True) for each in group.actions],
            cleared=list(group.cleared),
            gone=list(group.gone),
            warnings=list(group.warnings),
            cleared_warnings=list(group.cleared_warnings),
            events=dict(group.event_counts),
        )
        return aimed(notice.model_dump_json().encode(), self._cluster).decode()


class Slack(_OneMessage):
    def _message(self, news: News) -> str:
        # Escaped, or a node could write <!channel> or a link into its check's message.
        text = html.escape(_text(self._cluster, news), quote=False)
        return json.dumps({"text": text, "mrkdwn": False, "unfurl_links": False})


def _text(cluster: str, news: News) -> str:
    quoted = [event.data for event in news.group.events]
    lines = (aim_message(line, quoted, cluster=cluster) for line in _lines(cluster, news))
    return "\n".join(one_line(f"{cluster}: {line}", _LONGEST_LINE) for line in lines)


def _lines(cluster: str, news: News) -> Iterator[str]:
    def more(untold: int, noun: str, command: str) -> str:
        return aim(f"{count(untold, f'more {noun}')}; see them with: nodeward {command}", cluster=cluster)

    group, problems = news.group, news.problems
    yield from group.warnings
    yield from map(describe_problem, problems[:_MOST_PROBLEMS])
    if untold := len(problems[_MOST_PROBLEMS:]):
        yield more(untold, "problem", "problems")
    yield from map(describe_action, actions := group.actions[:_MOST_ACTION_LINES])
    if untold := group.action_count - len(actions):
        yield more(untold, "action", "events --actor automation")
    yield from (event.message for event in group.events if event not in actions)
    if untold := sum(group.event_counts.values()) - len(group.events):
        yield more(untold, "event", "events")
    if group.cleared:
        yield f"cleared: {_nodes(group.cleared)}, back in service"
    if group.gone:
        yield f"gone: {_nodes(group.gone)}, no longer in the cluster"
    yield from (f"cleared: {warning}" for warning in group.cleared_warnings)


def _nodes(names: Sequence[str]) -> str:
    return f"{count(len(names), 'node')} ({one_line(hostlist.compress(names), 500)})"
