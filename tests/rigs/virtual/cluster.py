"""The real Cluster and ClusterManager on a virtual clock, for spans of time too long to wait for.

The broker, the agents, the scheduler and the database are stand-ins. Use it in tests marked `looptime`.
"""

import asyncio
import contextlib
import itertools
from collections.abc import Mapping
from dataclasses import replace

from nodeward.demo.scheduler import SimulatedScheduler
from nodeward_common.api import orders
from nodeward_common.protocol.health import CheckResult, Status
from nodeward_common.protocol.messages import Heartbeat, Report
from nodeward_controller.clock import Clock
from nodeward_controller.fleet.cluster import Cluster
from nodeward_controller.manager.cluster_manager import ClusterManager
from nodeward_controller.model.intent import ClusterIntent
from nodeward_controller.model.nodes.observations import FeedState, Listing
from nodeward_controller.model.nodes.presence import Heard, Presence
from nodeward_controller.model.policy.rules import Rules
from nodeward_controller.model.reasons import Reason
from nodeward_controller.operations import controls
from nodeward_controller.operations.workflows import adopt, cordon, uncordon
from nodeward_controller.store.changes import Changes, dump, load
from nodeward_controller.store.store import SavedCluster
from tests.rigs.fleet import HEALTHY

INTERVAL = 10
_numbers = itertools.count(1)


class VirtualAgent:
    """It makes an agent's messages. Its uptime is the time that it is given."""

    def __init__(self, *checks: CheckResult) -> None:
        self.checks = {check.name: check for check in (*HEALTHY, *checks)}
        self.running = True
        self._seq = self._revision = 0
        self._reported = None
        self._new_boot()

    def fail(self, check: str = "gpu", *, fatal: bool = False) -> None:
        self.checks[check] = CheckResult(name=check, status=Status.FAIL, message="broken", fatal=fatal)

    def heal(self) -> None:
        self.checks = {check.name: check for check in HEALTHY}

    def restart(self) -> None:
        self.run_id = f"run-{next(_numbers)}"

    def reboot(self) -> None:
        self.heal()
        self._new_boot()

    @property
    def has_news(self) -> bool:
        return self._content() != self._reported

    def heartbeat(self, now: float) -> Heartbeat:
        return Heartbeat(**self._stamp(now))

    def report(self, now: float, answers: str | None = None) -> Report:
        self._revision += self.has_news
        self._reported = _, checks, unlatched_at = self._content()
        return Report(**self._stamp(now), answers=answers, agent_version="1", checks=checks, unlatched_at=unlatched_at)

    def speak(self, presence: Presence, now: float) -> Heard:
        """Send what is due, and answer if asked."""
        heard = presence.hear(self.report(now) if self.has_news else self.heartbeat(now), now)
        if Heard.NEEDS_REPORT in heard:
            heard |= presence.hear(self.report(now, presence.challenge(f"ask-{next(_numbers)}", now)), now)
        return heard

    def _new_boot(self) -> None:
        self.boot_id, self.unlatched_at = f"boot-{next(_numbers)}", None
        self.restart()

    def _content(self):
        return self.run_id, tuple(self.checks.values()), self.unlatched_at

    def _stamp(self, now: float) -> dict:
        self._seq += 1
        ids = {"boot_id": self.boot_id, "run_id": self.run_id}
        return ids | {"seq": self._seq, "uptime": now, "interval": INTERVAL, "revision": self._revision}


class _Scheduler(SimulatedScheduler):
    """It keeps a record of its own, and can drop a node from its list."""

    def __init__(self, listings: Mapping[str, Listing]) -> None:
        super().__init__(listings)
        self.writes: list[tuple[str, str, float]] = []
        self._unlisted = {}

    def closed(self) -> set[str]:
        return {name for name, node in self._nodes.items() if node.listing.closed}

    def marks(self, node: str) -> set[str]:
        return {mark.name for mark in self._nodes[node].listing.marks}

    def unlist(self, node: str) -> None:
        self._unlisted[node] = self._nodes.pop(node)
        self._tell(node)

    def relist(self, node: str) -> None:
        """As a fresh registration, with none of our marks."""
        self._nodes[node] = self._unlisted.pop(node)
        self._show(node, replace(self._nodes[node].listing, marks=(), closed=False))

    def _show(self, node: str, listing: Listing) -> None:
        if listing.closed != self._nodes[node].listing.closed:
            self.writes.append(("cordon" if listing.closed else "uncordon", node, asyncio.get_running_loop().time()))
        super()._show(node, listing)


