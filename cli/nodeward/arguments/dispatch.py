"""The top of the command tree. It imports only the module of the command that is asked for."""

import copy
import difflib
import functools
import importlib
import os
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option
from typer.core import TyperGroup

from nodeward.arguments import completion
from nodeward_common import __version__

if TYPE_CHECKING:
    from typer._click import Command, Context, HelpFormatter, Parameter

SECTIONS = {
    "Look": {
        "status.app": "status nodes wait",
        "problems.app": "problems",
        "explain.app": "explain",
        "handover.app": "handover",
        "drift.app": "drift",
        "events.app": "events",
        "incidents.app": "incidents",
        "gpus.app": "gpus",
        "evidence.app": "evidence",
        "report.app": "report",
        "doctor.app": "doctor",
    },
    "Act on nodes": {
        "holds.app": "cordon uncordon drain",
        "holds.holds_app": "holds",
        "notes.app": "note notes",
        "maintenance.app": "repair roll",
        "tests.app": "test",
        "plans.app": "plans",
        "operations.app": "op",
    },
    "Steer automation": {"automation.automation": "automation", "automation.check": "check", "policy.app": "policy"},
    "Make and size clusters": {
        "lifecycle.app": "apply replace forget billing",
        "lifecycle.pool_app": "pool",
        "lifecycle.cluster_app": "cluster",
        "provider.app": "provider",
        "sunk.app": "sunk",
    },
    "Set up and try out": {
        "context.app": "context",
        "tokens.app": "token",
        "certificates.app": "certificate",
        "pki.app": "pki",
        "completion.app": "completion",
        "demo.app": "demo",
        "simulate.app": "simulate",
    },
}
"""For each section of the help: the Typer apps in `nodeward.commands`, and the commands that each holds."""

_APPS = [source for section in SECTIONS.values() for source in section]
APP_OF = {name: source for section in SECTIONS.values() for source in section for name in section[source].split()}

_ELSEWHERE_CALLED = {"get": "nodes", "describe": "explain", "resume": "uncordon", "logs": "events", "config": "context"}
"""What the hands of kubectl's and Slurm's users type."""


class _Lazy(TyperGroup):
    def get_command(self, ctx: "Context", cmd_name: str) -> "Command | None":
        return _load(APP_OF[cmd_name])[cmd_name] if cmd_name in APP_OF else None

    def list_commands(self, ctx: "Context") -> list[str]:
        return [name for source in _APPS for name in _load(source)]

    def parse_args(self, ctx: "Context", args: list[str]) -> list[str]:
        """`--json` and `--cluster` may come before a command's name, as in an alias. They move to just after it."""
        rest, stay, move = list(args), list[str](), list[str]()
        while rest and (flag := rest[0].partition("=")[0]) in ("--json", "--cluster", "--context"):
            length = 1 if flag == "--json" or "=" in rest[0] else 2
            (stay if flag == "--context" else move).extend(rest[:length])
            del rest[:length]
        command = self.get_command(ctx, rest[0]) if move and rest else None
        words = 2 if isinstance(command, TyperGroup) and command.commands.keys() & rest[1:2] else 1
        return super().parse_args(ctx, [*stay, *rest[:words], *move, *rest[words:]])

    def resolve_command(self, ctx: "Context", args: list[str]) -> tuple[str | None, "Command | None", list[str]]:
        typed = args[0]
        if not ctx.resilient_parsing and not self.get_command(ctx, typed) and (meant := _meant_by(typed)):
            ctx.fail(f"No such command {typed!r}. Did you mean {' or '.join(map(repr, meant))}?")
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: "Context", formatter: "HelpFormatter") -> None:
        widest = max(map(len, self.list_commands(ctx)))
        for title, sources in SECTIONS.items():
            commands = [(name, command) for source in sources for name, command in _load(source).items()]
            with formatter.section(title):
                formatter.write_dl([(name.ljust(widest), each.get_short_help_str(200)) for name, each in commands])

    def _main_shell_completion(self, *arguments: Any, **options: Any) -> None:
        completion.register_shells()
        super()._main_shell_completion(*arguments, **options)


def _print_version(asked: bool) -> None:
    if asked:
        print(__version__)
        raise typer.Exit


def _choose_context(name: str | None) -> None:
    if name is not None:
        if not name:  # an unset variable in a script, which must not fall back on some other controller
            raise typer.BadParameter("the name is empty")
        os.environ["NODEWARD_CONTEXT"] = name


_ContextName = Annotated[
    str | None,
    Option(
        "--context",
        metavar="NAME",
        help="The controller to talk to; see `nodeward context`.",
        callback=_choose_context,
        autocompletion=completion.contexts,
        expose_value=False,
    ),
]

app = typer.Typer(
    cls=_Lazy, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None
)


@app.callback()
def _about(
    _context: _ContextName = None,
    _version: Annotated[bool, Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Keeps jobs off broken machines. It finds the controller through NODEWARD_URL and NODEWARD_TOKEN, or a context."""


def _for_every_command(
    _context: _ContextName = None,
    _cluster: Annotated[str | None, Option("--cluster", hidden=True, expose_value=False)] = None,
) -> None:
    """Scripts pass these to every command. One that is about no cluster lets them be."""


def _for_every_change(
    _yes: Annotated[bool, Option("--yes", "-y", hidden=True, expose_value=False)] = False,
    _timeout: Annotated[str | None, Option("--timeout", hidden=True, expose_value=False)] = None,
    _no_wait: Annotated[bool, Option("--no-wait", hidden=True, expose_value=False)] = False,
) -> None:
    """And these to every change. One with nothing to ask or wait for lets them be."""


@functools.cache
def _load(source: str) -> dict[str, "Command"]:
    module, attribute = source.split(".")
    holder = typer.Typer(rich_markup_mode=None)
    holder.add_typer(getattr(importlib.import_module(f"nodeward.commands.{module}"), attribute))
    commands = dict(typer.main.get_group(holder).commands)
    for _, command in _walk(commands):
        if not isinstance(command, TyperGroup) or command.invoke_without_command:
            _equip(command)
    return commands


def _equip(command: "Command") -> None:
    taken = {flag for parameter in command.params for flag in parameter.opts}
    offered = _options_of(_for_every_command) + (_options_of(_for_every_change) if "--reason" in taken else [])
    command.params += [copy.copy(option) for option in offered if taken.isdisjoint(option.opts)]


@functools.cache
def _options_of(function: Callable[..., None]) -> list["Parameter"]:
    holder = typer.Typer(add_completion=False, rich_markup_mode=None)
    holder.command()(function)
    return typer.main.get_command(holder).params


def every_command() -> Iterator[tuple[str, "Command"]]:
    """Each with its full name, such as `pool scale`."""
    for source in _APPS:
        yield from _walk(_load(source))


def _walk(commands: dict[str, "Command"], prefix: str = "") -> Iterator[tuple[str, "Command"]]:
    for name, command in commands.items():
        yield prefix + name, command
        if isinstance(command, TyperGroup):
            yield from _walk(dict(command.commands), f"{prefix}{name} ")


def _meant_by(typed: str) -> list[str]:
    if typed in _ELSEWHERE_CALLED:
        return [_ELSEWHERE_CALLED[typed]]
    names = [name for name, _ in every_command()]
    if under_a_group := [name for name in names if name.endswith(f" {typed}")]:
        return under_a_group
    return difflib.get_close_matches(typed, names, n=1)
