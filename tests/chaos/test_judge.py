"""The judge passes a lawful history, and names each way of breaking it."""

import json
import math
from dataclasses import replace

import pytest

from nodeward_common.protocol.health import Status
from nodeward_controller.model.nodes.observations import UNREACHABLE, Check, hold_reason_for
from tests.chaos.evidence import (
    Change,
    Command,
    Evidence,
    Request,
    Span,
    kubernetes_state,
    read_audit_log,
    read_slurm_log,
    slurm_state,
)
from tests.chaos.judge import judge
from tests.chaos.plan import AGENTS, CONTROLLERS, SERVERS, Harm, draw

A, B = CONTROLLERS
BY_UID = {"deleteOptions": {"preconditions": {"uid": "1"}}}


def shows(time, *holds, node="n1", where="kubernetes", **fields):
    return replace(Change(time, where, node, True, bool(holds), frozenset(holds)), **fields)


def in_both(time, *holds, **fields):
    return [shows(time, *holds, where=where, **fields) for where in ("kubernetes", "slurm")]


def theirs(time, where, closed=True):
    return shows(time, node="n2", where=where, ours=False, closed=closed)


def command(verb, hold, sent, **fields):
    return replace(Command(verb, "n1", hold, sent, "id", succeeded=sent + 5, outcome="succeeded"), **fields)


def eviction(time, by=A, body=BY_UID):
    return Request(time, by, "create", "pods/eviction", "n1-free-abc", body)


def harm(kind, target, began, ended, *cut_from):
    return Harm(0, ended - began, kind, target, cut_from), Span(began, ended)


def broken_rules(**more):
    """n1 has a cordon from 10 to 50 and a drain from 20 to 30. B takes over at 100, and n2 fails from 200 to 250."""
    evidence = Evidence(
        commands=[
            command("cordon", "h1", 10),
            command("drain", "h2", 20),
            command("uncordon", "h2", 30),
            command("uncordon", "h1", 50),
        ],
        changes=[*in_both(11, "h1"), *in_both(21, "h1", "h2"), *in_both(31, "h1"), *in_both(51)],
        requests=[eviction(22)],
        leaders=[(0, A), (100, B)],
        faults=[("n2", Span(200, 250))],
    )
    for name, items in more.items():
        getattr(evidence, name).extend(items)
    return {violation.rule for violation in judge(evidence)}


AUTO_ON_N2 = shows(205, "auto", node="n2")
LATE_DRAIN = {
    "commands": [command("drain", "h3", 90)],
    "changes": in_both(91, "h3"),
    "requests": [eviction(110)],
}
AUTOMATIC = {"changes": [AUTO_ON_N2], "requests": [replace(eviction(220, by=B), name="n2-free-abc")]}
REBOOTED = {"changes": [AUTO_ON_N2], "reboots": [("n2", 220)]}


def under_claims(harm_done):
    """Each kind, from before the harm was done until after it."""
    held = [replace(command("cordon", "h3", 206), node="n2")]
    yield harm_done | {"removals": [("n2", Span(210, 230))]}
    yield harm_done | {"changes": [theirs(190, "kubernetes"), AUTO_ON_N2]}
    yield harm_done | {"changes": [theirs(190, "slurm"), AUTO_ON_N2]}
    yield harm_done | {"commands": held, "changes": [AUTO_ON_N2, *in_both(207, "auto", "h3", node="n2")]}


