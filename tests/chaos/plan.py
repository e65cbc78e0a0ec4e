"""What a run will do, and when. The seed decides all of it. Times are seconds from the start."""

import itertools
import random
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

NODES = ("n1", "n2", "n3")
CONTROLLERS = ("controller-a", "controller-b")
AGENTS = tuple(f"agent-{node}" for node in NODES)
SERVERS = ("broker", "database", "apiserver", "slurmctld")

_FAULTY_NODES = NODES[:2]  # the third never fails, so that a fault which is pinned on it shows

Scheduler = Literal["kubernetes", "slurm"]


@dataclass(frozen=True)
class Harm:
    at: float
    lasts: float
    kind: Literal["kill", "freeze", "cut"]
    target: str
    cut_from: tuple[str, ...] = ()
    """Those who lose a server that is cut. A controller or an agent that is cut loses everything."""


@dataclass(frozen=True)
class Hold:
    """A person places it, waits for the operation, keeps it, and releases it. Its name is used once."""

    at: float
    name: str
    node: str
    verb: Literal["cordon", "drain"]
    patience: float
    keep: float | None
    """None keeps it past the end."""


@dataclass(frozen=True)
class Spell:
    """A node's check fails, the budget of its guarded pod allows an eviction, or a neighbour has the node in hand."""

    at: float
    lasts: float
    kind: Literal["fault", "lenience", "kubectl drain", "scale-down"] | Scheduler
    node: str


@dataclass(frozen=True)
class Plan:
    seconds: float
    harms: tuple[Harm, ...] = ()
    holds: tuple[Hold, ...] = ()
    spells: tuple[Spell, ...] = ()


def draw(seed: int, seconds: float) -> Plan:
    dice = random.Random(seed)
    holds = tuple(_holds(dice, seconds))
    spells = [
        *(each for node in _FAULTY_NODES for each in _spells(dice, seconds, "fault", node, (10, 50), (30, 60))),
        *(each for node in NODES for each in _spells(dice, seconds, "lenience", node, (10, 30), (10, 30))),
        *(each for node in NODES for each in _spells(dice, seconds, "kubernetes", node, (10, 40), (40, 120))),
        *(each for node in NODES for each in _spells(dice, seconds, "slurm", node, (10, 40), (40, 120))),
    ]
    harms = tuple(_harms(dice, seconds, holds))
    spells += (each for node in NODES for each in _spells(dice, seconds, "kubectl drain", node, (5, 20), (100, 300)))
    spells += (each for node in NODES for each in _spells(dice, seconds, "scale-down", node, (10, 40), (100, 300)))
    return Plan(seconds, harms, holds, tuple(spells))


def _holds(dice: random.Random, seconds: float) -> Iterator[Hold]:
    at, node = 0.0, NODES[0]
    for number in itertools.count(1):
        in_a_burst = dice.random() < 0.4  # so that holds overlap on one node, and nodes are still often open
        at += dice.uniform(0, 2) if in_a_burst else dice.uniform(2, 12)
        node = node if in_a_burst else dice.choice(NODES)
        if at >= seconds:
            return
        keep = dice.uniform(0, 8)
        verb, patience = dice.choice(("cordon", "drain")), dice.choice((0, 5, 20))
        yield Hold(at, f"h{number}", node, verb, patience, keep if at + keep < seconds - 5 else None)


def _spells(dice: random.Random, seconds: float, kind, node: str, length, pause) -> Iterator[Spell]:
    at = dice.uniform(0, min(pause[1], seconds))
    while at < seconds:
        yield Spell(at, lasts := dice.uniform(*length), kind, node)
        at += lasts + dice.uniform(*pause)


def _harms(dice: random.Random, seconds: float, holds: tuple[Hold, ...]) -> Iterator[Harm]:
    at, busy_until = 0.0, {}
    for kind, target in _deck(dice):
        at += dice.uniform(2, 12)
        if dice.random() < 0.5:  # right behind a command, to catch its commit or its write on the way
            at = next((hold.at for hold in holds if hold.at > at), at) + dice.uniform(0, 0.15)
        if at >= seconds:
            return
        if at > busy_until.get(target, 0):
            lasts = dice.uniform(1, 18)  # on both sides of the 7 s after which a standby takes over
            busy_until[target] = at + lasts
            clients = (*CONTROLLERS, *AGENTS) if target == "broker" else CONTROLLERS
            losers = dice.sample(clients, dice.randint(1, len(clients))) if kind == "cut" and target in SERVERS else ()
            yield Harm(at, lasts, kind, target, tuple(losers))


def _deck(dice: random.Random) -> Iterator[tuple]:
    """Dealt out whole, so that no harm is missed. Controllers are in it twice, as only one of them leads."""
    while True:
        targets = (*SERVERS, *CONTROLLERS, *CONTROLLERS, dice.choice(AGENTS))
        cards = list(itertools.product(("kill", "freeze", "cut"), targets))
        dice.shuffle(cards)
        yield from cards
