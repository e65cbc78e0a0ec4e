"""Reaching a real controller: over HTTPS, by context, at several addresses and through restarts."""

import itertools
import json
import re
import signal
import socket

import pytest

from tests.rigs import nvml
from tests.rigs.agents import agent_command, write_config
from tests.rigs.controller import Controller
from tests.rigs.mosquitto import Mosquitto
from tests.rigs.processes import Daemon, free_port
from tests.rigs.shell import Shell
from tests.rigs.waiting import eventually


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("site")


@pytest.fixture(scope="module")
def mosquitto(folder):
    with Mosquitto(folder) as broker:
        yield broker


@pytest.fixture(scope="module")
def controller(folder, mosquitto):
    Shell(folder).run("pki", "init", "--broker=127.0.0.1", "--api=127.0.0.1", "--dir", folder / "pki")
    tls = '[tls]\ncert_file = "pki/controller/api.crt"\nkey_file = "pki/controller/api.key"\n'
    with Controller(folder, mosquitto.url, f"{tls}[clusters.prod]\n[clusters.default]\n") as controller:
        controller.url = controller.url.replace("http", "https")
        yield controller


@pytest.fixture
def shell(controller, folder, tmp_path):
    ca_file = str(folder / "pki/controller/ca.crt")
    return Shell(tmp_path, NODEWARD_URL=controller.url, NODEWARD_TOKEN="root-token", NODEWARD_CA_FILE=ca_file)


def test_a_context_gives_the_address_token_ca_and_cluster(controller, folder, tmp_path):
    shell = Shell(tmp_path)
    shell.run("context", "set", "lab", "--url", controller.url, "--token-file", folder / "vera.token")
    assert "its certificate is not trusted" in shell.run("status", "--context", "lab", exits=5).stderr

    shell.run("context", "set", "lab", "--ca-file", folder / "pki/controller/ca.crt")
    assert "several clusters (default, prod)" in shell.run("--context", "lab", "holds", exits=2).stderr

    alias = ("--context", "lab", "--json", "--cluster", "default")
    assert json.loads(shell.run(*alias, "automation", "status").stdout)["mode"] == "observe"
    assert json.loads(shell.run(*alias, "wait", "--ready", "--cluster=prod").stdout)["name"] == "prod"

    shell.run("context", "set", "lab", "--cluster", "prod")
    shell.run("context", "use", "lab")
    assert shell.json("wait", "--ready")["name"] == "prod"
    assert "vera has viewer" in shell.run("automation", "reset", "--yes", "--no-wait", exits=3).stderr
    assert shell.run("context", "list").stdout.splitlines()[1].split() == ["lab", "*", "prod", controller.url]
    assert "did you mean lab?" in shell.run("status", "--context", "lob", exits=2).stderr

    assert shell.json("context", "delete", "lab")["items"] == []
    assert not (tmp_path / "config/nodeward/current-context").exists()


def test_addresses_that_are_dead_or_hung_are_passed_over_even_for_a_change(shell, controller):
    dead = f"https://127.0.0.1:{free_port()}"
    with socket.create_server(("127.0.0.1", 0)) as hung:
        group = f"{dead}, http://127.0.0.1:{hung.getsockname()[1]},{controller.url}"
        changed = shell.export(NODEWARD_URL=group).json("automation", "set-mode", "observe", "--cluster", "prod")
        assert changed["mode"] == "observe"
        with hung.accept()[0] as asked:
            assert asked.recv(4096).startswith(b"GET /readyz ")

    other = f"https://127.0.0.1:{free_port()}"
    complaint = shell.export(NODEWARD_URL=f"{dead},{other}").run("status", exits=5).stderr
    assert (
        complaint == f"cannot reach the controller at {dead}: Connection refused; nor at {other}: Connection refused\n"
    )


def test_a_token_works_from_its_creation_until_it_is_revoked(shell):
    secret = shell.run("token", "create", "ci", "--role", "operator", "--expires-in", "90d").stdout.strip()
    robot = shell.export(NODEWARD_TOKEN=secret)
    robot.run("status")
    robot.run("token", "create", "more", exits=3)
    listed = shell.run("token", "list").stdout
    assert re.search(r"^ci +operator +root +valid until ", listed, re.MULTILINE)
    assert secret not in listed

    assert shell.json("token", "revoke", "ci")["revoked_by"] == "root"
    assert "does not know the token in NODEWARD_TOKEN" in robot.run("status", exits=3).stderr