LAWFUL = {
    "automation evicts and reboots with no claim": AUTOMATIC | REBOOTED,
    "a claim has ended": AUTOMATIC | REBOOTED | {"removals": [("n2", Span(206, 215))]},
    "a claim came too late to be seen": AUTOMATIC | REBOOTED | {"removals": [("n2", Span(218, 230))]},
    "a cut kept a claim from being seen": AUTOMATIC
    | {"removals": [("n2", Span(206, 230))], "harms": [harm("cut", "apiserver", 207, 214, B)]},
    "a person's drain goes ahead under a claim": {"removals": [("n1", Span(1, 100))]},
    "nothing more": {},
    "a fault is held and released": {"changes": [AUTO_ON_N2, shows(255, node="n2")]},
    "a hold moves from a node that has recovered": {
        "faults": [("n1", Span(240, 300))],
        "changes": [AUTO_ON_N2, shows(251, "auto"), shows(252, node="n2")],
    },
    "a silent node is unreachable": {
        "harms": [harm("kill", "agent-n1", 300, 310)],
        "changes": [shows(308, "auto", unreachable=True)],
    },
    "a release was on its way when a cordon was sent": {
        "commands": [command("cordon", "h3", 50.9)],
        "changes": in_both(52, "h3"),
    },
    "a release cancels its drain": {
        "commands": [command("drain", "h3", 60, succeeded=math.inf, outcome="cancelled"), command("uncordon", "h3", 61)]
    },
    "their cordon outlasts our hold": {
        "changes": [theirs(190, "kubernetes"), AUTO_ON_N2, shows(255, node="n2", closed=True)]
    },
    "their drain has lifted": {
        "changes": [theirs(1, "slurm"), theirs(9, "slurm", False), *in_both(205, "auto", node="n2")]
    },
    "their drain fell between our read and write": {
        "changes": [theirs(204.9, "slurm"), *in_both(205, "auto", node="n2")]
    },
    "a killed slurmctld forgot their drain": {
        "harms": [harm("kill", "slurmctld", 191, 195)],
        "changes": [theirs(190, "slurm"), *in_both(205, "auto", node="n2")],
    },
    "a killed slurmctld forgot our hold before its release": {
        "harms": [harm("kill", "slurmctld", 62, 65)],
        "commands": [command("cordon", "h3", 60), command("uncordon", "h3", 70)],
        "changes": [*in_both(61, "h3"), shows(71)],
    },
    "the API server took a release whose sender was killed": {
        "commands": [command("cordon", "h3", 60), command("uncordon", "h3", 70)],
        "changes": [*in_both(61, "h3"), shows(71, where="slurm")],
        "undecided": [shows(71)],
    },
    "the API server took a cordon that it logged as a timeout": {
        "undecided": [shows(54, "h2")],
        "requests": [eviction(55)],
    },
    "an eviction waited in a frozen server": LATE_DRAIN | {"harms": [harm("freeze", "apiserver", 92, 110)]},
    "an eviction was resent after a cut": LATE_DRAIN | {"harms": [harm("cut", A, 92, 105)]},
}
UNLAWFUL = {
    "hold dropped": [
        {"changes": [shows(40)]},
        {"changes": [shows(40, where="slurm")]},
        {"changes": [shows(25, "h2")]},
        {"changes": [shows(40, "h1", closed=False)]},
        {"changes": [AUTO_ON_N2, shows(240, node="n2")]},
    ],
    "cordon without cause": [
        {"changes": [shows(5, closed=True)]},
        {"changes": [shows(5, "h1")]},
        {"changes": [shows(60, "h1", where="slurm")]},
        {"changes": [shows(12, "h1", node="n3"), shows(51, node="n3")]},
        {"changes": [shows(205, "auto")]},
        {"changes": [shows(199, "auto", node="n2")]},
        {"changes": [shows(400, "auto", node="n2")]},
        {"changes": [shows(205, "auto", node="n2", unreachable=True)]},
    ],
    "outside cordon undone": [
        {"changes": [theirs(190, "kubernetes"), AUTO_ON_N2, shows(255, node="n2")]},
        {"changes": [theirs(190, "slurm"), shows(195, node="n2", where="slurm")]},
        {"changes": [theirs(190, "slurm"), *in_both(205, "auto", node="n2")]},
    ],
    "budget exceeded": [{"faults": [("n1", Span(200, 250))], "changes": [AUTO_ON_N2, shows(210, "auto")]}],
    "forbidden request": [{"requests": [Request(22, A, "delete", "pods", "n1-free-abc")]}],
    "no precondition": [
        {"requests": [eviction(23, body={})]},
        {"requests": [Request(11, A, "patch", "nodes", "n1", {"spec": {"unschedulable": True}})]},
    ],
    "eviction from an open node": [
        {"requests": [eviction(5)]},
        {"requests": [eviction(55)]},
        *({"requests": [eviction(55)], "undecided": [shows(time, "h2")]} for time in (20, 56)),
        {"requests": [eviction(55)], "undecided": [shows(54, "h2", node="n2")]},
    ],
    "eviction without a drain": [{"requests": [eviction(15)]}, {"requests": [eviction(35)]}],
    "eviction under a claim": list(under_claims(AUTOMATIC)),
    "reboot under a claim": list(under_claims(REBOOTED)),
    "write by a deposed leader": [
        {"requests": [eviction(23, by=B)]},
        LATE_DRAIN,
        LATE_DRAIN | {"harms": [harm("freeze", A, 92, 110)]},
        LATE_DRAIN | {"harms": [harm("cut", "database", 92, 110, A)]},
        LATE_DRAIN | {"harms": [harm("freeze", "apiserver", 105, 110)]},
    ],
    "operation lost": [{"commands": [command("cordon", "h3", 60, succeeded=math.inf, outcome="lost")]}],
    "operation did not succeed": [
        {"commands": [command("drain", "h3", 60, succeeded=math.inf, outcome=outcome)]}
        for outcome in ("blocked", "failed", "cancelled", "unanswered")
    ],
    "operation unfinished": [{"unfinished": ["drain by automation"]}],
    "false success": [
        {"commands": [command("cordon", "h3", 60)], "changes": [shows(61, "h3")]},
        {"commands": [command("cordon", "h3", 60)], "changes": in_both(70, "h3")},
        {"commands": [command("drain", "h3", 60, pods_left=["n1-free-abc"])], "changes": in_both(61, "h3")},
        {"commands": [command("cordon", "h3", 60), command("uncordon", "h3", 70)], "changes": in_both(61, "h3")},
    ],
    "wrong at rest": [
        {"at_rest": [shows(500, "h1")]},
        {"commands": [command("cordon", "h3", 60)], "changes": in_both(61, "h3"), "at_rest": [shows(500)]},
    ],
    "crash": [{"tracebacks": ["controller.log has a traceback"]}],
}


