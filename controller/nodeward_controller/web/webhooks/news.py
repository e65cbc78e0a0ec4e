"""What there is to tell a webhook about one cluster, and what a format must do with it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from nodeward_common.api.resources import ProblemGroup
from nodeward_common.text import count, one_line
from nodeward_controller.model.history.alert_groups import AlertGroup, Told
from nodeward_controller.model.history.events import Event
from nodeward_controller.store.store import StoredLedger
from nodeward_controller.web.webhooks.sender import Webhook

DATABASE_WARNING = "database"


@dataclass(frozen=True, slots=True)
class News:
    time: datetime
    group: AlertGroup
    problems: Sequence[ProblemGroup]
    """Those that have a node that is new to them, the largest first."""

    @property
    def size(self) -> int:
        """About how many nodes it names."""
        return len(self.group.cleared) + len(self.group.gone) + sum(len(each.nodes) for each in self.problems)


class Format(ABC):
    """Tells one webhook about one cluster. A new one is a subclass, and a line in `notifier.FORMATS`."""

    def __init__(self, webhook: Webhook, cluster: str, ledger: StoredLedger) -> None:
        self._webhook = webhook
        self._cluster = cluster
        self._ledger = ledger
        """For what must outlast the controller."""

    async def recall(self) -> Told:
        """What it told before a restart or a takeover. All else that stands is told again."""
        return Told()

    @abstractmethod
    async def tell(self, news: News) -> None: ...

    async def catch_up(self) -> bool:
        """Called after each look at the cluster. Returns whether nothing is left to send."""
        return True


def describe_problem(problem: ProblemGroup) -> str:
    nodes = count(len(problem.nodes), "node") + (f" in rack {problem.rack}" if problem.rack else "")
    nodes += f" ({one_line(problem.hostlist, 200)}), {problem.schedulable} still schedulable"
    return f"{nodes}: {problem.check}: {problem.cause}"


def describe_action(event: Event) -> str:
    return f"{event.node}: automation {event.message}"
