"""Whatever stands in the way, a preview, `explain` and what then happens agree.

Each seed is one node in a random situation. What happens is read from the scheduler, the agent and the provider.
"""

import random
from collections import Counter
from dataclasses import replace

import pytest

from nodeward_common.api import orders
from nodeward_controller.fleet import gate as fleet_gate
from nodeward_controller.manager import cluster_manager
from nodeward_controller.model.errors import Refused
from nodeward_controller.model.gate import Refusal
from nodeward_controller.operations.workflows import drain
from nodeward_controller.operations.workflows.roll import workflow as roll
from tests.rigs.causes import has
from tests.rigs.virtual.fleet import VirtualFleet

pytestmark = pytest.mark.looptime

SEEDS = range(40)
NIGHT = [{"start": "22:00", "end": "23:00", "time_zone": "UTC"}]
ORDERS = {
    "drain": lambda fleet, node, **how: fleet.command(drain.submit, orders.Drain(nodes=[node], hold="mine", **how)),
    "repair": lambda fleet, node, **how: fleet.repair(node, rung="reboot", **how),
    "roll": lambda fleet, node, **how: fleet.roll(action="reboot", max_unavailable=2, **how),
    "replace": lambda fleet, node, **how: fleet.replace(node, **how),
    "scale": lambda fleet, node, **how: fleet.scale("gpu", 0, **how),
}


class Situation:
    def __init__(self, seed):
        dice = random.Random(seed)
        self.order = dice.choice(list(ORDERS))
        self.mode = dice.choice(["observe", "cordon", "drain", "repair", "repair", "repair"])
        self.obstacles = {
            each for each in ("trip", "hold", "cordon", "ignore", "twins", "window") if dice.random() < 0.2
        }
        self.fleet = VirtualFleet(0, mode=self.mode, maintenance_windows=NIGHT if "window" in self.obstacles else [])

    async def arrange(self):
        fleet, self.node = self.fleet, await self.fleet.machine_of_ours()
        self.pods = fleet.pods(self.node)
        if "trip" in self.obstacles:
            await fleet.trip()
        if "hold" in self.obstacles:
            await fleet.succeeds(fleet.hold(self.node))
        if "cordon" in self.obstacles:
            fleet.scheduler().claim(self.node)
        if "twins" in self.obstacles:
            fleet.start_twin(self.node)
            await fleet.until(lambda: fleet.node(self.node).agent.conflict)
        fleet.set_ignored(self.node, "ignore" in self.obstacles)

    @property
    def harm(self):
        evicted = ["evicted"] * any(pod.gone_at for pod in self.pods)
        return {*evicted, *self.fleet.actions(self.node), *(verb for verb, _ in self.fleet.log[1:])} - {"validate"}


def refusals_in(cause):
    return {each.code for each in Refusal if has(cause, each.code)}


async def refusal_of(request):
    try:
        return await request, None
    except Refused as error:
        return None, error.reason


async def check_explain(seed):
    it = Situation(seed)
    async with it.fleet as fleet:
        await it.arrange()
        fleet.agents[it.node].break_down("kernel", xid=79)
        await fleet.wait(8)
        said = fleet.node(it.node).automation_cause
        await fleet.wait(4)
        allowed = (
            set()
            if it.obstacles - {"window"}
            else {"drain": {"evicted"}, "repair": {"evicted", "reboot"}}.get(it.mode, set())
        )
        assert it.harm == allowed - ({"reboot"} if it.obstacles else set()), "automation did what it may not"
        left_alone = refusals_in(said) - {"window_closed"} or has(said, "observed") or it.mode == "cordon"
        assert bool(left_alone) is not bool(it.harm), "explain disagrees"
        assert has(said, "window_closed") is (it.mode == "repair" and it.harm == {"evicted"}), "explain disagrees"
        return bool(it.harm)


async def check_preview(seed):
    it = Situation(seed)
    async with it.fleet as fleet:
        await it.arrange()
        preview, foreseen = await refusal_of(ORDERS[it.order](fleet, it.node, dry_run=True))
        await fleet.wait(1)
        assert it.harm == set(), "a dry run did harm"
        operation, refusal = await refusal_of(ORDERS[it.order](fleet, it.node))
        assert foreseen == refusal, "the preview disagrees"
        await fleet.wait(12)
        waits = refusals_in(preview.nodes[0].cause) if preview else set()
        assert bool(it.harm) is not bool(refusal or waits), "the preview disagrees"
        if waits:
            now = fleet.manager.cluster.operations.get(operation.id) or await fleet.outcome(operation)
            assert refusals_in(now.cause) == waits, "the preview disagrees"
        return "refused" if refusal else "waits" if waits else "done"


async def test_explain_says_what_automation_then_does():
    outcomes = Counter([await check_explain(seed) for seed in SEEDS])
    assert min(outcomes[True], outcomes[False]) >= 5, "the seeds met too little to prove anything"


async def test_a_preview_says_what_the_order_then_does():
    outcomes = Counter([await check_preview(seed) for seed in range(2 * len(SEEDS))])
    assert min(outcomes[each] for each in ("refused", "waits", "done")) >= 2, (
        "the seeds met too little to prove anything"
    )


async def test_the_seeds_catch_writes_that_have_rules_of_their_own(monkeypatch):
    ask = fleet_gate.ask
    monkeypatch.setattr(fleet_gate, "ask", lambda *args: None if has(ask(*args), "claimed") else ask(*args))
    with pytest.raises(AssertionError, match="automation did what it may not"):
        await test_explain_says_what_automation_then_does()


async def test_the_seeds_catch_a_preview_that_has_rules_of_its_own(monkeypatch):
    def in_an_open_window(draft, operation, order):
        return preview(draft, operation, order.model_copy(update={"ignore_windows": True}))

    preview = roll.ROLL.preview
    others = [each for each in cluster_manager.WORKFLOWS if each is not roll.ROLL]
    monkeypatch.setattr(cluster_manager, "WORKFLOWS", [*others, replace(roll.ROLL, preview=in_an_open_window)])
    with pytest.raises(AssertionError, match="the preview disagrees"):
        await test_a_preview_says_what_the_order_then_does()
