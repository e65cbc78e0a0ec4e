from typer.core import TyperGroup

from nodeward.arguments.dispatch import APP_OF, every_command

RUNNABLE = {
    name: each for name, each in every_command() if not isinstance(each, TyperGroup) or each.invoke_without_command
}


def test_every_command_is_found_without_loading_the_others():
    assert {name for name, _ in every_command() if " " not in name} == APP_OF.keys()


def test_every_command_takes_json_cluster_and_context():
    flags = {name: {flag for option in command.params for flag in option.opts} for name, command in RUNNABLE.items()}
    lacking = {name: missing for name in flags if (missing := {"--json", "--cluster", "--context"} - flags[name])}
    assert lacking == {}


def test_every_command_with_a_dry_run_heeds_the_options_of_a_change():
    heeded = {
        name: {flag for option in command.params if option.expose_value for flag in option.opts}
        for name, command in RUNNABLE.items()
    }
    of_a_change = {"--yes", "--timeout", "--no-wait", "--if-digest"}
    changes = {name: flags for name, flags in heeded.items() if "--dry-run" in flags}
    assert [name for name, flags in changes.items() if not flags >= of_a_change] == []
    assert [name for name, flags in changes.items() if "nodes" in flags and not flags >= {"--pool", "-l"}] == []
    assert {"forget", "drain", "pool scale"} <= changes.keys()
