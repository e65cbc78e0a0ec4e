"""The `nodeward` command."""

import sys
from typing import Annotated

import typer

from nodeward import output
from nodeward.commands import (
    automation,
    demo,
    explain,
    holding,
    lifecycle,
    looking,
    maintenance,
    operations,
    pki,
    policy,
    provider,
    simulate,
    sunk,
)
from nodeward.exits import Exit, Stop
from nodeward_common import __version__
from nodeward_common.config import ConfigError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
for group in (looking.app, explain.app, holding.app, holding.holds_app, operations.app):
    app.add_typer(group)
for group in (lifecycle.app, lifecycle.pool_app, lifecycle.cluster_app, provider.app, sunk.app):
    app.add_typer(group)
for group in (automation.automation, automation.check, policy.app, maintenance.app, pki.app, demo.app, simulate.app):
    app.add_typer(group)


def _print_version(asked: bool) -> None:
    if asked:
        print(__version__)
        raise typer.Exit


@app.callback()
def _about(
    _version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Keeps jobs off broken machines. It finds the controller through NODEWARD_URL and NODEWARD_TOKEN."""


def main() -> int:
    try:
        app(prog_name="nodeward")
    except (Stop, ConfigError) as error:
        if str(error):
            output.note(str(error))
        return error.code if isinstance(error, Stop) else Exit.BAD_INPUT
    return Exit.DONE


if __name__ == "__main__":
    sys.exit(main())
