"""A controller on a cluster that runs SUNK, with a SunkCluster on the real API server and no agent."""

import subprocess

import pytest

from tests.rigs.sunk import Sunk, group

POOL = "clusters/prod/pools/h100"


@pytest.fixture
def sunk(kubernetes):
    with Sunk(kubernetes) as sunk:
        yield sunk


def restart(controller, old: str, new: str) -> None:
    controller.kill()
    controller.config.write_text(controller.config.read_text().replace(old, new))


def test_in_self_service_the_resource_owns_the_pools_and_the_mode_never_changes(kubernetes, sunk, start_controller):
    sunk.grant()
    sunk.create(group("h100", 2), group("cpu", 1, "cd-gp", control_plane=True), ready=False)
    controller = start_controller(ready=False, sunk={"allow_scaling": False})
    controller.cluster_shows(status="deploying", sunk_mode="self-service")
    controller.shows(POOL, status="pending", node_count=2, actual_node_count=0, managed_by="sunk")
    sunk.label("n1", "h100")
    controller.shows(POOL, quoting="1 of 2", status="provisioning")
    sunk.label("n2", "h100")
    sunk.report("Ready")
    controller.wait_until_ready()
    assert controller.get("clusters/prod/pools/cpu")["control_plane"]
    assert "SUNK: self-service" in controller.cli("status").stdout

    refused = controller.cli("pool", "scale", "h100", "--to", "3")
    assert (refused.returncode, "spec.nodes[].count" in refused.stderr) == (3, True)
    restart(controller, '"allow_scaling" = false', '"allow_scaling" = true')
    controller.start().wait_until_ready()
    assert controller.cli("pool", "scale", "h100", "--to", "3").returncode == 0
    assert sunk.counts() == {"h100": 3, "cpu": 1}
    controller.cluster_shows(ready_blockers=["pool h100 is scaling"])
    sunk.label("n3", "h100")
    controller.wait_until_ready()

    sunk.report("Degraded", "no capacity")
    controller.cluster_shows("sunk/conditions", quoting="no capacity", status="warning")
    kubernetes.kubectl("delete", "clusterrolebinding", "nodeward-sunk")
    controller.kill()
    controller.start().cluster_shows("sunk", quoting="cannot be read", status="warning", sunk_mode="self-service")

    restart(controller, '"allow_scaling" = true', 'mode = "standard"')
    moved = subprocess.run(controller.command, capture_output=True, text=True, timeout=60)
    assert (moved.returncode, "cannot move to standard" in moved.stderr) == (2, True), moved.stderr


def test_in_standard_mode_nodesets_are_the_pools_and_helm_owns_their_counts(sunk, start_controller):
    sunk.grant(scaling=False)
    sunk.label("n1", "h100")
    controller = start_controller()
    controller.cluster_shows(sunk_mode="standard")
    controller.shows(POOL, status="running", node_count=1, managed_by="helm")
    refused = controller.cli("pool", "scale", "h100", "--to", "3")
    assert (refused.returncode, "Helm values" in refused.stderr) == (3, True)

    sunk.create(group("h100", 5))
    controller.cluster_shows("sunk", quoting="cannot move", status="warning", sunk_mode="standard")
    assert controller.get(POOL)["node_count"] == 1
