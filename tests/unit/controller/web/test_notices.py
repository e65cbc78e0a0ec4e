"""What webhooks are told as automation works, on a virtual clock. Only the HTTP call is left out."""

import asyncio
import contextlib
import json
import re

import pytest

from nodeward_common import hostlist
from nodeward_controller import bulk, turns
from nodeward_controller.config import WebhookConfig
from nodeward_controller.model.history.alert_groups import AlertGrouper
from nodeward_controller.web.webhooks import notifier
from nodeward_controller.web.webhooks.notifier import Webhooks
from nodeward_controller.web.webhooks.pagerduty import PagerDuty
from nodeward_controller.web.webhooks.sender import Failure, Webhook
from tests.rigs.pagerduty import ROUTING_KEY, Service
from tests.rigs.turns import Calls, threads_of
from tests.rigs.virtual.controller import VirtualController, document
from tests.rigs.virtual.fleet import VirtualFleet

pytestmark = pytest.mark.looptime


class OnCall:
    """Has a webhook in the format `json`, and one to PagerDuty."""

    def __init__(self, folder):
        self.notices, self.pagerduty = [], Service()
        (url := folder / "url").write_text("http://127.0.0.1:1/")
        (key := folder / "key").write_text(ROUTING_KEY)
        self._configs = {
            "chat": WebhookConfig(url_file=url, group_wait=1),
            "pager": WebhookConfig(url_file=url, group_wait=1, format="pagerduty", routing_key_file=key),
        }

    def receive(self, webhook, body):
        if webhook.name == "chat":
            return self.notices.append(json.loads(body))
        return None if (status := self.pagerduty.enqueue(body)) == 202 else Failure(f"it answered {status}", 0.0)

    def all(self, field):
        return [each for notice in self.notices for each in notice[field]]

    @property
    def lines(self):
        return [line.partition(": ")[2] for notice in self.notices for line in notice["text"].splitlines()]

    @contextlib.asynccontextmanager
    async def of(self, fleet):
        running = asyncio.create_task(Webhooks(self._configs, fleet.clock).run(fleet.registry.managers, fleet.store))
        await fleet.wait(1)
        yield
        assert not running.done()
        running.cancel()
        await asyncio.wait([running])
        assert self.pagerduty.invalid == []


@pytest.fixture
def on_call(tmp_path, monkeypatch):
    person = OnCall(tmp_path)

    async def deliver(webhook, body):
        return person.receive(webhook, body)

    monkeypatch.setattr(Webhook, "_try", deliver)
    return person


async def test_each_cordon_eviction_and_reboot_is_told_and_then_the_return_to_service(on_call):
    async with VirtualFleet() as fleet, on_call.of(fleet):
        await fleet.succeeds(fleet.hold("n1"))  # a person's, which is no news
        fleet.agents["n0"].break_down("kernel", "reboot", xid=79)
        await fleet.until(lambda: fleet.actions() == ["reboot", "validate"])
        assert (on_call.all("cleared"), on_call.pagerduty.sources()) == ([], ["n0"])
        (alert,) = on_call.pagerduty.open.values()
        await fleet.until(lambda: on_call.all("cleared") and not on_call.pagerduty.open)
    kinds = [each["kind"].removeprefix("write.") for each in on_call.all("actions")]
    assert kinds == ["cordoned", "evicted", "evicted", "evicted", "requested", "uncordoned"]
    told = [line for line in on_call.lines if line.startswith("n0: automation ")]
    assert (len(told), told[4]) == (6, "n0: automation asked the agent of n0 to run reboot")
    assert on_call.lines[-1] == "cleared: 1 node (n0), back in service"
    assert (len(on_call.pagerduty.pages), alert.custom_details["history"]) == (1, told[:5])


async def test_a_node_that_is_held_or_only_muted_is_not_cleared(on_call):
    async with VirtualFleet(mode="observe") as fleet, on_call.of(fleet):
        fleet.agents["n0"].break_down("kubelet")
        fleet.agents["n1"].break_down("kernel", xid=79)
        await fleet.until(lambda: on_call.pagerduty.sources() == ["n0", "n1"])
        await fleet.succeeds(fleet.hold("n0"))
        fleet.agents["n0"].heal()
        await fleet.mute("kernel", fatal=True)
        await fleet.wait(60)
        assert (on_call.all("cleared"), on_call.pagerduty.sources()) == ([], ["n0", "n1"])
        await fleet.succeeds(fleet.release("n0"))
        await fleet.until(lambda: on_call.all("cleared") == ["n0"] and on_call.pagerduty.sources() == ["n1"])
        fleet.agents["n1"].heal()
        await fleet.until(lambda: on_call.all("cleared") == ["n0", "n1"] and not on_call.pagerduty.open)


async def test_a_node_that_is_well_but_still_held_at_a_restart_is_cleared_when_it_returns(on_call):
    async with VirtualFleet(mode="cordon") as fleet:
        async with on_call.of(fleet):
            fleet.agents["n0"].break_down("kubelet")
            await fleet.until(lambda: on_call.all("actions"))
            await fleet.succeeds(fleet.hold("n0"))
            fleet.agents["n0"].heal()
            await fleet.wait(30)
        fleet.crash()
        await fleet.wait(1)
        async with on_call.of(fleet):
            await fleet.wait(30)
            assert (on_call.all("cleared"), on_call.pagerduty.sources()) == ([], ["n0"])
            await fleet.succeeds(fleet.release("n0"))
            await fleet.until(lambda: on_call.all("cleared") == ["n0"] and not on_call.pagerduty.open)


