"""Whose doing a node's state is, and what is written over it. The live tests show that Slurm gives these states."""

import pytest

from nodeward_controller.model.drain.desired_state import DesiredState
from nodeward_controller.model.intent import Hold
from nodeward_controller.schedulers.slurm import states
from nodeward_controller.schedulers.slurm.client import SlurmNode
from nodeward_controller.schedulers.slurm.hosted import as_the_operators
from nodeward_controller.schedulers.slurm.reason_field import RELEASED, UNTIL_REBOOT
from nodeward_controller.schedulers.slurm.states import Update

OURS = "nodeward: fan [manual]"
HELD = DesiredState(holds=(Hold("manual", "fan", "alice", placed=None),))
LOST_GPU = "gres/gpu count reported lower than configured (7 < 8)"


def node(state, reason="", **fields):
    base, *flags = state.split("+")
    return SlurmNode("n1", base, frozenset(flags), reason, (), "", 0, **fields)


def listing(state, reason="", **fields):
    return states.listing(node(state, reason, **fields), unresponsive=False)


@pytest.mark.parametrize(
    ("state", "reason", "kinds"),
    [
        ("IDLE+DRAIN", "", ["cordon"]),
        ("MIXED+FAIL", "smoke", ["cordon"]),
        ("DOWN", "Not responding, sent for repair", ["cordon"]),
        ("IDLE+DRAIN", "Low CPUs, do not touch", ["cordon"]),
        ("DOWN+DRAIN", "RMA 7 : Not responding", ["cordon"]),
        ("DOWN", "reboot requested : reboot issued : reboot complete", ["cordon"]),
        ("DOWN+DRAIN+REBOOT_ISSUED+MAINTENANCE", "new BIOS : reboot issued", ["cordon", "reservation", "reboot"]),
        ("DOWN+REBOOT_ISSUED", "new BIOS : reboot issued", ["reboot"]),
        ("DOWN+DRAIN+REBOOT_ISSUED", "Reboot ASAP : reboot issued", ["reboot"]),
        ("DOWN+DRAIN", "Reboot ASAP : reboot issued : reboot timed out", []),
        ("DOWN", "a reason that was kept after its drain : Not responding", []),
        ("IDLE", "a reason that was kept after its drain", []),
        ("IDLE+DRAIN", RELEASED, []),
        ("MIXED+DRAIN+POWER_DOWN", "POWER_DOWN_ASAP", []),
        ("IDLE+DRAIN", "Kill task failed (JobId=7 StepId=0)", []),
        ("IDLE+DRAIN", "Low socket*core*thread count, Low RealMemory (reported:1 < 100.00% of configured:2)", []),
        ("IDLE+DRAIN", "gpu:h100 count too low (7 < 8), Low TmpDisk", []),
        ("IDLE+RESERVED", "", []),
        ("IDLE+DRAIN", OURS, []),
    ],
)
def test_only_what_a_person_or_another_program_did_is_a_claim(state, reason, kinds):
    assert [claim.kind for claim in listing(state, reason).claims] == kinds


def test_a_drain_is_described_the_same_whatever_slurm_appends_and_is_not_put_down_to_slurms_user():
    before = listing("IDLE+DRAIN", "RMA 7", reason_by="alice")
    after = listing("DOWN+DRAIN", "RMA 7 : Not responding", reason_by="slurm")
    assert before.outside_cordon == after.outside_cordon == "drained in Slurm by someone else (RMA 7)"
    assert [each.claims[0].by for each in (before, after)] == ["alice", None]


@pytest.mark.parametrize(
    ("state", "dormant", "down"),
    [
        ("DOWN+CLOUD+POWERED_DOWN+NOT_RESPONDING", False, True),
        ("DOWN+POWERING_DOWN", False, True),
        ("IDLE+POWERED_DOWN+NOT_RESPONDING", True, False),
        ("DOWN+DRAIN+REBOOT_ISSUED+NOT_RESPONDING", False, False),
    ],
)
def test_down_outranks_power_saving_but_not_an_issued_reboot(state, dormant, down):
    found = states.listing(node(state, "ResumeTimeout reached"), unresponsive=True)
    assert (found.dormant, found.down, bool(found.problem)) == (dormant, down, down)


