"""The format `pagerduty`: an alert of the Events API v2 for each problem and warning, resolved when that is over.

An alert is stored before its trigger is sent, and dropped only once PagerDuty has taken its resolve. So no restart,
takeover or outage of PagerDuty leaves one open.
"""

import contextlib
import hashlib
import json
from datetime import datetime
from typing import Literal

from pydantic import BaseModel, TypeAdapter

from nodeward_common.api.resources import ProblemGroup
from nodeward_common.commands import aim, aim_message
from nodeward_common.runtime.backoff import Backoff
from nodeward_common.text import one_line
from nodeward_controller.bulk import compressed, computed, kept, mapped, parse_json
from nodeward_controller.model.history.alert_groups import Told
from nodeward_controller.store.database import StoreError
from nodeward_controller.store.store import StoredLedger
from nodeward_controller.web.webhooks.news import DATABASE_WARNING, Format, News, describe_action, describe_problem
from nodeward_controller.web.webhooks.sender import LONGEST_DELAY, Webhook

_LONGEST_TEXT = 1024
_LONGEST_FIELD = 255
_MOST_HISTORY = 50
_SENT_AT_ONCE = 20


class _Alert(BaseModel):
    summary: str
    severity: Literal["critical", "error", "warning"]
    began_at: datetime
    warning: str | None = None
    """Its key, if the alert is for a warning."""
    check: str = "warning"
    nodes: dict[str, str] = {}
    """Those that are not back yet, each with the check that it was last told with."""
    next_step: str | None = None
    history: list[str] = []
    is_over: bool = False
    is_due: bool = True


_BY_KEY = TypeAdapter(dict[str, object])


class PagerDuty(Format):
    def __init__(self, webhook: Webhook, cluster: str, ledger: StoredLedger) -> None:
        super().__init__(webhook, cluster, ledger)
        self._alerts: dict[str, _Alert] = {}
        """By dedup key."""
        self._is_stored = True
        self._backoff = Backoff(1.0, LONGEST_DELAY)
        self._next_try_at = 0.0

    async def recall(self) -> Told:
        stored = await self._ledger.load() or "{}"
        return await computed(lambda: self._recall(stored), size=stored.count(":"))

    def _recall(self, stored: str) -> Told:
        with contextlib.suppress(ValueError):  # if it is damaged, what still stands is triggered again
            alerts = _BY_KEY.validate_python(parse_json(stored))
            self._alerts = {key: _Alert.model_validate(each) for key, each in alerts.items()}
        # The alert that the database cannot be written could not be stored. PagerDuty ignores a resolve with no alert.
        unstored = _Alert(summary="", severity="warning", began_at=self._webhook.clock.wall(), is_over=True)
        self._alerts.setdefault(self._dedup_key("warning", DATABASE_WARNING), unstored)
        return Told(
            ailing={node: check for alert in self._open() for node, check in alert.nodes.items()},
            warnings={alert.warning: alert.summary for alert in self._open() if alert.warning},
        )

    async def tell(self, news: News) -> None:
        await computed(lambda: self._take_in(news), size=news.size + await self._size())

    async def _size(self) -> int:
        return sum(await mapped(self._alerts.values(), lambda alert: 1 + len(alert.nodes)))

    def _take_in(self, news: News) -> None:
        group, self._is_stored = news.group, False
        for problem in news.problems:
            self._trigger(problem)
        for key in group.standing_warnings.keys() - {alert.warning for alert in self._open()}:
            alert = _Alert(summary=group.standing_warnings[key], severity="warning", began_at=news.time, warning=key)
            self._alerts[self._dedup_key("warning", key)] = alert
        ended = {*group.cleared, *group.gone}
        told = [(each, describe_action(each)) for each in group.actions]
        told += [(each, each.message) for each in group.events if each not in group.actions]
        lines = [(each.node, aim_message(line, dict(each.data), cluster=self._cluster)) for each, line in told]
        for alert in self._open():
            if own := [one_line(line, _LONGEST_TEXT) for node, line in lines if node in alert.nodes]:
                alert.history, alert.is_due = [*alert.history, *own][-_MOST_HISTORY:], True
            alert.nodes = {node: check for node, check in alert.nodes.items() if node not in ended}
            if not alert.nodes and alert.warning not in group.standing_warnings:
                alert.is_over = alert.is_due = True

    async def catch_up(self) -> bool:
        await self._save()
        due, clock = await kept(self._alerts, lambda key: self._alerts[key].is_due), self._webhook.clock
        for key in due[:_SENT_AT_ONCE] if clock.now() >= self._next_try_at else ():
            alert = self._alerts[key]
            if failure := await self._webhook.post(json.dumps(await self._event(key, alert))):
                self._next_try_at = clock.now() + max(failure.retry_after or 0.0, self._backoff.next_delay())
                self._alerts[key] = self._alerts.pop(key)  # to the back, so that one that is refused holds up no other
                break
            self._backoff.reset()
            alert.is_due = self._is_stored = False
            if alert.is_over:
                del self._alerts[key]
        await self._save()
        return not due

    def _open(self) -> list[_Alert]:
        return [alert for alert in self._alerts.values() if not alert.is_over]

    def _trigger(self, problem: ProblemGroup) -> None:
        """A problem that spreads or changes stays one alert. One that turns fatal pages anew."""
        overlapping = [alert for alert in self._open() if not alert.nodes.keys().isdisjoint(problem.nodes)]
        alert = next((each for each in overlapping if each.severity == "critical" or not problem.fatal), None)
        if alert is None:
            severity: Literal["critical", "error"] = "critical" if problem.fatal else "error"
            key = self._dedup_key(severity, problem.nodes[0], problem.onset.isoformat())
            new = _Alert(summary="", severity=severity, began_at=problem.onset, check=problem.check)
            alert = self._alerts.setdefault(key, new)
        checks = dict.fromkeys(problem.nodes, problem.check)
        alert.nodes = alert.nodes | checks
        alert.summary, alert.next_step = describe_problem(problem), problem.next_step
        alert.is_over, alert.is_due = False, True

    def _dedup_key(self, *subject: str) -> str:
        return "nodeward-" + hashlib.sha256(" ".join((self._cluster, *subject)).encode()).hexdigest()[:32]

    async def _event(self, key: str, alert: _Alert) -> dict[str, object]:
        event = {"routing_key": self._webhook.endpoint.routing_key, "dedup_key": key}
        if alert.is_over:
            return event | {"event_action": "resolve"}
        cluster, nodes = self._cluster, await compressed(alert.nodes)
        details = {
            "nodes": one_line(nodes, 100 * _LONGEST_TEXT),
            "next_step": alert.next_step and aim(alert.next_step, cluster=cluster),
            "history": alert.history,
        }
        payload = {
            "summary": one_line(f"{cluster}: {aim_message(alert.summary, cluster=cluster)}", _LONGEST_TEXT),
            "source": one_line(nodes or cluster, _LONGEST_FIELD),
            "severity": alert.severity,
            "timestamp": alert.began_at.isoformat(),
            "group": cluster,
            "class": one_line(alert.check, _LONGEST_FIELD),
            "custom_details": {name: value for name, value in details.items() if value},
        }
        return {**event, "event_action": "trigger", "client": "Nodeward", "payload": payload}

    async def _save(self) -> None:
        """A database that cannot be written is itself a reason to page, so that does not wait for it."""
        if not self._is_stored:
            with contextlib.suppress(StoreError):
                await self._ledger.save(await computed(self._dump, size=await self._size()))
                self._is_stored = True

    def _dump(self) -> str:
        return json.dumps(self._alerts, default=lambda alert: alert.model_dump(mode="json"))
