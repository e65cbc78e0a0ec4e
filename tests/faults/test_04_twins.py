"""Two machines share a name, as after an image was cloned."""

from tests.rigs.causes import has
from tests.rigs.fleet import Fleet
from tests.rigs.waiting import eventually

CONFLICT = "two machines report under this name"
# With no probation, a moment of looking healthy would release a node.
EAGER = {"mode": "cordon", "confirm_after": "0s", "probation": "0s", "max_new": 3, "max_held": 3}


def test_twins_are_shown_and_left_alone_the_sick_one_counts_and_a_reboot_is_no_twin(
    slurm, slurm_commands, broker, start_controller
):
    controller = start_controller(automation=EAGER)
    with Fleet(broker.url, ["n1", "n2", "n3"]) as originals:
        for node in originals.names:
            controller.node_shows(node, health="ok")
        originals.fail("n1")
        eventually(lambda: "DRAIN" in slurm.state("n1"))

        with Fleet(broker.url, ["n1", "n2"]):
            originals.reboot("n3")
            controller.node_shows("n2", "name_shared", status="running")
            originals.fail("n2", fatal=True)
            for node in ("n1", "n2"):
                shown = controller.node_shows(node, "name_shared", status="not_ready", health="fail")
                assert shown["agent"]["conflict"]
                eventually(lambda node=node: has(controller.node(node)["automation_cause"], "twins"))
            assert CONFLICT in controller.cli("explain", "n2").stdout
            slurm_commands.wait_for_calls()
            assert slurm_commands.updates() == [("n1", "DRAIN")]

        eventually(lambda: "DRAIN" in slurm.state("n2"), timeout=60)
        eventually(lambda: not controller.node("n1")["agent"]["conflict"])
        controller.node_shows("n3", "healthy", status="running")

    assert slurm_commands.updates() == [("n1", "DRAIN"), ("n2", "DRAIN")]
    assert sorted(event["node"] for event in controller.events("agent.conflict")) == ["n1", "n2"]
    assert controller.events("check.recovered") == []
