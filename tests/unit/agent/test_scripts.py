import pytest

from nodeward_agent.checks.scripts import Script, ScriptConfig
from nodeward_common.runtime.processes import Slot


def script(source, protocol="nagios"):
    return Script(ScriptConfig(name="site", command=["sh", "-c", source], protocol=protocol), Slot())


async def outcome(check):
    result = await check.measure()
    return f"{result.status}: {result.message}"


@pytest.mark.parametrize(
    ("protocol", "statuses"),
    [("nagios", "ok warn fail unknown unknown"), ("npd", "ok fail unknown unknown unknown")],
)
async def test_exit_codes_mean_what_their_protocol_says(protocol, statuses):
    results = [await script(f"exit {code}", protocol).measure() for code in range(5)]
    assert [result.status for result in results] == statuses.split()
    assert {(result.name, result.code) for result in results} == {("site", None)}


@pytest.mark.parametrize(
    ("source", "protocol", "expected"),
    [
        (r"printf 'DISK CRITICAL | used=99\nmore\n'; exit 2", "nagios", "fail: DISK CRITICAL"),
        ("echo 'a | b'; exit 1", "npd", "fail: a | b"),
        (r"printf '\nlate\r\n'", "nagios", "ok: late"),
        ("echo only here >&2; exit 1", "nagios", "warn: only here"),
        ("echo no such tool >&2; exit 127", "nagios", "unknown: exit code 127: no such tool"),
        ("kill -KILL $$", "nagios", "unknown: killed by signal 9"),
        ("head -c 5M /dev/zero | tr '\\0' x; exit 2", "nagios", f"fail: {'x' * 497}..."),
    ],
    ids=range(7),
)
async def test_the_message_is_the_first_line_of_output(source, protocol, expected):
    assert await outcome(script(source, protocol)) == expected


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("echo 'https://svc:a|b@filer is away | ms=3'; exit 2", "fail: https://***@filer is away"),
        ("echo token=abc >&2; exit 9", "unknown: exit code 9: token=***"),
        (f"echo {'x' * 480} https://svc:hunter2hunter2@filer", f"ok: {'x' * 480} https://***@filer"),
        (f"echo token={'x' * 4070} https://svc:hunter2hunter2@filer", "ok: token=***"),
    ],
    ids=["at the bar", "on standard error", "at the end of the message", "at the end of what is read"],
)
async def test_no_cut_leaves_half_a_credential(source, expected):
    assert await outcome(script(source)) == expected


async def test_a_command_line_that_is_taken_for_a_program_is_masked():
    check = Script(ScriptConfig(name="site", command=["probe --password hunter2 -v"]), Slot())
    assert await outcome(check) == "unknown: cannot run probe --password *** -v: No such file or directory"


async def test_a_program_that_cannot_start_is_unknown(tmp_path):
    check = Script(ScriptConfig(name="site", command=[str(tmp_path)]), Slot())
    assert await outcome(check) == f"unknown: cannot run {tmp_path}: Permission denied"


async def test_a_passing_script_keeps_its_first_message_so_that_timings_cause_no_reports(tmp_path):
    check, seen = script(f". {tmp_path}/next"), []
    for step in ("echo 1 ms", "echo 2 ms", "echo 3 s; exit 2", "echo 4 s; exit 2", "echo 5 ms"):
        (tmp_path / "next").write_text(step)
        seen.append(await outcome(check))
    assert seen == ["ok: 1 ms", "ok: 1 ms", "fail: 3 s", "fail: 4 s", "ok: 5 ms"]


@pytest.fixture
def nhc(tmp_path):
    """It prints its arguments, and exits with the first."""
    (program := tmp_path / "nhc").write_text('#!/bin/sh\necho "$@"; exit "$1"\n')
    program.chmod(0o755)
    return lambda *words, before=(), **settings: Script(
        ScriptConfig(name="nhc", command=[*before, str(program), *words], **settings), Slot()
    )


async def test_nhc_fails_the_check_however_many_of_its_own_checks_fail(nhc):
    statuses = [(await nhc(str(code)).measure()).status for code in (0, 1, 2, 3, 142, 127)]
    assert statuses == ["ok", "fail", "fail", "fail", "fail", "unknown"]
    assert (await nhc("1", protocol="nagios").measure()).status == "warn"


async def test_nhc_drains_no_node_and_writes_no_log_unless_its_command_says_so(nhc):
    assert await outcome(nhc("1")) == "fail: 1 MARK_OFFLINE=0 LOGFILE=/dev/null"
    assert await outcome(nhc("1", "-l", "x", before=["env", "MARK_OFFLINE=1"])) == "fail: 1 -l x"
