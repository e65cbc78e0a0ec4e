"""A machine's host name is not the name that its schedulers have for it."""

import pytest

from tests.rigs.controller import CLUSTER
from tests.rigs.site import Agent
from tests.rigs.waiting import eventually


@pytest.mark.parametrize("host", ["N1", "n1.example.org"])
def test_with_no_name_in_its_config_an_agents_fault_closes_its_node(
    cluster, start_controller, broker, launch, tmp_path, host
):
    def on_that_host(name, command, env):
        config = tmp_path / f"{host}.toml"
        config.write_text(config.read_text().replace(f'node = "{host}"\n', ""))
        return launch(name, ["unshare", "--uts", "sh", "-c", f'hostname {host} && exec "$@"', "-", *command], env)

    agent = Agent(host, tmp_path, broker.url, on_that_host)
    controller = start_controller(automation={"mode": "cordon", "confirm_after": "0s"})
    controller.node_shows("n1", health="ok")
    assert [node["name"] for node in controller.get(f"clusters/{CLUSTER}/nodes")["items"]] == ["n1", "n2", "n3"]
    assert controller.cli("check", "clear", "n1").returncode == 0

    agent.fail()
    eventually(lambda: cluster.kubernetes.cordoned("n1") and "DRAIN" in cluster.slurm.state("n1"))
