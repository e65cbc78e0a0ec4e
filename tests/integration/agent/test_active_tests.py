"""A real agent's tests, asked for over a real broker."""

import json
import sys

import psutil
import pytest

from nodeward_common.protocol.messages import Peer, Report, Request
from tests.rigs.agents import NODE, Listener, agent_daemon, has_ended, write_config
from tests.rigs.waiting import eventually

PEER = Peer(node="n2", address="127.0.0.1", port=5201)
LISTENS = "import socket, sys, time; s = socket.create_server(('127.0.0.1', int(sys.argv[1]))); time.sleep(600)"


class Node:
    def __init__(self, folder, broker, listener):
        def script(text, *arguments):
            return json.dumps(["sh", "-c", f"cd {folder}; {text}", *arguments])

        self.folder, self.listener = folder, listener
        server = script('sleep 600 & echo $! $$ >pids; exec "$0" -c "$1" {port}', sys.executable, LISTENS)
        tables = f"[tests.link]\nserver = {server}\nformat = 'csv'\n"
        tables += f"command = {script('echo {node} {peer} {peer_node} {port} >>ran; echo value; echo 7')}\n"
        tables += f"[tests.broken]\nserver = {script('echo no device >&2; exit 3', '{port}')}\ncommand = ['true']\n"
        tables += f"[tests.hang]\ncommand = {script('sleep 600 & echo $! $$ >pids; wait')}\n"
        tables += "[tests.missing]\ncommand = ['no-such-program']\n"
        self.agent = agent_daemon(write_config(folder, tables, broker=broker))

    def send(self, request_id, action, **fields):
        last = self.listener.of(Report)[-1]
        address = {"node": NODE, "boot_id": last.boot_id, "run_id": last.run_id, "not_after": last.uptime + 600}
        self.listener.send(Request(id=request_id, action=action, **address, **fields))

    def receipt(self, request_id, is_awaited=lambda receipt: receipt.outcome != "running"):
        def find():
            return next(
                (it for it in self.listener.of(Report)[-1].receipts if it.id == request_id and is_awaited(it)), None
            )

        return eventually(find, 60)

    def do(self, request_id, action, **fields):
        self.send(request_id, action, **fields)
        return self.receipt(request_id)

    def pids(self):
        pids = eventually(lambda: (self.folder / "pids").exists() and (self.folder / "pids").read_text().split())
        (self.folder / "pids").unlink()
        return list(map(int, pids))


@pytest.fixture
def node(tmp_path, broker):
    with Listener(broker) as listener:
        node = Node(tmp_path, broker, listener)
        try:
            node.agent.start()
            eventually(lambda: listener.of(Report), 90)
            yield node
        finally:
            node.agent.kill()


def test_only_a_well_formed_peer_reaches_the_command_and_a_test_that_cannot_run_is_unknown(node):
    flaws = [{"address": "--help"}, {"address": "a b"}, {"address": ""}, {"node": "-n"}, {"port": 22}]
    for number, peer in enumerate([None, *(PEER.model_copy(update=flaw) for flaw in flaws)]):
        assert node.do(f"flawed{number}", "test:link", peer=peer).outcome == "unknown"
    assert [each.value for each in node.do("sound", "test:link", peer=PEER).measurements] == [7]
    assert (node.folder / "ran").read_text() == "n1 127.0.0.1 n2 5201\n"

    assert node.do("missing", "test:missing").outcome == "unknown"
    assert node.do("broken", "serve:broken", peer=PEER).message.endswith("exit code 3: no device")


def test_nothing_of_a_test_outlives_a_stop_its_deadline_or_the_agent(node):
    node.send("server", "serve:link", peer=PEER)
    port, pids = node.receipt("server", lambda it: it.server_port).server_port, node.pids()
    assert [each.laddr.port for each in psutil.Process(pids[1]).net_connections()] == [port]
    node.send("early", "stop")
    node.send("early", "test:link", peer=PEER)
    assert node.do("server", "stop").message == "it was stopped"
    assert has_ended(pids[1])

    assert "did not end within 2s" in node.do("late", "test:hang", timeout=2).message
    assert not (node.folder / "ran").exists()
    pids += node.pids()

    node.send("orphan", "serve:link", peer=PEER)
    pids += node.pids()
    psutil.Process(node.agent.pid).kill()
    eventually(lambda: all(map(has_ended, pids)))