def test_following_and_watching_go_on_through_a_restart_and_miss_nothing(shell, controller):
    modes = itertools.cycle(["config", "observe"])

    def mark(moment):
        shell.run("automation", "set-mode", next(modes), "--reason", f"mark-{moment}", "--cluster", "prod")

    mark("before")
    with (
        shell.background("events", "--follow", "--json", "--actor", "root", "--cluster", "prod") as follower,
        shell.terminal("status", "--watch") as watch,
        shell.terminal("events", "-f", "--cluster", "prod", columns=200) as reader,
    ):
        reader.wait_for("mark-before")
        watch.wait_for("As of")
        eventually(lambda: "mark-before" in follower.output())
        mark("live")
        eventually(lambda: "mark-live" in follower.output())

        controller.kill()
        assert "prod: " in watch.wait_for(r"STALE for (.|\n)*prod: ")
        eventually(lambda: "reconnecting" in follower.output())
        follower.freeze()
        controller.start()
        mark("meanwhile")
        follower.thaw()

        eventually(lambda: "mark-meanwhile" in follower.output())
        reader.wait_for("mark-meanwhile")
        watch.wait_for("As of")
        follower.send(signal.SIGINT)
        assert follower.wait() == 0
    printed = [json.loads(line) for line in follower.output().splitlines() if line.startswith("{")]
    assert re.findall(r"mark-(\w+)", " ".join(each["message"] for each in printed)) == ["before", "live", "meanwhile"]


def test_evidence_names_the_card_that_failed_and_never_overwrites(shell, mosquitto, tmp_path):
    gpus, log = nvml.Nvml(tmp_path, gpus=4), tmp_path / "kern.log"
    log.touch()
    config = write_config(tmp_path, f'[checks.gpu]\n[checks.kernel]\nsource = "{log}"\n', broker=mosquitto)
    where = ("n1", "--cluster", "default")
    with Daemon(agent_command("run", config), tmp_path / "agent.log", gpus.env):
        eventually(lambda: shell.json("nodes", *where[1:], "--health", "ok")["items"], 60, interval=0.5)
        log.write_text(nvml.xid(2, 79, "GPU has fallen off the bus."))
        eventually(lambda: shell.json("explain", *where)["health"] == "fail", interval=0.5)
        file = tmp_path / "rma.txt"
        shell.run("evidence", *where, "-o", file)

    text = file.read_text()
    fault = text.partition("\nFault 1: ")[2].partition("\n\n")[0]
    assert re.search(
        rf"xid 79\n +severity +fatal\n(.|\n)*H100.*\n +serial +{nvml.serial(2)}\n +UUID +{nvml.uuid(2)}", fault
    )
    assert re.search(rf"{nvml.serial(3)} +{nvml.uuid(3)} +570.86.15 +96.00.74.00.01", text)
    assert re.search(r"nvlinks_up( +18){4}\n", text)
    assert re.search(r"UTC +n1 fails kernel", text)

    assert "File exists" in shell.run("evidence", *where, "-o", file, exits=2).stderr
    assert file.read_text() == text
    assert shell.json("evidence", *where)["node"]["gpus"][2]["serial"] == nvml.serial(2)

    def doctor_misses_the_agent():
        return re.search(r"warn +default +agents .*: n1\n", shell.run("doctor").stdout)

    eventually(doctor_misses_the_agent, 60, interval=1)
    shell.run("doctor", "--strict", exits=1)


def test_the_doctor_exits_0_until_the_broker_is_gone(shell, mosquitto):
    shell.run("wait", "--ready", "--cluster", "prod", "--timeout", "60s")
    assert shell.run("doctor", "--cluster", "prod", "--strict").stdout.endswith("\nnothing is wrong\n")

    mosquitto.kill()
    eventually(lambda: "nodeward doctor" in shell.run("status").stdout, interval=0.5)
    assert [each["area"] for each in shell.json("doctor", exits=1)["items"] if each["status"] == "fail"] == ["broker"]
    assert "may be out of date" in shell.run("problems", "--cluster", "prod").stderr
    mosquitto.start()
