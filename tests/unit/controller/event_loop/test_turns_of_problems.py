"""A storm of faults leaves the event loop to others."""

import json
from types import SimpleNamespace

import pytest

from nodeward_common import hostlist
from nodeward_common.api import orders
from nodeward_controller import bulk
from nodeward_controller.fleet.cluster import Cluster
from nodeward_controller.fleet.view import ClusterView
from nodeward_controller.model import sorting
from nodeward_controller.model.history import handover
from nodeward_controller.model.intent import ClusterIntent
from nodeward_controller.model.nodes import problems
from nodeward_controller.model.policy import budgets
from nodeward_controller.model.policy.rules import Rules
from nodeward_controller.operations import automation, controls
from nodeward_controller.operations.workflows import cordon
from nodeward_controller.operations.workflows.repair import escalation
from nodeward_controller.web import aiming, views
from nodeward_controller.web.auth import Caller, Role
from nodeward_controller.web.routes.handover import HandoverQuery, get_handover
from nodeward_controller.web.routing import Call
from tests.rigs.turns import Calls, threads_of
from tests.rigs.virtual.cluster import VirtualCluster
from tests.rigs.virtual.fleet import NAME, VirtualFleet

FLEET = 1000
virtual = pytest.mark.looptime


@virtual
async def test_a_mute_judges_many_failing_nodes_in_turns_and_all_before_it_returns(monkeypatch):
    async with VirtualCluster({"a": 700}, mode="observe") as rig:
        for agent in rig.agents.values():
            agent.fail()
        await rig.wait(1.5)
        judged, order = Calls(monkeypatch, Cluster, "_judge"), orders.MuteCheck(duration=60)
        await rig.manager.editor.edit(lambda draft: controls.mute(draft, "gpu", order, "alice"))
        assert not any(node.verdict.faults for node in rig.cluster.nodes.values())
        assert judged.most_in_a_turn <= 400


@virtual
async def test_automation_reviews_a_storm_a_few_nodes_at_a_time(monkeypatch):
    async with VirtualCluster({"a": 600}, mode="observe") as rig:
        reviews = Calls(monkeypatch, automation, "review")
        for agent in rig.agents.values():
            agent.fail(fatal=True)
        await rig.wait(1.5)
        assert (len(rig.events("automation.observed")), reviews.most_in_a_turn <= 250) == (600, True)


@virtual
async def test_automation_puts_a_storm_in_order_a_batch_at_a_time(monkeypatch):
    async with VirtualCluster({"a": 2100}, mode="observe") as rig:
        ranked = Calls(monkeypatch, automation, "urgency")
        await automation.Automation(rig.cluster, rig.manager.editor)._review(rig.cluster.nodes.values())
        assert (ranked.total > 2100, ranked.most_in_a_turn) == (True, 1000)


@virtual
async def test_the_advice_for_a_large_problem_reads_the_reports_of_a_few_nodes_at_a_time(monkeypatch):
    async with VirtualCluster({"a": 300}, mode="observe") as rig:
        await rig.command(cordon.submit, orders.Cordon(pool="a"))
        for agent in rig.agents.values():
            agent.fail(fatal=True)
        await rig.wait(1.5)
        (problem,) = await rig.manager.metering.problem_index.problems()
        reads = Calls(monkeypatch, escalation, "kinds_of")
        assert (await views.problem(rig.cluster, problem)).next_step.endswith("nodeward check clear 'a[0-299]'")
        assert (reads.total, reads.most_in_a_turn) == (300, 100)


@virtual
async def test_a_large_problem_is_grouped_and_named_off_the_event_loop(monkeypatch):
    monkeypatch.setattr(sorting, "_SORTED_AT_ONCE", 7)
    async with VirtualCluster({"a": 300, "b": 2}, mode="observe") as rig:
        for agent in rig.agents.values():
            agent.fail(fatal=True)
        await rig.wait(1.5)
        grouped, named = threads_of(monkeypatch, problems, "group"), threads_of(monkeypatch, hostlist, "compress")
        claims = Calls(monkeypatch, views, "claims_on")
        (problem,) = await rig.manager.metering.problem_index.problems("a")
        shown = await views.problem(rig.cluster, problem)
        assert (shown.nodes, shown.hostlist) == (sorted(f"a{i}" for i in range(300)), "a[0-299]")
        assert (grouped, named, claims.most_in_a_turn) == ([True], [True, True], 100)


