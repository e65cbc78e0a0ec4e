"""Several broker addresses, on a real three-node NATS cluster."""

import contextlib
import json
from datetime import UTC, datetime

import pytest

from tests.rigs.agents import agent_command, script_table, write_config
from tests.rigs.nats import nats_cluster
from tests.rigs.processes import Daemon
from tests.rigs.site import Site
from tests.rigs.waiting import eventually

HEARTBEAT = 5


def give_addresses(config, servers):
    lines = config.read_text().splitlines()
    addresses = f"url = {json.dumps([server.url for server in servers])}"
    config.write_text("\n".join(addresses if line.startswith("url = ") else line for line in lines))


def agent(folder, node, servers):
    """It fails its check once its folder has a file `fault`."""
    folder.mkdir()
    probe = script_table("probe", "sh", "-c", f"test ! -e {folder}/fault || exit 2", settings='interval = "500ms"')
    config = write_config(folder, probe, top=f'cluster = "prod"\nheartbeat = {HEARTBEAT}', node=node)
    give_addresses(config, servers)
    return Daemon(agent_command("run", config), folder / "agent.log")


def controller(folder, servers):
    folder.mkdir()
    site = Site(folder, servers[0].url)
    give_addresses(site.config, servers)
    return site


@pytest.mark.slow
def test_the_loss_of_one_broker_silences_nobody_and_hides_no_fault(tmp_path):
    with contextlib.ExitStack() as stack:
        servers = stack.enter_context(nats_cluster(tmp_path))
        victim, *others = sorted(servers, key=lambda server: server.name != servers[0].leader())
        first_choices = {"n1.example.com": victim, "n2": victim, "n3": others[1]}
        # One controller has to move. The other's feed stays proven, so it would call a slow agent silent.
        controllers = [
            stack.enter_context(controller(tmp_path / "moves", [victim, *others])),
            stack.enter_context(controller(tmp_path / "stays", [*others, victim])),
        ]
        agents = {
            node: stack.enter_context(agent(tmp_path / node, node, sorted(servers, key=lambda s: s is not first)))
            for node, first in first_choices.items()
        }
        for site in controllers:
            eventually(lambda site=site: site.cluster()["counts"]["running"] == len(agents), timeout=60)
        for daemon in (controllers[0], agents["n1.example.com"], agents["n2"]):
            assert f"connected to the broker at {victim.url}" in daemon.output()
        killed_at = datetime.now(UTC)

        victim.kill()
        (tmp_path / "n1.example.com/fault").touch()

        for site in controllers:
            site.node_shows("n1.example.com", "check_fails", quoting="probe", health="fail")
        agents["n3"].freeze()  # once it is found silent, so would be any node unheard since the kill
        for site in controllers:
            eventually(lambda site=site: site.node("n3")["agent"]["state"] == "silent", timeout=60)
            assert site.node("n2")["agent"]["state"] == "reporting"
            assert [event for event in site.events(since=killed_at) if event["node"] == "n2"] == []
