"""The commands of the CLI, which Typer knows, and those of the daemons, which argparse knows."""

import argparse
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import typer
from typer.core import TyperGroup

from nodeward.arguments import dispatch
from tools.reference.markdown import code_list, described, link, table

_SHARED_FROM = 6
"""An option that this many commands have alike is described once."""
_SHARED = "Shared options"
_OF_EVERY_COMMAND = ("--json", "--cluster", "--context")


@dataclass(frozen=True)
class Parameter:
    name: str
    spelling: str
    """With all of its flags, and what follows them."""
    is_required: bool
    default: str
    meaning: str


@dataclass(frozen=True)
class Command:
    name: str
    meaning: str
    parameters: list[Parameter]
    is_runnable: bool = True

    @property
    def usage(self) -> str:
        options = [each for each in self.parameters if re.fullmatch(r"-[\w-]*\w", each.name)]
        required = [f"{each.name} {each.spelling.split()[-1]}" for each in options if each.is_required]
        arguments = [
            each.name if each.is_required else f"[{each.name}]" for each in self.parameters if each not in options
        ]
        return " ".join([self.name, *required, *(["[OPTIONS]"] if len(options) > len(required) else []), *arguments])


def of_cli() -> Iterator[str]:
    commands = [_from_typer(f"nodeward {name}", command) for name, command in dispatch.every_command()]
    uses = Counter(parameter for command in commands for parameter in command.parameters)
    shared = [parameter for parameter, count in uses.items() if count >= _SHARED_FROM]
    yield "## `nodeward`"
    yield described("nodeward", typer.main.get_command(dispatch.app).help) + " `--version` prints its version."
    yield table(("To", "Use"), [(title, _links(apps.values())) for title, apps in dispatch.SECTIONS.items()])
    yield f"### {_SHARED}"
    yield f"Every command takes {code_list(_OF_EVERY_COMMAND)}. Its section says which of the others it takes."
    yield _table(sorted(shared, key=lambda each: each.name not in _OF_EVERY_COMMAND))
    for command in commands:
        yield from _section(command, shared)


def of_daemon(parser: argparse.ArgumentParser) -> Iterator[str]:
    (verbs,) = (action for action in parser._actions if isinstance(action, argparse._SubParsersAction))
    commands = [_from_argparse(verb) for verb in verbs.choices.values()]
    shared = [each for each in commands[0].parameters if all(each in command.parameters for command in commands)]
    yield f"## `{parser.prog}`"
    yield described(parser.prog, parser.description) + " `--version` prints its version."
    yield "Each of its commands takes this option, after the command's name:"
    yield _table(shared)
    for command in commands:
        yield from _heading_and_usage(command)
        yield _table(each for each in command.parameters if each not in shared)


def _section(command: Command, shared: list[Parameter]) -> Iterator[str]:
    yield from _heading_and_usage(command)
    yield _table(each for each in command.parameters if each not in shared)
    if names := [each.name for each in command.parameters if each in shared and each.name not in _OF_EVERY_COMMAND]:
        yield f"{link(_SHARED, _SHARED)}: {code_list(names)}."


def _heading_and_usage(command: Command) -> Iterator[str]:
    yield f"### `{command.name}`"
    yield command.meaning
    if command.is_runnable:
        yield f"```\n{command.usage}\n```"


def _table(parameters: Iterable[Parameter]) -> str:
    rows = [
        (f"`{each.spelling}`", "required" if each.is_required else each.default and f"`{each.default}`", each.meaning)
        for each in parameters
    ]
    return table(("Argument or option", "Default", "Meaning"), rows)


def _links(names_of_each_app: Iterable[str]) -> str:
    return ", ".join(link(f"`{name}`", f"nodeward {name}") for names in names_of_each_app for name in names.split())


def _from_typer(name: str, command: Any) -> Command:
    context = typer.Context(command)
    parameters = [_typer_parameter(name, each, context) for each in command.params if not each.hidden]
    is_runnable = not isinstance(command, TyperGroup) or command.invoke_without_command
    return Command(name, described(name, command.help), parameters, is_runnable)


def _typer_parameter(command: str, parameter: Any, context: typer.Context) -> Parameter:
    spelling = parameter.get_help_record(context)[0]
    if parameter.param_type_name == "option":
        name = max(parameter.opts, key=len)
        spelling = re.sub(r"<int( range)?>", "N", spelling).replace("<file>", "FILE")
    else:
        name = re.sub(r"^\[([^]]*)]$", r"\1", parameter.metavar or parameter.name.upper())
        choices = spelling.rpartition(" ")[2]
        spelling = f"{name} {choices}" if "|" in choices else name
    default = parameter.show_default if isinstance(parameter.show_default, str) else _default(parameter.default)
    return Parameter(name, spelling, parameter.required, default, described(f"{command} {name}", parameter.help))


def _from_argparse(parser: argparse.ArgumentParser) -> Command:
    parameters = [_argparse_parameter(parser.prog, action) for action in parser._actions if action.dest != "help"]
    return Command(parser.prog, described(parser.prog, parser.description), parameters)


def _argparse_parameter(command: str, action: argparse.Action) -> Parameter:
    words = [*action.option_strings, *([str(action.metavar or action.dest.upper())] if action.nargs != 0 else [])]
    meaning = described(f"{command} {words[0]}", (action.help or "").removesuffix(" (default: %(default)s)"))
    return Parameter(words[0], " ".join(words), action.required, _default(action.default), meaning)


def _default(value: object) -> str:
    return "" if value is None or value is False else str(value)
