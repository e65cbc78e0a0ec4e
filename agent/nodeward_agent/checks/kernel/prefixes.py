"""What logging tools put before a kernel message, and whether the kernel wrote the line at all.

Anyone can get text into a syslog, by a failed login for one. So a rule counts only at the start of a kernel message.
"""

import re

_STAMP = (
    rb"(?:\[[^\]]{0,40}\d[.:]\d\d[^\]]{0,40}\]:?"  # dmesg: seconds, deltas, -T and -H
    rb"|\d{4}-\d\d-\d\dT[\d:]{8},\d+[+-][\d:]{4,5})\s*"  # dmesg --time-format iso
)
_TAG = rb"\b(?:kernel(?:\[0\])?:|kernel - - -|vmunix:)\s+"
_KERNEL = rb"(?:%s(?:(?:\S+ )?%s)?|%s)(?:<[0-7]>)?(?:%s)?(?:\[ *[CT]\d+\]\s*)?" % (_STAMP, _TAG, _TAG, _STAMP)
_PROGRAM = (
    rb"\b(?!kernel\[)[^\s\[]{1,64}\[\d+\]: "  # sshd[123]:
    rb"|(?::\d\d:\d\d\S{0,20}|^\d{10}\.\d+) (?:[A-Z]{3,4} )?[^\s:]+ (?!kernel:|vmunix:)[^\s:]+: "  # time, host, root:
    rb"|^<\d+>1 \S+ \S+ (?!kernel )"  # RFC 5424
)
_ORIGIN = re.compile(rb"(?P<kernel>%s)|%s" % (_KERNEL, _PROGRAM))
_RECORD = re.compile(rb"\s*(\d{1,4}),\d+,\d+,[^;]*;")  # /dev/kmsg
_INJECTED = re.compile(rb"<(?:[89]|\d{2,3})>\[|(?:user|daemon) *:\w+ *: ")  # dmesg -r and -x show the facility
_JOURNAL_JSON = re.compile(rb'"_TRANSPORT" ?: ?"(?!kernel")')
# A crash report starts with the process's name and ends with a file's, and the program chooses both.
_CRASH_REPORT = re.compile(rb"(?:\\x..|.){0,15}\[\d+\]:? ")
_QUOTES_A_CLIENT = b"NVRM: API mismatch"
_FIRST_USER_PRIORITY = 8  # the kernel's facility is 0, which no program can write


class NotTheKernel(Exception):
    """A program wrote this line."""


def message_start(line: bytes, limit: int, *, accept_injected: bool) -> int | None:
    """Where the kernel's message starts, by `limit` at the latest. None if the line has no prefix that we know."""
    if record := _RECORD.match(line, 0, limit):
        if int(record[1]) >= _FIRST_USER_PRIORITY and not accept_injected:
            raise NotTheKernel
        return record.end()
    if (line.startswith(b"{") and _JOURNAL_JSON.search(line)) or (_INJECTED.match(line) and not accept_injected):
        raise NotTheKernel
    origin = _ORIGIN.search(line, 0, limit)
    if origin and not origin["kernel"]:
        raise NotTheKernel
    return origin.end() if origin else None


def is_programs_text(line: bytes, start: int, at: int) -> bool:
    """Whether the kernel's message from `start` may have, at `at`, words that a program chose."""
    return bool(_CRASH_REPORT.match(line, start)) or (at > start and line.startswith(_QUOTES_A_CLIENT, start))
