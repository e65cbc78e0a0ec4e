from pathlib import Path

from typer.core import TyperGroup

from nodeward.dispatch import SHORTCUTS, every_command

RUNNABLE = {
    name: each for name, each in every_command() if not isinstance(each, TyperGroup) or each.invoke_without_command
}


def test_every_command_is_found_without_loading_the_others():
    assert {name for name, _ in every_command() if " " not in name} - SHORTCUTS.keys() == set()


def test_every_command_takes_json_cluster_and_context():
    flags = {name: {flag for option in command.params for flag in option.opts} for name, command in RUNNABLE.items()}
    lacking = {name: missing for name in flags if (missing := {"--json", "--cluster", "--context"} - flags[name])}
    assert lacking == {}


def test_the_manual_names_every_command():
    manual = (Path(__file__).parents[3] / "docs/cli.md").read_text()
    assert [name for name in SHORTCUTS if f"`{name}" not in manual] == []
