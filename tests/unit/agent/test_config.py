import re
import socket
from pathlib import Path

import pytest

from nodeward_agent.config import read_config
from nodeward_agent.state import StateDir
from nodeward_agent.suite import Suite
from nodeward_common.config import ConfigError
from tests.rigs import REPOSITORY

MANUAL = REPOSITORY / "docs/agent.md"
SCRIPT = '[[checks.scripts]]\nname = "{}"\ncommand = {}\n'


@pytest.fixture
def load(tmp_path):
    def load(text):
        (tmp_path / "agent.toml").write_text(text)
        return read_config(tmp_path / "agent.toml")

    return load


def test_an_empty_file_gives_the_defaults(load):
    config = load("")
    assert (config.cluster, config.node, config.heartbeat) == ("default", socket.gethostname(), 10)
    assert (config.broker.url, config.actions) == ("mqtt://127.0.0.1:1883", {})


def test_every_example_in_the_manual_loads(load):
    examples = [
        text for text in re.findall(r"```toml\n(.*?)```", MANUAL.read_text(), re.DOTALL) if "[project" not in text
    ]
    configs = [load(example) for example in examples]
    assert configs[0].actions == {"restart-kubelet": ("systemctl", "restart", "kubelet")}


def test_relative_paths_are_beside_the_config_and_bare_programs_on_the_path(load, tmp_path):
    config = load('state_dir = "s"\n' + SCRIPT.format("a", '["bin/a", "b/c"]') + SCRIPT.format("b", '["true"]'))
    assert config.state_dir == tmp_path / "s"
    assert [script.command for script in config.checks.scripts] == [(f"{tmp_path}/bin/a", "b/c"), ("true",)]


def test_a_runtime_socket_may_be_written_as_the_kubelet_has_it(load):
    assert load('[checks.runtime]\nsocket = "unix:///run/a.sock"').checks.runtime.socket == Path("/run/a.sock")


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ('node = "a/b"', "node: 'a/b' is not a name"),
        ('heartbeat = "0s"', "heartbeat: must be greater than 0"),
        ('heartbeat = "2h"', "heartbeat: must be less than or equal to 3600"),
        ("[checks.kublet]", "checks.kublet: unknown key; did you mean kubelet?"),
        ('[checks.kubelet]\nurl = "https://h:10250/healthz"', "checks.kubelet.url: must look like http://"),
        ('[checks.kubelet]\nurl = "http://h/a b"', "checks.kubelet.url: must look like http://"),
        ('[checks.kubelet]\nurl = "http://h:99999"', "checks.kubelet.url: Port out of range"),
        ('[checks.host]\nmounts = ["scratch"]', "checks.host.mounts[0]: must be an absolute path"),
        ('[checks.host]\nmounts = "/scratch"', "checks.host.mounts: must be a valid list"),
        ('[checks.host]\nunits = ["a*"]', "checks.host.units[0]: 'a*' is not the name of a systemd unit"),
        (SCRIPT.format("a", '"check -w 5"'), "checks.scripts[0].command: must be a list"),
        (SCRIPT.format("a", "[]"), "checks.scripts[0].command: must name a program"),
        (
            SCRIPT.format("a", '["x"]') + 'protocol = "sensu"',
            "checks.scripts[0].protocol: must be 'nagios', 'npd' or 'nhc'",
        ),
        (SCRIPT.format("a", '["x"]') * 2, "checks: two checks are named a"),
        (SCRIPT.format("gpu", '["x"]'), "checks: two checks are named gpu"),
        ('[actions]\nformat-disk = ["mkfs"]', "actions.format-disk: must be 'restart-kubelet', "),
        ('[actions]\nreboot = "reboot now"', "actions.reboot: must be a list"),
    ],
)
def test_a_mistake_names_the_file_the_key_and_the_cause(load, tmp_path, text, complaint):
    with pytest.raises(ConfigError) as error:
        load(text)
    assert str(error.value).startswith(f"{tmp_path}/agent.toml: {complaint}")


def test_more_checks_than_a_report_can_hold_are_refused(load, tmp_path):
    config = load("".join(SCRIPT.format(number, '["true"]') for number in range(122)))
    with pytest.raises(ConfigError, match="at most 128 checks, not 129"):
        Suite(config, StateDir(tmp_path))


@pytest.mark.parametrize(
    ("path", "cause"),
    [("~no-such-user/state", "~no-such-user is no home folder here"), ("a\\u0000b", "must hold no NUL character")],
)
def test_a_path_that_cannot_be_one_is_a_config_error(load, path, cause):
    with pytest.raises(ConfigError, match=f"state_dir: {cause}"):
        load(f'state_dir = "{path}"')


def test_a_default_file_that_cannot_be_looked_for_is_a_config_error(tmp_path, monkeypatch):
    monkeypatch.setattr("nodeward_agent.config.DEFAULT_FILE", tmp_path / ("x" * 300))  # root may enter any folder
    with pytest.raises(ConfigError, match="cannot read it: File name too long"):
        read_config(None)
