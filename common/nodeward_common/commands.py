"""The `nodeward` commands that our sentences suggest. One stands in backticks, or ends its sentence after a colon."""

import re
import shlex

_WORD = r"(?:[\w.,:=@+/-]+|'[^'`]*')"
# These are about no cluster. The rest need arguments, so without any they are only mentioned.
_UNAIMED = r"(?:pki|context|completion|demo|apply)\b|(?:check clear|roll|forget|replace|pool add)`"
_COMMAND = rf"nodeward (?!{_UNAIMED})[a-z]+(?: {_WORD})*+"
_SUGGESTED = re.compile(rf"(?<=`){_COMMAND}(?=`)|(?:^|(?<=: )){_COMMAND}$")


def aim(text: str, **flags: str | None) -> str:
    """Add flags, such as `cluster="prod"`, to each command in the text that does not have them yet."""
    if "nodeward " not in text:
        return text

    def with_flags(command: re.Match[str]) -> str:
        missing = (flag for flag in flags if f" --{flag} " not in command[0])
        return command[0] + "".join(f" --{flag} {shlex.quote(value)}" for flag in missing if (value := flags[flag]))

    return _SUGGESTED.sub(with_flags, text)
