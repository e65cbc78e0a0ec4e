"""The gate's rules are those of the table in docs/architecture.md."""

import re
from dataclasses import replace
from datetime import UTC, datetime

import pytest

from nodeward_common.api.resources import ClaimKind
from nodeward_common.protocol.health import Status
from nodeward_controller.model.gate import Drained, DrainState, GateFacts, Request, Verb, ask
from nodeward_controller.model.intent import ClusterIntent, Hold, Moment, NodeIntent, Ownership, Stage
from nodeward_controller.model.nodes.node import Node, Succession, Verdict
from nodeward_controller.model.nodes.observations import Check, Claim, Listing
from nodeward_controller.model.policy.rules import Rules
from nodeward_controller.schedulers.slurm import states
from nodeward_controller.schedulers.slurm.client import SlurmNode
from tests.rigs import REPOSITORY

NOW = Moment(100, datetime(2030, 1, 7, 12, tzinfo=UTC))
AUTO = Hold("auto", "broken", "automation", NOW, automatic=True)
THEIRS = Hold("manual", "firmware", "bob", NOW)
LOST_GPU = Check("gpu", Status.FAIL, fatal=True)
EMPTY = DrainState(Drained.EMPTY, NOW.clock)
NIGHT = [{"start": "22:00", "end": "23:00", "time_zone": "UTC"}]
STAGES = {Verb.CREATE: Stage.REQUESTED, Verb.DESTROY: Stage.DESTROYING}

MANUAL = (REPOSITORY / "docs/architecture.md").read_text()
ROWS = {
    Verb(verb): [cell.strip() for cell in cells.split("|")]
    for verbs, cells in re.findall(r"^\| (`[a-z_`, ]+`) \|((?:[^|\n]*\|){6})$", MANUAL, re.MULTILINE)
    for verb in re.findall(r"\w+", verbs)
}


def answer(verb, actor="automation", *, holds=None, drain=EMPTY, tripped=None, node=None, request=None, **rules):
    node = replace(Node("n1", listings={"slurm": Listing()}, verdict=Verdict(faults=(LOST_GPU,))), **node or {})
    ownership = Ownership("default", STAGES[verb], "op", 1) if verb in STAGES else None
    holds = holds if holds is not None else () if verb is Verb.HOLD else (AUTO,)
    facts = GateFacts(ClusterIntent(tripped=tripped), Rules.model_validate({"mode": "repair"} | rules), True, NOW)
    refusal = ask(Request(verb, actor, **request or {}), node, NodeIntent(holds, ownership=ownership), facts, drain)
    return refusal and refusal.code


def who_is_stopped(verb, code, **situation):
    answers = [answer(verb, actor, **situation) for actor in ("automation", "alice")]
    return {(None, None): "", (code, None): "automation", (code, code): "all"}[tuple(answers)]


@pytest.mark.parametrize("verb", Verb)
def test_the_manual_has_each_rule(verb):
    least_mode = next(mode for mode in ("observe", "cordon", "drain", "repair") if not answer(verb, mode=mode))
    least_drain = next(level for level in Drained if not answer(verb, drain=DrainState(level, NOW.clock)))
    assert ROWS[verb][:6] == [
        "" if least_mode == "observe" else least_mode,
        who_is_stopped(verb, "tripped", tripped="too many"),
        who_is_stopped(
            verb,
            "claimed",
            node={"listings": {"slurm": Listing(claims=(Claim(ClaimKind.CORDON, "slurm", None, "theirs"),))}},
        ),
        who_is_stopped(verb, "twins", node={"verdict": Verdict(conflict=True, faults=(LOST_GPU,))}),
        who_is_stopped(verb, "window_closed", maintenance_windows=NIGHT),
        "" if least_drain is Drained.OPEN else least_drain.name.lower(),
    ]
    assert answer(verb, "alice", mode="observe") is None


@pytest.mark.parametrize("verb", Verb)
def test_nothing_is_done_to_a_node_that_is_ignored_or_whose_name_was_just_taken(verb):
    assert who_is_stopped(verb, "ignored", node={"listings": {"slurm": Listing(ignored=True)}}) == "all"
    assert who_is_stopped(verb, "name_reused", node={"succession": Succession.AGENT}) == "all"


@pytest.mark.parametrize("verb", [verb for verb, cells in ROWS.items() if cells[5]])
def test_harm_needs_a_hold_and_a_recent_drain_unless_it_is_asked_ahead(verb):
    assert who_is_stopped(verb, "not_held", holds=()) == "all"
    assert answer(verb, drain=DrainState(Drained.EMPTY, NOW.clock - 4.9)) is None
    assert answer(verb, drain=DrainState(Drained.EMPTY, NOW.clock - 5)) in ("not_drained", "not_closed")
    assert answer(verb, holds=(), drain=None) is None


def test_under_a_persons_hold_only_a_fatal_fault_is_held_and_under_an_adopted_one_none():
    assert answer(Verb.HOLD, holds=(THEIRS,)) == "claimed"
    assert answer(Verb.HOLD, holds=(THEIRS,), request={"fatal": True}) is None
    assert answer(Verb.HOLD, holds=(replace(THEIRS, adopted=True),), request={"fatal": True}) == "claimed"


def test_whoever_names_a_machine_overrides_only_the_claims_that_they_saw():
    seen = {"overrides": ["hold/manual"]}
    assert answer(Verb.DECOMMISSION, "alice", holds=(THEIRS,), request=seen) is None
    assert answer(Verb.DECOMMISSION, "alice", holds=(THEIRS, replace(THEIRS, name="rma")), request=seen) == "claimed"


@pytest.mark.parametrize(
    ("reason", "refusal"),
    [
        ("flashing firmware, do not reboot", "claimed"),
        ("Reboot ASAP", None),
        ("Kill task failed", None),
        ("Prolog error", None),
        ("gres/gpu count reported lower than configured (7 < 8)", None),
    ],
)
def test_a_drain_that_slurm_itself_made_is_nobodys_claim(reason, refusal):
    listing = states.listing(SlurmNode("n1", "IDLE", frozenset({"DRAIN"}), reason, (), "", 8), unresponsive=False)
    assert answer(Verb.REBOOT, node={"listings": {"slurm": listing}}) == refusal
