"""What an operator does about a fault, through the CLI: with a real agent, a kernel log that is a file, and Slurm."""

import json

from tests.rigs.causes import has
from tests.rigs.waiting import eventually

XID = "NVRM: Xid (PCI:0000:3b:00): 79, pid=1, GPU has fallen off the bus.\n"
AUTOMATION = {"mode": "cordon", "confirm_after": "0s", "probation": "250ms"}


def run(controller, *arguments):
    done = controller.cli(*arguments, "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_faults_are_cleared_adopted_and_muted_and_the_feed_replays(slurm, start_agent, start_controller, tmp_path):
    log = tmp_path / "kern.log"
    log.touch()
    start_agent("n1", f'[checks.kernel]\nsource = "{log}"\n')
    other = start_agent("n2")
    controller = start_controller(automation=AUTOMATION)
    for node in ("n1", "n2"):
        controller.node_shows(node, health="ok")

    def raise_xid():
        with log.open("a") as file:
            file.write(XID)
        eventually(lambda: "Xid 79" in slurm.reason("n1"))

    raise_xid()
    assert has(run(controller, "check", "clear", "n1")["cause"], "cleared", fault="")
    eventually(lambda: "DRAIN" not in slurm.state("n1"))
    assert run(controller, "nodes", "--lemons")["items"] == []

    raise_xid()
    assert [(node["name"], node["recent_faults"]) for node in run(controller, "nodes", "--lemons")["items"]] == [
        ("n1", 2)
    ]
    other.fail()
    eventually(lambda: controller.get("clusters/prod/automation")["waiting"] == ["n2"])
    assert controller.cli("holds", "adopt", "n2").returncode == 3
    run(controller, "holds", "adopt", "n1", "--hold", "rma", "--reason", "ticket 7")
    assert slurm.reason("n1") == "nodeward: ticket 7 [rma]"
    eventually(lambda: "DRAIN" in slurm.state("n2"))
    holds = [(hold["node"], hold["name"], hold["actor"]) for hold in run(controller, "holds")["items"]]
    assert holds == [("n1", "rma", "alice"), ("n2", "auto", "automation")]

    mistyped = controller.cli("check", "mute", "prbe", "--for", "1h")
    assert (mistyped.returncode, "did you mean probe?" in mistyped.stderr) == (2, True)
    assert [mute["check"] for mute in run(controller, "check", "mute", "probe", "--for", "1h")["mutes"]] == ["probe"]
    eventually(lambda: "DRAIN" not in slurm.state("n2"))
    run(controller, "check", "unmute", "probe")
    eventually(lambda: "DRAIN" in slurm.state("n2"))

    exported = tmp_path / "events.json"
    exported.write_text(json.dumps(run(controller, "events", "--all")))
    outcome = run(controller, "policy", "replay", str(exported))
    # By default n1's two fatal faults are held at once, and the second falls within the first one's probation.
    assert [outcome[key] for key in ("nodes", "faults", "acted_on", "relapses_caught")] == [3, 3, 2, 1]
