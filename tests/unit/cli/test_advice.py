"""A command that we suggest goes to the controller that it is about."""

from types import SimpleNamespace

import pytest

from nodeward.arguments.bundles import Manner
from nodeward.arguments.submit import see_through
from nodeward.demo.welcome import welcome
from nodeward.terminal.progress import _how_to_go_on

EXPORT = "export NODEWARD_URL=http://127.0.0.1:"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    for name in ("URL", "TOKEN", "CONTEXT"):
        monkeypatch.delenv(f"NODEWARD_{name}", raising=False)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    (folder := tmp_path / "nodeward").mkdir()
    return folder


@pytest.mark.parametrize(
    ("port", "current", "variables", "first"),
    [
        (8470, "", {}, []),
        (9000, "", {}, [f"{EXPORT}9000"]),
        (8470, "prod", {}, [f"{EXPORT}8470"]),
        (8470, "", {"URL": "https://prod.test", "TOKEN": "real"}, ["unset NODEWARD_TOKEN", f"{EXPORT}8470"]),
        (8470, "prod", {"CONTEXT": "lab"}, ["unset NODEWARD_CONTEXT", f"{EXPORT}8470"]),
    ],
)
def test_the_demo_first_points_the_shell_away_from_a_real_controller(
    folder, monkeypatch, port, current, variables, first
):
    (folder / "current-context").write_text(current)
    for name, value in variables.items():
        monkeypatch.setenv(f"NODEWARD_{name}", value)
    steps = welcome(port, "link", "here").partition("Try, in another terminal:")[2].partition("nodeward status")[0]
    assert [line.strip() for line in steps.strip().splitlines()] == first


def test_the_way_to_follow_an_operation_names_the_context(monkeypatch, capsys):
    monkeypatch.setenv("NODEWARD_CONTEXT", "west")
    operation = SimpleNamespace(kind="drain", id="4711")
    see_through(None, operation, Manner(no_wait=True))
    assert capsys.readouterr().out == "drain accepted; follow it with `nodeward op wait 4711 --context west`\n"
    assert _how_to_go_on(operation) == (
        "the drain goes on; run `nodeward op wait 4711 --context west` or `nodeward op cancel 4711 --context west`"
    )
