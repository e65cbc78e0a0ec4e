"""Masking credentials in what a site's program prints. It goes by patterns; docs/security.md says what they miss.

A rule is a regular expression whose group `secret` is masked. The text may be hostile, so a repetition must either be
bounded, or be sure to match, or stop where the same rule could begin again.
"""

import re
from collections.abc import Iterator

MASK = "***"

_WINDOW = 64 * 1024
_LONGEST_SECRET = 16 * 1024
_LONGEST_NAME = 32

_NAME = r"""(?:
    pass(?:word|wd|phrase) | [_;]pwd | _pass | secret | token | signature | credentials? | [?&]sig | auth(?=\\?")
    | (?:api|access|account|secret|private|client|license|signing|encryption)[-_ ]?key(?:[-_]?(?:id|data))?
    | (?-i:[A-Z]{2}_KEY)
)"""
"""How the name of a credential ends. A bare `key` or `pass` is too common: InfiniBand has a P_Key, and tests pass."""

_COLOUR = r"(?:\x1b\[[\d;]{0,12}m)?"
_IS = rf"""(?:\\?["']\]?)? {_COLOUR} [ \t]*+ (?:=>|[=:]) {_COLOUR} [ \t]*+"""
_NEXT_ARGUMENT = r"""(?:[ \t]++ | ["'],[ ]?) (?!["']?--)"""  # on a command line, or in a list of its words
_VALUE_ENDS = r"""(?: \s | $ | [,;:.)\]}/>]++ (?:[\s"'<]|$) )"""

_COMPLAINT = rf"""(?:
    bad | cannot | connection | could | denied | empty | error | expired | failed | false | file | invalid | is
    | missing | no | none | not | null | ok | permission | rejected | required | revoked | timed | timeout | true
    | unable | unauthorized | unknown | unset | valid | was
) {_VALUE_ENDS}"""
"""As in `cannot read the token: permission denied`."""

_VALUE = rf"""(?!{_COMPLAINT}) (?:[b\[]?(?P<quote>\\?["']))?
    (?P<secret> (?(quote) (?:(?!(?P=quote){_VALUE_ENDS}) \\?.)*+ | \S++ ))"""
"""Up to its closing quote, or else to white space: a password may hold any punctuation."""

_NO_WORD = r"(?![A-Z]?[a-z]{1,15}(?:[-=]|[.,:;]?(?:\s|$)))"

_PASSWORD_OPTIONS = {
    "curl": ("-u", "--user", "--proxy-user", "--cookie"),
    "ipmitool": ("-P",),
    "redis-cli": ("-a",),
    "sshpass": ("-p",),
    "mysql": ("-p",),
    "login": ("-p",),  # of docker, podman, helm and the like
}

_TOKEN_PREFIXES = (
    "eyJ",  # a JWT, or other JSON in base64
    "gh[opsur]_",
    "github_pat_",
    "glpat-",
    "xox[a-z]-",
    "A[KS]IA",
    "AIza",
    r"ya29\.",
    r"hv[sb]\.",
    "hf_",
    "nvapi-",
    "sk-",
    "pypi-",
)

_RULES = (
    # A URL's user goes with its password, as either may be the token. An image's digest is no host.
    r"(?-i: :// (?P<secret> [^\s/:\[]*+ : (?:(?!://)\S)* | [^\s/?\#]+ ) @ (?!sha256:) )",
    r"""(?<![^\s"'=]) [a-z][\w.-]{0,64}+ : (?P<secret> [^\s/]{1,128} ) @ (?!sha256:|o2ib) \w""",
    rf"{_NAME} (?<!/passwd) {_IS} {_VALUE}",
    rf"(?<![\w-]) --? (?:pass | [\w-]{{0,{_LONGEST_NAME}}}? {_NAME}) {_NEXT_ARGUMENT} {_VALUE}",
    # A header may have a scheme, and a list.
    rf"""(?:authorization|cookie) {_IS} (?!{_COMPLAINT}) \[?\\?["']?
        (?P<secret> (?:[a-z][\w-]{{0,20}}[ ]++(?=\S))? \S++ (?:(?<=[;,])[ ]\S++)*+ )""",
    rf"bearer [ ]++ (?-i:{_NO_WORD}) (?P<secret> [\w.~+/=-]{{6,}}+ )",
    rf"(?-i: Basic [ ]++ {_NO_WORD} (?P<secret> [A-Za-z0-9+/=]{{8,}}+ ))",
    r"(?-i: BEGIN[A-Z ]{1,16}PRIVATE[ ]KEY(?:[ ]BLOCK)?----- (?P<secret> (?s:.*?) ) (?:-----END|\Z) )",
    r"hooks\.slack\.com/\w{1,16}/ (?P<secret> [\w/]++ )",
    rf"(?-i: (?:\b|(?<=\dm)) (?P<secret> (?:{'|'.join(_TOKEN_PREFIXES)}) [\w-]{{16}} [\w.-]*+ ))",
    *(
        rf"""(?-i: {program}\b (?:(?!{program}).)*? [\s"'] {option} (?:=|{_NEXT_ARGUMENT}|(?<=-\w)(?=\S))) {_VALUE}"""
        for program, options in _PASSWORD_OPTIONS.items()
        for option in options
    ),
)


def mask(text: str) -> str:
    """Replace what looks like a credential. Call it before cutting the text: half a credential looks like none.

    Of a very long text it keeps only the two ends, so that it cannot stall an event loop.
    """
    if len(text) > 2 * _WINDOW:  # what lies beside our own cuts goes too
        return f"{mask(text[:_WINDOW])[:-_LONGEST_SECRET]}\n...\n{mask(text[-_WINDOW:])[_LONGEST_SECRET:]}"
    kept: list[str] = []
    position = 0
    for start, end in sorted(span for rule in _RULES for span in _secrets(rule, text)):
        if start > position or not kept:
            kept.append(text[position:start])
        position = max(position, end)
    return MASK.join([*kept, text[position:]])


def _secrets(rule: str, text: str) -> Iterator[tuple[int, int]]:
    pattern = re.compile(rule, re.IGNORECASE | re.VERBOSE | re.ASCII)  # at first use, and then from the cache of `re`
    position = 0
    while found := pattern.search(text, position):
        if found["secret"]:
            yield found.span("secret")
        # What passed for a value may end in the next name, as in `bad credentials: password: hunter2`.
        position = max(found.start() + 1, found.end() - _LONGEST_NAME)