class _Store:
    """In memory, as the database's thread would not follow the virtual clock. It reads through the stored format."""

    problem = None
    preempting = contextlib.nullcontext

    def __init__(self) -> None:
        self.saved = Changes()

    async def commit(self, changes: Changes, *, preemptible: bool = False) -> None:
        self.saved.add(changes)

    async def wait_for_room(self) -> None:
        pass

    def test_results(self, cluster) -> None:
        """No agent here offers a test."""

    def note_event(self, event) -> bool:
        self.saved.events.append(event)
        return True

    def note_snapshot(self, cluster, node, sighting, report) -> None:
        self.saved.sightings[cluster, node] = (sighting, report)

    def note_meter(self, cluster, meter) -> None:
        pass

    async def cluster(self, name: str) -> SavedCluster:
        return SavedCluster(
            intent=_reloaded(self.saved.cluster_intents.get(name, ClusterIntent())),
            node_intents={node: _reloaded(intent) for (_, node), intent in self.saved.node_intents.items()},
            sightings={node: (_reloaded(seen), report) for (_, node), (seen, report) in self.saved.sightings.items()},
            meter=None,
        )

    async def retired_nodes(self, cluster: str):
        yield [node for (_, node), (seen, _) in self.saved.sightings.items() if seen.retired]

    async def sightings(self, cluster: str, nodes):
        return {node: seen for node, seen in (await self.cluster(cluster)).sightings.items() if node in nodes}

    async def operations_under_way(self, cluster: str):
        return [_reloaded(each) for each in self.saved.operations.values() if not each.state.finished]


def _reloaded(document):
    return load(type(document), dump(document))


class VirtualCluster:
    """The pool `a` of size 2 has the nodes a0 and a1. Keywords are the `automation` table; the mode is `cordon`."""

    def __init__(self, pools: Mapping[str, int], **automation) -> None:
        listings = {f"{pool}{number}": Listing(pool=pool) for pool, size in pools.items() for number in range(size)}
        self.rules = Rules.model_validate({"mode": "cordon"} | automation)
        self.scheduler = _Scheduler(listings)
        self.agents = {name: VirtualAgent() for name in listings}
        self.sources = []
        self.broker_up = True
        self.clock = Clock()
        self.store = _Store()

    async def __aenter__(self):
        self.cluster = Cluster("prod", [self.scheduler], self.rules, {}, self.store, self.clock, sources=self.sources)
        await self.cluster.restore()
        self.manager = ClusterManager(self.cluster, self.store, send=None)
        await self.manager.restore()
        self._tasks = [asyncio.create_task(self.manager.run()), asyncio.create_task(self._feed())]
        await self.wait(0.5)
        return self

    async def __aexit__(self, *_) -> None:
        for task in self._tasks:
            task.cancel()
            with contextlib.suppress(asyncio.CancelledError):
                await task

    async def restart(self) -> None:
        await self.__aexit__()
        await self.__aenter__()

    async def wait(self, seconds: float) -> None:
        ended, _ = await asyncio.wait(self._tasks, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
        for task in ended:
            task.result()

    async def command(self, command, *arguments, actor: str = "alice", **options):
        """Run a command, and let the scheduler catch up."""
        outcome = await self.manager.editor.edit(lambda draft: command(draft, *arguments, actor, **options))
        await self.wait(0.1)
        return outcome

    async def cordon(self, node: str, **order) -> None:
        await self.command(cordon.submit, orders.Cordon(nodes=[node], **order))

    async def uncordon(self, node: str, **order) -> None:
        order = orders.Uncordon(nodes=[node], **order)
        await self.command(uncordon.submit, order)

    async def adopt(self, node: str, **order) -> None:
        await self.command(adopt.submit, orders.Adopt(nodes=[node], **order))

    async def mute(self, check: str, duration: float, **scope) -> None:
        await self.command(controls.mute, check, orders.MuteCheck(duration=duration, **scope))

    async def reset(self) -> None:
        await self.command(controls.reset_automation, orders.Order())

    async def set_mode(self, mode: str) -> None:
        await self.command(controls.set_mode, orders.SetMode(mode=mode))

    def events(self, kind: str) -> list:
        return [event for event in self.store.saved.events if event.kind == kind]

    def standing(self, node: str) -> Reason | None:
        return self.cluster.standings.get(node)

    async def _feed(self) -> None:
        state = FeedState()
        for second in itertools.count():
            now = self.clock.now()
            if self.broker_up:
                for name, agent in self.agents.items():
                    if agent.running and (agent.has_news or second % INTERVAL == 0 or not state.alive):
                        presence = self.cluster.presence(name) or Presence()
                        if Heard.NEWS in agent.speak(presence, now):
                            self.cluster.heard(name, presence)
                state = FeedState(state.proven_since if state.alive else now, now)
            else:
                state = FeedState(None, state.as_of)
            self.cluster.feed_changed(state, None if state.alive else "the broker is unreachable")
            await asyncio.sleep(1)