@virtual
async def test_broken_nodes_that_take_work_are_known_without_a_look_at_each():
    async with VirtualCluster({"a": 3}, mode="observe") as rig:
        index = rig.manager.metering.problem_index
        for name in ("a0", "a1"):
            rig.agents[name].fail(fatal=True)
        await rig.wait(1.5)
        assert index.broken_schedulable == {"a0", "a1"}
        await rig.cordon("a0")
        await rig.wait(1.5)
        assert index.broken_schedulable == {"a1"}


async def test_commands_are_aimed_without_a_look_at_each_name_of_a_problem(monkeypatch):
    looks, names = Calls(monkeypatch, aiming, "_aimed"), [f"n{i}" for i in range(FLEET)]
    reply = {"nodes": [{"nodes": names, "next_step": "to see why: nodeward explain n0"}]}
    (problem,) = json.loads(aiming.aimed(json.dumps(reply).encode(), "prod"))["nodes"]
    assert (problem["nodes"], "prod" in problem["next_step"], looks.total) == (names, True, 5)


@virtual
async def test_the_hand_over_sums_up_a_storm_off_the_event_loop(monkeypatch):
    monkeypatch.setattr(bulk, "_FEW", 0)
    async with VirtualFleet(3, mode="cordon") as fleet:
        fleet.agents["n0"].break_down("gpu")
        await fleet.until(fleet.scheduler().closed)
        await fleet.wait(1)
        summed = [threads_of(monkeypatch, handover, each) for each in ("notable_events", "automation_actions")]
        caller = Caller("alice", Role.ADMIN)
        backend = SimpleNamespace(managers={NAME: fleet.manager}, store=fleet.store)
        shown = await get_handover(Call(backend, caller, {"cluster": NAME}, HandoverQuery(), "", {}))
        assert ([each.node for each in shown.holds], summed) == (["n0"], [[True], [True]])
        assert shown.automation_actions


def test_a_hold_within_the_budget_needs_no_pass_over_the_earlier_ones(monkeypatch):
    passes, intent = threads_of(monkeypatch, budgets, "recently_spent"), ClusterIntent()
    usage, rules = budgets.BudgetUsage(100, "a", 100, 0), Rules(max_new="100%")
    for second in range(50):
        intent, _ = budgets.spend(f"a{second}", usage, intent, rules, second, fatal=False)
    assert (len(intent.spent), len(passes)) == (50, 0)
    intent, _ = budgets.spend("late", usage, intent, rules, 48 + rules.window, fatal=False)
    assert list(intent.spent) == ["a49", "late"]


@virtual
async def test_the_nodes_of_a_mute_are_named_off_the_event_loop(monkeypatch):
    monkeypatch.setattr(bulk, "_FEW", 2)
    async with VirtualCluster({"a": 5}, mode="observe") as rig:
        named, edit = threads_of(monkeypatch, hostlist, "compress"), rig.manager.editor.edit
        await edit(lambda draft: controls.mute(draft, "gpu", orders.MuteCheck(nodes=["a[0-4]"], duration=60), "alice"))
        (shown,) = await views.mutes(ClusterView(rig.cluster))
        await edit(lambda draft: controls.unmute(draft, "gpu", orders.UnmuteCheck(), "alice"))
        assert (shown.nodes, shown.summary, named) == ("a[0-4]", "gpu on a[0-4]", [True] * 3)


@virtual
async def test_the_nodes_that_wait_for_budget_are_known_by_pool_without_a_look_at_each(monkeypatch):
    async with VirtualCluster({"a": 5, "b": 3}, mode="observe") as rig:
        for node in rig.cluster.nodes.values():
            rig.cluster.pools.set_waiting(node, waiting=node.name != "b0")
        rig.cluster.pools.remove(judged_again := rig.cluster.nodes["b1"])
        rig.cluster.pools.add(judged_again)
        looks, view = Calls(monkeypatch, ClusterView, "has"), ClusterView(rig.cluster, "b")
        assert (await views.automation(ClusterView(rig.cluster))).waiting == sorted(rig.agents.keys() - {"b0"})
        assert view.verdict().warnings["waiting"] == "2 failing nodes waiting for budget (b1, b2)"
        assert ((await views.automation(view)).waiting, looks.total) == (["b1", "b2"], 0)
