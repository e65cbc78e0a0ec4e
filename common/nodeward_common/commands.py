"""The `nodeward` commands that our sentences suggest. One stands in backticks, or ends its sentence after a colon."""

import re
import shlex
from collections.abc import Iterator

_WORD = r"(?:[\w.,:=@+/-]+|'[^'`]*')"
# These are about no cluster. The rest need arguments, so without any they are only mentioned.
_UNAIMED = r"(?:pki|context|completion|demo|apply)\b|(?:check clear|roll|forget|replace|pool add)`"
_COMMAND = rf"nodeward (?!{_UNAIMED})[a-z]+(?: {_WORD})*+"
_IN_BACKTICKS = re.compile(rf"(?<=`){_COMMAND}(?=`)")
_SUGGESTED = re.compile(rf"{_IN_BACKTICKS.pattern}|(?:^|(?<=: )){_COMMAND}$")
_QUOTES = frozenset({"reason", "text"})
_FROM_A_NODE = frozenset({"checks", "findings"})


def aim(advice: str, **flags: str | None) -> str:
    """Add flags, such as `cluster="prod"`, to each command that does not have them yet. The words are all ours."""
    return _SUGGESTED.sub(lambda command: _with(command[0], flags), advice) if "nodeward " in advice else advice


def aim_message(message: str, resource: object = None, **flags: str | None) -> str:
    """The same for a message, which may quote a person or a node. `resource` is the JSON that it is part of.

    Ours are in backticks there, so a reason such as "nodeward upgrade test" is not taken for a command.
    """

    def unless_quoted(command: re.Match[str]) -> str:
        is_quoted = any(f"`{command[0]}`" in each for each in _quotes(resource))
        return command[0] if is_quoted else _with(command[0], flags)

    return _IN_BACKTICKS.sub(unless_quoted, message) if "nodeward " in message else message


def _with(command: str, flags: dict[str, str | None]) -> str:
    missing = (flag for flag in flags if f" --{flag} " not in command)
    return command + "".join(f" --{flag} {shlex.quote(value)}" for flag in missing if (value := flags[flag]))


def _quotes(value: object, key: str = "") -> Iterator[str]:
    if isinstance(value, dict):
        for name, each in value.items():
            is_of_a_claim = name == "detail" and "by" in value  # which has the reason of whoever made it
            yield from _quotes(each, key if key in _FROM_A_NODE else "reason" if is_of_a_claim else name)
    elif isinstance(value, list | tuple):
        for each in value:
            yield from _quotes(each, key)
    elif isinstance(value, str) and (key in _QUOTES or key in _FROM_A_NODE):
        yield value