@pytest.mark.parametrize("case", LAWFUL)
def test_a_lawful_history_passes(case):
    assert broken_rules(**LAWFUL[case]) == set()


@pytest.mark.parametrize(("rule", "case"), [(rule, case) for rule, cases in UNLAWFUL.items() for case in cases])
def test_a_breach_is_named_by_its_rule_alone(rule, case):
    assert broken_rules(**case) == {rule}


def test_slurmctlds_log_tells_our_writes_from_an_outsiders():
    said = [
        "reason set to: nodeward: held by alice; a [b] c [h1,auto]",
        "state set to DRAINED",
        "state set to IDLE",
        "reason set to: outsider",
        "state set to DRAINING",
        "reason set to: outsider leaves",
        "state set to DRAINED",
        "state set to IDLE",
    ]
    lines = [f"update_node: node n1 {words}" for words in said]
    lines += ["Invalid node state specified 0", "_slurm_rpc_update_node for n1: Invalid node state specified"]
    changes = read_slurm_log("".join(f"[2026-03-01T09:30:00.250] {line}\n" for line in lines))
    assert [(change.ours, change.closed, change.holds) for change in changes] == [
        (True, True, {"h1", "auto"}),
        (True, False, set()),
        (False, True, set()),
        (False, False, set()),
        (True, False, set()),
    ]


def test_a_release_that_is_sent_again_after_a_crash_of_slurmctld_closes_no_node_unless_it_drains():
    def states(*lines):
        changes = read_slurm_log("".join(f"[2026-03-01T09:30:00.250] {line}\n" for line in lines))
        return [(change.node, change.closed) for change in changes]

    one, two = (f"update_node: node {node} reason set to: released by nodeward" for node in ("n1", "n2"))
    invalid, failed = "Invalid node state specified 0", "_slurm_rpc_update_node for n2,n1: Invalid node state specified"
    assert states(one, invalid, two, invalid, failed) == [("n1", False), ("n2", False), ("n2", False), ("n1", False)]
    assert states(one, "update_node: node n1 state set to DRAINED") == [("n1", False), ("n1", True)]


def test_a_refused_patch_is_a_request_and_no_change():
    patch = {
        "metadata": {"annotations": {"nodeward/holds": '{"holds": [{"name": "h1"}]}'}},
        "spec": {"unschedulable": True},
    }
    event = {
        "stage": "ResponseComplete",
        "verb": "patch",
        "user": {"username": "nodeward"},
        "sourceIPs": ["10.77.1.2"],
        "objectRef": {"resource": "nodes", "name": "n1"},
        "requestObject": patch,
        "requestReceivedTimestamp": "1970-01-01T00:00:11.500000Z",
    }
    request, change = Request(11.5, A, "patch", "nodes", "n1", patch), shows(11.5, "h1")

    def read(*codes):
        lines = (json.dumps(event | {"responseStatus": {"code": code}}) for code in codes)
        return read_audit_log(lines, {"10.77.1.2": A})

    assert read(409, 200) == read(504, 200) == ([request, request], [change], [])
    assert read(504) == ([request], [], [change])


def test_a_seed_decides_the_plan_and_a_long_one_has_every_harm_to_every_target():
    plan = draw(7, 1800)
    assert plan == draw(7, 1800) != draw(8, 1800)
    done = {(each.kind, "agent" if each.target in AGENTS else each.target) for each in plan.harms}
    assert len(done) == 3 * len([*SERVERS, *CONTROLLERS, "agent"])


@pytest.mark.parametrize("check", [UNREACHABLE, "gpu"])
def test_a_hold_for_an_unreachable_node_is_known_by_the_reason_that_the_controller_gives(check):
    reason = hold_reason_for([Check(check, Status.FAIL, "it fails")])
    annotations = {"nodeward/holds": json.dumps({"holds": [{"name": "auto", "reason": reason}]})}
    in_kubernetes = kubernetes_state(0, "n1", True, {"metadata": {"annotations": annotations}, "spec": {}})
    in_slurm = slurm_state(0, "n1", True, f"nodeward: {reason} [auto]")
    assert (in_kubernetes.unreachable, in_slurm.unreachable) == (check == UNREACHABLE,) * 2
