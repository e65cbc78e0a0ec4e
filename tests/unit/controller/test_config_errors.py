"""A mistake in the controller's config names the file, the key and the cause."""

import subprocess
import sys

import pytest

from nodeward_common.config import ConfigError, load_config
from nodeward_controller.config import ControllerConfig

AUTOMATION = "[clusters.prod.automation]\n"

MISTAKES = {
    'lisen = "127.0.0.1:1"': "lisen: unknown key; did you mean listen?",
    "listen = 8470": "listen: must be a host and a port",
    'database = "mysql://db"': "database: must",
    "clusters = 3": "clusters: must be a table",
    '[clusters."a/b"]': "clusters.a/b: 'a/b' is not a name",
    '[broker]\nurl = "http://broker"': "broker.url: ",
    '[[tokens]]\nname = "a"\nrole = "boss"': (
        "tokens[0].role: must be 'reporter', 'viewer', 'operator' or 'admin', not 'boss'"
    ),
    '[[tokens]]\nname = "a"\nrole = "admin"': "tokens[0].token_file: is required",
    '[clusters.prod.kubernetes]\nkubeconfig = "absent"': "clusters.prod.kubernetes.kubeconfig: cannot read",
    '[clusters.prod.pools]\na.nodes = "n[1-2]"\nb.nodes = "n2"': "clusters.prod: n2 is in two pools, a and b",
    f'{AUTOMATION}probaton = "1m"': "clusters.prod.automation.probaton: unknown key; did you mean probation?",
    f'{AUTOMATION}probation = "soon"': "clusters.prod.automation.probation: 'soon' is not a duration",
    f"{AUTOMATION}probation = true": "clusters.prod.automation.probation: must be a duration",
    f"{AUTOMATION}probation = -1": "clusters.prod.automation.probation: must be greater than or equal to 0, not -1",
    f'{AUTOMATION}max_held = "110%"': "clusters.prod.automation.max_held: must be a number of nodes, or a percentage",
    "[clusters.prod\n": "not valid TOML: Expected ']' at the end of a table declaration (at line 1",
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "controller.toml"


@pytest.mark.parametrize("text", MISTAKES)
def test_each_mistake_is_named(path, text):
    path.write_text(text)
    with pytest.raises(ConfigError) as error:
        load_config(path, ControllerConfig)
    assert f"{path}: {MISTAKES[text]}" in str(error.value)


@pytest.mark.parametrize("delimiter", "/?#@[")
@pytest.mark.parametrize("start", ["hunter", "1234"])
def test_a_password_that_would_break_the_url_is_refused_and_not_shown(path, start, delimiter):
    path.write_text(f'database = "postgresql://nodeward:{start}{delimiter}secret@db/nodeward"')
    with pytest.raises(ConfigError, match="percent-encode") as error:
        load_config(path, ControllerConfig)
    assert "secret" not in str(error.value)


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("me:p%2Fw:+!@db-1.example.com:5432/nw?sslmode=verify-full", "db-1.example.com:5432/nw"),
        ("me@a:5432,[::1]:5433/nw?target_session_attrs=read-write&password=p@w", "a:5432,[::1]:5433/nw"),
        ("/nw?host=/run/postgresql", "/nw"),
    ],
)
def test_a_database_url_is_shown_without_its_password(path, url, shown):
    path.write_text(f'database = "postgres://{url}"')
    assert str(load_config(path, ControllerConfig).database) == f"postgresql://{shown}"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_is_read_as_editors_save_it(path, encoding):
    path.write_text(f'# für Prod\n{AUTOMATION}probation = "1h"\n', encoding=encoding, newline="\r\n")
    assert load_config(path, ControllerConfig).clusters["prod"].automation.probation == 3600


@pytest.mark.parametrize("command", ["nodeward_controller", "nodeward_agent"])
@pytest.mark.parametrize(
    ("content", "complaints"),
    [
        (None, ["cannot read it: No such file or directory"]),
        (b"#\n# f\xfcr\n", ["line 2 is not UTF-8 text; save the file as UTF-8"]),
        (b"xyzzy = 1\nplugh = 2", ["xyzzy: unknown key", "plugh: unknown key"]),
    ],
)
def test_a_daemon_prints_every_mistake_and_nothing_else_and_exits_2(path, command, content, complaints):
    if content:
        path.write_bytes(content)
    done = subprocess.run([sys.executable, "-m", command, "run", "--config", path], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr.splitlines() == [f"{path}: {complaint}" for complaint in complaints]


def test_a_user_with_no_home_keeps_state_where_the_service_does(monkeypatch):
    for name in ("HOME", "STATE_DIRECTORY", "XDG_STATE_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr("pwd.getpwuid", {}.__getitem__)
    assert str(ControllerConfig.model_validate({"clusters": {"prod": {}}}).database) == "/var/lib/nodeward/state.db"
