"""`policy replay`, on made-up histories whose outcome can be worked out by hand."""

import dataclasses
import json
import subprocess
import sys

import pytest

from nodeward.commands.histories import read_history, read_rules
from nodeward_common.config import ConfigError
from nodeward_controller.model.policy.replay import replay

MINUTE = 1 / 1440


def fault(node, start, end, level="Hardware Failure"):
    """Two entries of a fault trace, whose times are in days."""
    about = {"node_id": node, "fault_type": {"Level": level, "Class": "GPU", "Desc": "made up"}}
    return [
        about | {"event_time": start, "event_type": "fault_start"},
        about | {"event_time": end, "event_type": "fault_end"},
    ]


def event(number, time, kind, node=None, **data):
    return {"id": number, "time": f"2026-03-01T{time}:00Z", "actor": "nodeward", "kind": kind, "message": ""} | {
        "node": node,
        "data": data,
    }


@pytest.fixture
def history(tmp_path):
    return tmp_path / "history.json"


@pytest.fixture
def outcome_of(history, tmp_path):
    def outcome_of(entries, nodes=None, automation=""):
        history.write_text(json.dumps(entries))
        (config := tmp_path / "controller.toml").write_text(f"[clusters.prod.automation]\n{automation}")
        return dataclasses.asdict(replay(read_history(history, nodes), read_rules(config, None), reset_after=3600))

    return outcome_of


def test_the_command_reports_on_a_trace(history):
    trace = [
        *fault("a", 0, 1),
        *fault("a", 1 + 5 * MINUTE, 2),  # a relapse in probation
        *fault("b", 10 - MINUTE / 4, 10, "Software Failure"),  # over before it is confirmed
    ]
    history.write_text(json.dumps(trace))
    command = [sys.executable, "-m", "nodeward", "policy", "replay", history, "--nodes", "20"]
    shown = [" ".join(line.split()) for line in subprocess.check_output(command, text=True).splitlines()]
    assert shown[0] == "3 faults on 20 nodes over 10 days"
    expected = {"acted on 2", "held back by a budget 0", "trips 0", "relapses caught in probation 1"}
    assert expected | {"capacity lost 1.00% 2.0 node-days, 0.0 of them on probation"} <= set(shown)


@pytest.mark.parametrize(
    ("automation", "expected"),
    [
        ("", {"acted_on": 6, "held_back": 4, "trips": 2, "most_held": 6, "fatal_left_open": 4}),
        ("max_new = 6", {"acted_on": 6, "held_back": 2, "trips": 0, "most_held": 6, "fatal_left_open": 0}),
        ('max_new = 6\nmode = "drain"', {"most_held": 6, "drains": 4}),
        ("max_new = 6\nmax_held_fatal = 5", {"acted_on": 5, "held_back": 2, "most_held": 5, "fatal_left_open": 1}),
        ("max_new = 6\nmax_held = 6", {"acted_on": 6, "held_back": 0, "trips": 0, "most_held": 6}),
        ('checks.GPU.mode = "observe"', {"acted_on": 0, "held_back": 0, "trips": 0, "most_held": 0}),
    ],
)
def test_six_faults_at_once_among_forty_nodes_meet_the_budgets_of_the_config(outcome_of, automation, expected):
    outcome = outcome_of([entry for node in "abcdef" for entry in fault(node, 0, 1)], 40, automation)
    assert {key: outcome[key] for key in expected} == expected


def test_our_own_events_replay_newest_first_and_a_restarts_repeat_is_one_fault(outcome_of):
    failed = {"check": "gpu", "fatal": True, "pool": "h100"}
    events = [
        event(1, "00:00", "node.appeared", "n2", pool="cpu"),
        event(2, "01:00", "check.failed", "n1", **failed),
        event(3, "02:00", "check.failed", "n1", **failed),
        event(4, "06:50", "check.recovered", "n1", check="gpu"),
        event(5, "12:00", "cluster.status"),
    ]
    outcome = outcome_of({"items": events[::-1], "next": None})
    assert [outcome[key] for key in ("nodes", "faults", "node_days_held", "capacity_lost_percent")] == [2, 1, 0.25, 25]


def test_an_outside_signal_that_has_become_unknown_is_not_confirmed_and_keeps_its_hold(outcome_of):
    events = [
        *(event(0, "00:00", "check.failed", node, check="fan") for node in ("held", "never", "later")),
        *(event(1, "00:01", "check.unknown", node, check="fan") for node in ("never", "later")),
        event(2, "01:00", "check.unknown", "held", check="fan"),
        event(3, "06:00", "check.still_failing", "later", check="fan"),
        *(event(4, "12:00", "check.recovered", node, check="fan") for node in ("held", "never", "later")),
    ]
    outcome = outcome_of(events, nodes=100, automation='confirm_after = "2m"')
    assert [outcome[key] for key in ("faults", "acted_on", "node_days_held")] == [3, 2, 0.75]


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("", "has no events"),
        ("[1]", "must be a list of events"),
        ('[\n{"node_id": ', "line 2: not valid JSON"),
        ('{"node_id": "a", "event_time": "noon", "event_type": "fault_end"}', "entry 1: event_time: "),
        (json.dumps([*fault("a", 0, 1), *fault("b", 0, 1)]), "names 2 nodes, which is more than --nodes 1"),
    ],
)
def test_a_bad_history_is_named_with_its_cause(history, text, complaint):
    history.write_text(text)
    with pytest.raises(ConfigError) as error:
        read_history(history, 1)
    assert str(error.value).startswith(f"{history}: {complaint}")


def test_a_misspelt_table_does_not_replay_the_defaults(tmp_path):
    (config := tmp_path / "controller.toml").write_text("[clusters.prod.automaton]\nmax_new = 1")
    with pytest.raises(ConfigError, match="did you mean automation"):
        read_rules(config, None)


def test_an_end_matches_its_start_whatever_its_case_and_spaces_and_one_that_matches_none_is_counted(outcome_of):
    first, second, stray = fault("a", 0, 1), fault("b", 2, 3), fault("c", 0, 4)[1]
    first[1] = first[1] | {"fault_type": {"Class": " gpu"}}
    outcome = outcome_of([*first, *second, stray], nodes=100)
    assert (outcome["most_held"], outcome["unmatched_ends"]) == (1, 1)