@pytest.mark.parametrize(
    ("state", "reason", "update"),
    [
        ("DOWN", "Node unexpectedly rebooted", Update("DRAIN", f"{OURS} : Node unexpectedly rebooted")),
        ("IDLE", "Not responding", Update("DRAIN", OURS)),
        ("DOWN", "smoke", None),
        ("DOWN", f"{OURS} : reboot issued : reboot complete", None),
        ("IDLE+DRAIN", "Kill task failed", None),
        ("MIXED+DRAIN+REBOOT_REQUESTED", "new BIOS", None),
        ("DOWN+DRAIN+REBOOT_ISSUED", f"{OURS} : reboot issued", None),
        ("MIXED+DRAIN+REBOOT_REQUESTED", UNTIL_REBOOT, Update("DRAIN", OURS)),
    ],
)
def test_a_hold_is_written_over_what_slurm_may_lift_and_over_nothing_that_lasts(state, reason, update):
    assert states.update_for(node(state, reason), HELD) == update


def test_a_reboot_that_lifts_a_drain_also_lifts_a_persons_so_our_hold_takes_its_place():
    rebooting = node("DOWN+DRAIN+REBOOT_ISSUED", "new BIOS : reboot issued", opens_after_reboot=True)
    assert states.update_for(rebooting, HELD) == Update("FAIL", f"{OURS} : reboot issued")


@pytest.mark.parametrize(
    ("state", "reason", "update"),
    [
        ("MIXED+DRAIN+REBOOT_REQUESTED", f"{OURS} : reboot requested", "UNDRAIN"),
        ("MIXED+DRAIN+REBOOT_REQUESTED", UNTIL_REBOOT, None),
        ("MIXED+DRAIN", UNTIL_REBOOT, "UNDRAIN"),
        ("MIXED+DRAIN+REBOOT_REQUESTED", "Reboot ASAP", None),
        ("DOWN+FAIL+REBOOT_ISSUED", OURS, "DRAIN"),
        ("IDLE+FAIL", OURS, "RESUME"),
        ("IDLE+DRAIN", LOST_GPU, None),
    ],
)
def test_a_release_undoes_only_what_we_did_and_no_reboot(state, reason, update):
    found = states.update_for(node(state, reason), DesiredState(releasing=True))
    assert (found and found.state) == update


@pytest.mark.parametrize(
    ("reason", "names"),
    [
        ("nodeward: a fan; held by bob [manual,rma] : reboot issued", ["manual", "rma"]),
        (f"nodeward: gpu : Not responding [auto] : {LOST_GPU}", ["auto"]),
        ("nodeward: no names", ["manual"]),
        (f"{UNTIL_REBOOT} : reboot issued", []),
    ],
)
def test_our_marks_are_read_through_slurms_notes(reason, names):
    assert [mark.name for mark in listing("IDLE+DRAIN", reason).marks] == names


def test_a_drain_stays_its_owners_through_any_number_of_invalid_registrations():
    seen = node("IDLE+DRAIN", "RMA 7")
    for reason in (LOST_GPU, LOST_GPU, "Low CPUs"):
        seen = states.with_reason_restored(node("IDLE+DRAIN+INVALID_REG", reason), seen)
        assert (seen.reason, states.is_theirs(seen)) == (f"RMA 7 : {reason}", True)
    assert states.is_slurms(states.with_reason_restored(node("IDLE+DRAIN", LOST_GPU), node("IDLE", OURS)))


def test_what_the_operator_of_a_slurmd_pod_did_is_no_claim_but_maintenance_still_is():
    found = as_the_operators(listing("DOWN+MAINTENANCE", "slurm-operator: Pod is terminating"), cordoned=False)
    assert [claim.kind for claim in found.claims] == ["reservation"]