async def test_a_warning_is_resolved_once_an_outage_of_pagerduty_is_over(on_call):
    async with VirtualFleet(size=1) as fleet, on_call.of(fleet):
        await fleet.trip()
        await fleet.until(lambda: on_call.pagerduty.open)
        on_call.pagerduty.answer = 503
        await fleet.reset()
        await fleet.wait(200)
        assert (len(on_call.pagerduty.open), 3 < on_call.pagerduty.turned_away < 30) == (1, True)
        on_call.pagerduty.answer = 202
        await fleet.until(lambda: not on_call.pagerduty.open)
    assert [(each.severity, "has tripped" in each.summary) for each in on_call.pagerduty.pages] == [("warning", True)]


async def test_the_alert_about_the_database_is_resolved_after_a_restart_though_it_was_never_stored(on_call):
    async with VirtualFleet(size=1) as fleet:
        async with on_call.of(fleet):
            fleet._engine.usable = False
            await fleet.until(lambda: on_call.pagerduty.open)
        assert ["the disk is gone" in each.summary for each in on_call.pagerduty.open.values()] == [True]
        fleet.crash()
        await fleet.wait(1)
        async with on_call.of(fleet):
            await fleet.until(lambda: not on_call.pagerduty.open)


async def test_a_node_that_fails_while_an_alert_is_made_and_soon_recovers_does_not_keep_it_open(on_call, monkeypatch):
    async with VirtualFleet(mode="observe") as fleet, on_call.of(fleet):
        index = fleet.manager.metering.problem_index
        problems = index.problems

        async def slowly():  # as after a start, when it reads the onsets from the database
            fleet.agents["n1"].break_down("kubelet")
            await fleet.until(lambda: "n1" in index.affected)
            found = await problems()
            fleet.agents["n1"].heal()
            await fleet.until(lambda: "n1" not in index.affected)
            return found

        monkeypatch.setattr(index, "problems", slowly)
        fleet.agents["n0"].break_down("kubelet")
        await fleet.until(lambda: on_call.pagerduty.open)
        fleet.agents["n0"].heal()
        await fleet.until(lambda: not on_call.pagerduty.open)


async def test_the_nodes_of_a_deleted_cluster_are_gone_and_their_alerts_are_resolved(on_call):
    async with VirtualController() as lab, on_call.of(lab):
        await lab.succeeds(lab.apply(document(gpu=2)))
        lab.scheduler().set_ready(node := lab.nodes[0], ready=False)
        await lab.until(lambda: on_call.pagerduty.sources() == [node])
        await lab.succeeds(lab.delete(destroy_workloads=True))
        await lab.until(lambda: on_call.all("gone") == [node] and not on_call.pagerduty.open)
    assert on_call.all("cleared") == []


async def test_every_command_in_a_notice_names_its_cluster(on_call):
    async with VirtualFleet() as fleet, on_call.of(fleet):
        fleet.agents["n0"].break_down("infiniband")
        await fleet.until(lambda: any("needs a person" in line for line in on_call.lines))
        (alert,) = on_call.pagerduty.open.values()
    for told in (on_call.notices, alert.custom_details):
        commands = re.findall(r'nodeward [^`"]*', json.dumps(told))
        assert commands
        assert [each for each in commands if not each.endswith(" --cluster train")] == []


async def test_an_alerts_history_keeps_a_persons_reason_as_it_was_typed(on_call):
    on_call._configs["pager"].events.append("hold.placed")
    async with VirtualFleet(mode="observe") as fleet, on_call.of(fleet):
        fleet.agents["n0"].break_down("kubelet")
        await fleet.until(lambda: on_call.pagerduty.open)
        await fleet.succeeds(fleet.hold("n0", reason="I ran `nodeward drain n0`"))
        await fleet.wait(10)
        (alert,) = on_call.pagerduty.open.values()
    assert alert.custom_details["history"] == ["placed the hold manual on n0: I ran `nodeward drain n0`"]


async def test_a_storm_and_its_end_are_gathered_and_worded_off_the_event_loop(on_call, monkeypatch):
    monkeypatch.setattr(bulk, "_FEW", 2)
    monkeypatch.setattr(turns, "_TURN", 2)
    steps = (AlertGrouper, "take"), (hostlist, "compress"), (PagerDuty, "_trigger"), (PagerDuty, "_dump")
    threads, looks = [threads_of(monkeypatch, *each) for each in steps], Calls(monkeypatch, notifier, "is_in_service")
    async with VirtualFleet(9, mode="observe") as fleet, on_call.of(fleet):
        await fleet.wait(2)
        for each in threads:
            each.clear()
        for agent in fleet.agents.values():
            agent.break_down("gpu", "reboot")
        await fleet.until(lambda: on_call.all("problems") and on_call.pagerduty.open)
        for agent in fleet.agents.values():
            agent._cure("reboot")
        await fleet.until(lambda: len(on_call.all("cleared")) == 9 and not on_call.pagerduty.open)
    *worded, stored = threads
    assert ([set(each) for each in worded], stored[0], looks.most_in_a_turn <= 2 * 2) == ([{True}] * 3, True, True)


async def test_a_node_that_is_well_for_a_moment_while_its_news_is_gathered_is_told_all_the_same(on_call, monkeypatch):
    async def take(watch, *arguments):
        if group := await really_take(watch, *arguments):
            asyncio.get_running_loop().call_soon(watch._index.affected.update, dict(watch._index.affected))
            watch._index.affected.clear()
        return group

    really_take = notifier._ClusterWatch._take
    monkeypatch.setattr(notifier._ClusterWatch, "_take", take)
    async with VirtualFleet(mode="observe") as fleet, on_call.of(fleet):
        fleet.agents["n0"].break_down("gpu")
        await fleet.until(lambda: on_call.all("problems"))
