"""The data that repairs and rolls go by: ladders, windows, and the report's arithmetic."""

import re
import tomllib
from datetime import datetime

import pytest
from pydantic import ValidationError

from nodeward_common.api.orders import Rung
from nodeward_common.protocol.health import Finding
from nodeward_controller.model.intent import ActionRequest, Attempt
from nodeward_controller.model.policy import windows
from nodeward_controller.model.policy.rules import Rules
from nodeward_controller.model.repair.ladders import RepairRules, kind_of_fault
from tests.rigs import REPOSITORY

DOCS = REPOSITORY / "docs"


def tried(rung, fault, failure="no"):
    return Attempt(Rung(rung), (fault,), ActionRequest("id", rung, "boot", "run", 0), 0, failure)


@pytest.mark.parametrize(
    ("faults", "attempts", "table", "expected"),
    [
        (["kubelet", "runtime"], [], {}, "restart-runtime"),
        (["kubelet", "gpu-lost"], [], {}, "reboot"),
        (["kubelet"], [tried("reboot", "gpu")], {}, "restart-kubelet"),
        (["kubelet"], [tried("restart-kubelet", "kubelet")], {}, "restart-kubelet"),
        (["kubelet"], [tried("restart-kubelet", "kubelet", None)], {}, "reboot"),
        (["gpu"], [tried("reboot", "gpu")], {}, "replace"),
        (["lustre"], [tried("reboot", "lustre")], {}, None),
        (["lustre"], [], {"ladders": {"default": []}}, None),
        (["gpu"], [], {"rungs": {"reset-gpu": {"attempts": 0}}}, "reboot"),
    ],
)
def test_the_next_rung(faults, attempts, table, expected):
    assert RepairRules.model_validate(table).next_rung(faults, attempts, set(Rung)) == expected


def test_an_unreachable_node_is_power_cycled_before_another_fault_has_it_replaced():
    assert RepairRules().next_rung(["slurmd", "unreachable"], [], {Rung.POWER_CYCLE, Rung.REPLACE}) == "power-cycle"


@pytest.mark.parametrize(
    ("check", "found", "kind"),
    [
        ("kernel", [("xid", 48)], "gpu"),
        ("kernel", [("xid", 48), ("xid", 79)], "gpu-lost"),
        ("kernel", [("xid", 48), ("mce", None)], "kernel"),
        ("gpu", [("lost", None)], "gpu-lost"),
        ("gpu", [("recovery_action", 1)], "gpu"),
        ("infiniband", [("missing", None)], "infiniband"),
    ],
)
def test_the_kind_of_a_fault(check, found, kind):
    assert kind_of_fault(check, [Finding(kind=k, code=c, status="fail", message="") for k, c in found]) == kind


@pytest.mark.parametrize(
    ("utc", "opens"),
    [
        ("2030-03-30 20:59", "Sat 2030-03-30 22:00"),
        ("2030-03-30 21:00", None),
        ("2030-03-31 03:59", None),  # the clocks have gone forward, so this is 05:59
        ("2030-03-31 04:00", "Sat 2030-04-06 22:00"),
        ("2030-04-06 20:00", None),
    ],
)
def test_a_window_follows_its_time_zone_across_midnight_and_summer_time(utc, opens):
    window = windows.MaintenanceWindow(days=["sat"], start="22:00", end="06:00", time_zone="Europe/Berlin")
    opening = windows.next_opening([window], datetime.fromisoformat(f"{utc}Z"))
    assert (opening and f"{opening:%a %Y-%m-%d %H:%M}") == opens


@pytest.mark.parametrize(
    ("table", "complaint"),
    [
        ({"maintenance_windows": [{"start": "25:00", "end": "1:00", "time_zone": "UTC"}]}, "must be a time of day"),
        ({"maintenance_windows": [{"start": "0:00", "end": "24:00", "time_zone": "../x"}]}, "must be a time zone"),
        ({"repair": {"ladders": {"gpu": ["reboot", "reboot"]}}}, "names a rung twice"),
        ({"repair": {"ladders": {"gpu": ["format-disk"]}}}, "restart-kubelet"),
    ],
)
def test_a_mistake_in_the_tables_is_named(table, complaint):
    with pytest.raises(ValidationError, match=complaint):
        Rules.model_validate(table)


@pytest.mark.parametrize("page", ["repair.md", "roll.md"])
def test_the_manuals_examples_are_valid(page):
    examples = re.findall(r"```toml\n(\[+clusters.*?)```", (DOCS / page).read_text(), re.DOTALL)
    assert [Rules.model_validate(tomllib.loads(each)["clusters"]["prod"]["automation"]) for each in examples]
