"""What `nodeward evidence` lets out."""

from datetime import UTC, datetime

import pytest

from nodeward.commands.hardware_history import Entry, Hardware
from nodeward_common.api.resources import Agent, Check, Event, Node
from nodeward_common.protocol.health import Finding
from nodeward_controller.model.history.events import EventKind
from nodeward_controller.model.reasons import quoted
from nodeward_controller.operations.steps.agent_requests import Asking

PRIVATE = quoted("filer: alice's job 4711 cannot write")


def told(kind, message, data):
    event = Event(id=1, time=datetime.now(UTC), actor="alice", kind=kind, message=message, node="n1", data=data)
    entry = Entry.of(event)
    return entry and entry.message


@pytest.mark.parametrize(
    ("what", "expected"),
    [
        (EventKind.CHECK_FAILED(node="n1", check="kernel", detail="Xid 79"), "n1 fails kernel: Xid 79"),
        (EventKind.CHECK_FAILED(node="n1", check="gpu", detail="token=abc"), "n1 fails gpu: token=***"),
        (EventKind.CHECK_FAILED(node="n1", check="filer", detail="n1 fails gpu"), None),
        (EventKind.CHECK_RECOVERED(node="n1", check="infiniband"), "n1 no longer fails infiniband"),
        (EventKind.FAULT_CONFIRMED(node="n1", fault=PRIVATE, checks=["filer", "gpu"]), "a fault is confirmed: gpu"),
        (EventKind.FAULT_CONFIRMED(node="n1", fault=PRIVATE, checks=["filer"]), None),
        (
            EventKind.GPU_REPLACED(node="n1", pci="0000:1a:00", old_serial="1", serial="2"),
            "the GPU at 0000:1a:00 of n1 has changed: its serial was 1, and is 2",
        ),
        (EventKind.REPAIR_ATTEMPT(node="n1", rung="reboot", why=PRIVATE), "trying reboot"),
        (EventKind.REPAIR_ATTEMPT(node="n1", rung="restart-kubelet", why=PRIVATE), None),
        (EventKind.REPAIR_FAILED(node="n1", rung="reset-gpu", why=PRIVATE), "reset-gpu did not mend it"),
        (EventKind.REPAIR_WORKED(node="n1", rung="reboot"), "it passes its checks after reboot"),
        (EventKind.REPAIR_WITHHELD(node="n1", rung="reboot", why=PRIVATE), None),
        (EventKind.REPAIR_REJECTED(node="n1", why=PRIVATE), "it has failed validation"),
        (EventKind.REPAIR_VALIDATED(node="n1", said=PRIVATE), "it has passed validation"),
        (EventKind.NODE_SUCCEEDED(node="n1", holds=PRIVATE), "another machine has taken this name"),
        (EventKind.HOLD_PLACED(node="n1", hold="rma", reason=PRIVATE), None),
    ],
)
def test_an_event_is_chosen_by_its_kind_and_fields_and_quotes_nobody(what, expected):
    assert told(what.code, str(what), what.data) == expected


@pytest.mark.parametrize(("action", "expected"), [("reboot", "its agent was asked to run reboot"), ("site-x", None)])
def test_a_request_is_told_if_it_acts_on_the_hardware(action, expected):
    asked = Asking.AGENT_ASKED(node="n1", action=action, task=f"run {action}")
    assert told("write.requested", str(asked), asked.data) == expected


@pytest.mark.parametrize("kind", ["check.failed", "fault.confirmed", "repair.attempt", "write.requested"])
def test_an_event_that_was_stored_without_fields_is_left_out(kind):
    assert told(kind, "trying reboot on n1: kernel: Xid 79", {}) is None


def test_a_node_keeps_only_its_hardware_checks_and_names_no_program():
    def check(name, message, **findings):
        found = [Finding(kind=kind, status="warn", message=text) for kind, text in findings.items()]
        return Check(name=name, status="warn", message=message, fatal=False, muted=False, findings=found)

    xid = "NVRM: Xid (PCI:0000:1a:00): 13, pid=7, name={}, Graphics Exception"
    node = Node.model_construct(
        name="n1",
        pool="main",
        machine_id=None,
        status_message=str(PRIVATE),
        labels={"owner": "alice"},
        agent=Agent(state="reporting", version="1", heard_seconds_ago=1, conflict=False),
        gpus=[],
        checks=[
            check("filer", str(PRIVATE)),
            check("kernel", "token=abc", xid=xid.format("train,alice"), oom="Killed process 7 (alice-train)"),
        ],
    )
    hardware = Hardware.of(node)
    assert hardware.checks == [check("kernel", "token=***", xid=xid.format("***"))]
    assert "alice" not in hardware.model_dump_json()
