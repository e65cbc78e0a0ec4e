"""The claims that real Slurm shows, and that automation keeps off them."""

import time

from nodeward_controller.schedulers.slurm import states
from nodeward_controller.schedulers.slurm.access import SlurmAccess
from nodeward_controller.schedulers.slurm.factory import connect
from tests.rigs.slurm_releases import OLDEST, on_each_slurm
from tests.rigs.waiting import eventually


async def listings(slurm):
    """The same by commands and by slurmrestd."""
    found = []
    for way in ("commands", "rest"):
        client = connect(SlurmAccess(**slurm.access(way)))
        found.append({node.name: states.listing(node, unresponsive=False) for node in await client.nodes()})
        await client.close()
    assert found[0] == found[1]
    return found[0]


def claims(listing):
    return [(claim.kind, claim.by, claim.away) for claim in listing.claims]


@on_each_slurm
async def test_a_persons_drain_or_down_and_active_maintenance_are_claims(slurm):
    slurm.reset(nodes=["drained", "down", "maint", "plain", "later"])
    slurm.drain("drained", "flashing firmware, do not reboot")
    slurm.scontrol("update", "NodeName=down", "State=DOWN", "Reason=smoke")
    slurm.reserve("bios", "maint")
    slurm.reserve("course", "plain", flags="IGNORE_JOBS")
    slurm.reserve("tomorrow", "later", start="now+1day")
    slurm.wait_for("maint", "MAINTENANCE")
    slurm.wait_for("plain", "RESERVED")

    found = await listings(slurm)
    assert {name: claims(each) for name, each in found.items() if each.claims} == {
        "drained": [("cordon", "root", False)],
        "down": [("cordon", "root", False)],
        "maint": [("reservation", None, False)],
    }
    assert "(flashing firmware, do not reboot)" in found["drained"].claims[0].detail
    assert "(smoke)" in found["down"].claims[0].detail
    assert ("bios" in found["maint"].claims[0].detail) == (slurm.release != OLDEST)
    for way in ("commands", "rest"):
        client = connect(SlurmAccess(**slurm.access(way)))
        read = {
            each.name: (*each.nodes, each.is_maintenance, each.starts_at > time.time())
            for each in await client.reservations()
        }
        await client.close()
        assert read == {
            "bios": ("maint", True, False),
            "course": ("plain", False, False),
            "tomorrow": ("later", True, True),
        }
    slurm.end_reservation("bios")
    eventually(lambda: "MAINTENANCE" not in slurm.state("maint"))
    assert (await listings(slurm))["maint"].claims == ()


@on_each_slurm
async def test_a_reboot_is_a_claim_and_once_issued_no_problem_until_the_node_is_back(slurm):
    slurm.reset(gpus=2)
    job = slurm.run_job("n1")
    slurm.reboot("n1", "ASAP")
    assert claims((await listings(slurm))["n1"]) == [("reboot", "root", False)]

    slurm.run("scancel", str(job))
    slurm.reboot("n2")
    slurm.reboot("n3", "nextstate=DOWN")
    for node in ("n1", "n2", "n3"):
        slurm.wait_for(node, "DOWN", "REBOOT_ISSUED")
    for listing in (await listings(slurm)).values():
        assert (claims(listing), listing.problem, listing.down) == ([("reboot", None, True)], None, False)

    slurm.boot("n1")
    slurm.wait_for("n1", "IDLE")
    slurm.boot("n3")
    eventually(lambda: slurm.reason("n3").endswith("reboot complete"))
    slurm.boot("n2", lost_gpus=1)
    slurm.wait_for("n2", "INVALID_REG")
    found = await listings(slurm)
    assert (claims(found["n1"]), found["n1"].problem, found["n1"].closed) == ([], None, False)
    assert not any(claim.away for claim in found["n2"].claims)
    assert "INVALID_REG" in found["n2"].problem
    assert claims(found["n3"]) == [("cordon", None, False)]


@on_each_slurm
def test_automation_requeues_nothing_under_a_drain_or_in_maintenance_until_they_end(
    slurm, start_agent, start_controller, tmp_path
):
    jobs = {node: slurm.run_job(node) for node in ("n1", "n2")}
    slurm.drain("n1", "flashing firmware, do not reboot")
    slurm.reserve("bios", "n2")
    log = tmp_path / "kern.log"
    log.touch()
    for node in jobs:
        start_agent(node, f'[checks.kernel]\nsource = "{log}"\n')
    slurm.wait_for("n2", "MAINTENANCE")
    controller = start_controller(automation={"mode": "drain", "max_held": "100%", "drain": {"requeue": True}})
    for node in jobs:
        controller.node_shows(node, health="ok")

    log.write_text("NVRM: Xid (PCI:0000:3b:00): 79, GPU has fallen off the bus.\n")
    eventually(lambda: [controller.holds(node) for node in jobs] == [["auto"], ["auto"]])
    slurm.wait_for("n2", "DRAIN")
    slurm.wait_for_reads(more=6)
    assert slurm.calls()["REQUEST_JOB_REQUEUE"] == 0
    assert slurm.reason("n1") == "flashing firmware, do not reboot"

    slurm.scontrol("update", "NodeName=n1", "State=UNDRAIN")
    slurm.end_reservation("bios")
    eventually(lambda: [slurm.job_state(job) for job in jobs.values()] == ["PENDING", "PENDING"])
