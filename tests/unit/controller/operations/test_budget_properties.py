"""Whatever the order of reports, commands and restarts, the budgets hold and no one else's hold is released.

Each seed is one random walk. Its books are kept from the scheduler's side, with none of the model's arithmetic.
"""

import contextlib
import random
from dataclasses import replace

import pytest

from nodeward_controller.model.errors import NotFound, Refused
from nodeward_controller.model.intent import AUTOMATION, NodeIntent
from nodeward_controller.model.policy import budgets
from tests.rigs.virtual.cluster import VirtualCluster

pytestmark = pytest.mark.looptime

POOLS = {"a": 8, "b": 3}
MAX_HELD = {"a": 2, "b": 1}  # 30%, rounded down, and at least 1
MAX_HELD_FATAL = {"a": 4, "b": 2}  # 50%, and at least 2
MAX_NEW = 2
WINDOW = 40
SEEDS = range(12)
STEPS = 200


class Walk:
    def __init__(self, seed):
        self.dice = random.Random(seed)
        self.rig = VirtualCluster(
            POOLS, confirm_after=3, probation=2, window=WINDOW, max_held="30%", max_held_fatal="50%"
        )
        self.theirs = {node: set() for node in self.rig.agents}
        self.automatic = set()
        self.placed_at = {}
        self.drained = set()
        self.overdrawn = False
        self.placed = self.released = 0

    async def run(self):
        weights = {self.fail: 8, self.heal: 8, self.wait: 8, self.cordon: 2, self.uncordon: 4, self.adopt: 1}
        weights |= {self.overrule: 1, self.lose: 1, self.mute: 1, self.reset: 2, self.set_mode: 1}
        weights |= {self.restart: 2, self.lose_broker: 1}
        show = self.rig.scheduler._show
        self.rig.scheduler._show = lambda node, listing: (show(node, listing), self.keep_books(node))
        async with self.rig:
            for step in self.dice.choices(list(weights), list(weights.values()), k=STEPS):
                with contextlib.suppress(NotFound, Refused):
                    await step(self.dice.choice(list(self.rig.agents)))
                await self.rig.wait(self.dice.choice([0.01, 1]))
                self.check()

    def keep_books(self, node):
        if "auto" not in self.rig.scheduler.marks(node):
            self.released += node in self.automatic
            self.automatic.discard(node)
        elif node not in self.automatic:
            fatal = any(check.fatal for check in self.rig.cluster.nodes[node].verdict.checks)
            past_limit = sum(other[0] == node[0] for other in self.automatic) >= MAX_HELD[node[0]]
            self.overdrawn |= past_limit and not fatal
            self.automatic.add(node)
            self.placed_at[node, fatal] = self.rig.clock.now()
            self.placed += 1

    def check(self):
        assert not self.overdrawn, "too many are held"
        for pool, limit in MAX_HELD_FATAL.items():
            assert sum(node.startswith(pool) for node in self.automatic) <= limit, "too many are held"
        drains = (each for each in self.rig.cluster.operations.values() if each.hold == "auto" and not each.finished)
        self.drained = (self.drained | {each.subject for each in drains}) & self.automatic
        for pool, limit in MAX_HELD.items():
            assert sum(node.startswith(pool) for node in self.drained) <= limit, "too many are drained"
        recent = [fatal for (_, fatal), time in self.placed_at.items() if self.rig.clock.now() - time < WINDOW - 0.1]
        assert max(recent.count(True), recent.count(False)) <= MAX_NEW, "too many new holds"
        for node, holds in self.theirs.items():
            assert self.rig.scheduler.marks(node) - {"auto"} == holds, "a person's hold has changed"

    async def fail(self, node):
        self.rig.agents[node].fail(self.dice.choice(["gpu", "kubelet"]), fatal=self.dice.random() < 0.3)

    async def heal(self, node):
        node = self.dice.choice([node, *sorted(self.automatic)])
        agent = self.rig.agents[node]
        self.dice.choice([agent.heal, agent.reboot])()
        agent.running = True
        self.rig.scheduler.set_ready(node, ready=True)

    async def lose(self, node):
        self.rig.agents[node].running = False
        self.rig.scheduler.set_ready(node, ready=False)

    async def wait(self, _node):
        await self.rig.wait(self.dice.choice([2, 5, 20]))

    async def cordon(self, node):
        node, hold = self.dice.choice([node, *sorted(self.automatic)]), self.dice.choice(["manual", "rma"])
        await self.rig.cordon(node, hold=hold)
        self.theirs[node].add(hold)

    async def uncordon(self, node):
        node = self.dice.choice([node, *(name for name, holds in self.theirs.items() if holds)])
        hold = self.dice.choice(["manual", "rma"])
        await self.rig.uncordon(node, hold=hold)
        self.theirs[node].discard(hold)

    async def adopt(self, node):
        node = self.dice.choice([node, *sorted(self.automatic)])
        await self.rig.adopt(node, hold="rma")
        self.theirs[node].add("rma")

    async def overrule(self, node):
        await self.rig.uncordon(self.dice.choice([node, *sorted(self.automatic)]), hold="auto")

    async def mute(self, _node):
        await self.rig.mute("gpu", 10)

    async def reset(self, _node):
        self.placed_at.clear()
        await self.rig.reset()

    async def set_mode(self, _node):
        await self.rig.set_mode(self.dice.choice(["observe", "cordon", "drain", "drain", "config"]))

    async def restart(self, _node):
        await self.rig.restart()

    async def lose_broker(self, _node):
        self.rig.broker_up = False
        await self.rig.wait(self.dice.choice([2, 40]))
        self.rig.broker_up = True


@pytest.mark.parametrize("seed", [*SEEDS[:4], *(pytest.param(seed, marks=pytest.mark.slow) for seed in SEEDS[4:])])
async def test_the_budgets_hold_and_no_one_elses_hold_is_released(seed):
    walk = Walk(seed)
    await walk.run()
    assert min(walk.placed, walk.released) > 1, "the walk met too little to prove anything"


def count_no_held_nodes(patch):
    spend = budgets.spend
    patch.setattr(
        budgets, "spend", lambda node, usage, *rest, fatal: spend(node, replace(usage, pool_held=0), *rest, fatal=fatal)
    )


def give_every_node_a_slot(patch):
    patch.setattr(budgets, "no_slot", lambda *_: None)


def forget_what_was_spent(patch):
    patch.setattr(budgets, "recently_spent", lambda *_: {})


def release_every_hold(patch):
    release = NodeIntent.release

    def release_all(intent, name, actor):
        for hold in [each.name for each in intent.holds] if actor == AUTOMATION else [name]:
            intent = release(intent, hold, actor)
        return intent

    patch.setattr(NodeIntent, "release", release_all)


@pytest.mark.parametrize(
    ("mutate", "complaint"),
    [
        (count_no_held_nodes, "too many are held"),
        (give_every_node_a_slot, "too many are drained"),
        (forget_what_was_spent, "too many new holds"),
        (release_every_hold, "a person's hold has changed"),
    ],
)
async def test_the_walks_catch_a_broken_model(monkeypatch, mutate, complaint):
    async def walk_them_all():
        for seed in SEEDS:
            await Walk(seed).run()

    mutate(monkeypatch)
    with pytest.raises(AssertionError, match=complaint):
        await walk_them_all()
