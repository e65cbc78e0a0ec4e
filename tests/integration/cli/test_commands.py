"""The commands as a person runs them, against one demo. Each test has nodes of its own."""

import csv
import io
import json
import re
import subprocess

import pytest

from tests.rigs.shell import NODEWARD, demo_shell
from tests.rigs.tools import need
from tests.rigs.waiting import eventually

CTRL_C = "\x03"
LONG_REASON = "the fan in the second bay rattles, and the vendor comes on Tuesday with a part " * 2 + "THE-END"


@pytest.fixture(scope="module")
def shell(tmp_path_factory):
    with demo_shell(tmp_path_factory.mktemp("home")) as shell:
        yield shell


def test_a_table_fits_a_terminal_in_colour_and_is_one_plain_line_a_row_in_a_pipe(shell):
    shell.run("cordon", "gpu01", "--reason", LONG_REASON)

    header, row = shell.export(COLUMNS="40").run("nodes", "gpu01").stdout.splitlines()
    assert header.split() == ["NODE", "POOL", "STATUS", "HEALTH", "HOLDS", "MESSAGE"]
    assert row.split()[:5] == ["gpu01", "h100", "cordoned", "ok", "manual"]
    assert "THE-END" in row

    for columns, no_color in ((80, ""), (44, "1")):
        with shell.export(NO_COLOR=no_color).terminal("nodes", "gpu01", columns=columns) as terminal:
            assert terminal.exit_code() == 0
            assert max(map(len, terminal.screen.splitlines())) <= columns
            assert terminal.screen.split() == [*header.split(), *row.split()]
            assert ("\x1b" not in terminal.raw) if no_color else ("\x1b[33mcordoned\x1b[0m" in terminal.raw)


def test_hostlists_go_in_and_come_out(shell):
    shell.run("cordon", "cpu[01-02]", "-", "--hold", "pipe", stdin="cpu04\r\ncpu[05-06]\n")
    held = shell.run("nodes", "--pool", "cpu", "--status", "cordoned", "--hostlist").stdout
    assert held == "cpu[01-02,04-06]\n"
    groups = [line.split()[:4] for line in shell.run("nodes", "--pool", "cpu", "--group").stdout.splitlines()[1:]]
    assert groups == [["cpu[01-02,04-06]", "5", "cpu", "cordoned"], ["cpu[03,07-08]", "3", "cpu", "running"]]

    # An empty pipe must not leave --pool to choose by itself.
    assert "names no node" in shell.run("cordon", "-", "--pool", "cpu", exits=2).stderr
    assert len(shell.json("uncordon", "cpu[01-02,04-06]", "--hold", "pipe")["nodes"]) == 5


def test_over_ten_nodes_take_a_yes_from_a_terminal_or_the_flag(shell):
    order = ("cordon", "--pool", "h100", "--hold", "many")

    def held():
        return [hold["node"] for hold in shell.json("holds")["items"] if hold["name"] == "many"]

    assert "add --yes" in shell.run(*order, stdin="y\n", exits=3).stderr
    assert len(shell.json(*order, "--dry-run")["nodes"]) == 16
    for keys in ("\n", CTRL_C):
        with shell.terminal(*order) as terminal:
            terminal.wait_for(r"Really cordon 16 nodes of demo \(gpu\[01-16\]\)\? \[y/N\]")
            terminal.type(keys)
            assert terminal.exit_code() == 3
    assert held() == []

    with shell.terminal(*order) as terminal:
        terminal.wait_for("Really")
        terminal.type("y\n")
        assert terminal.exit_code() == 0
    assert len(held()) == 16
    shell.run("uncordon", "gpu[01-16]", "--hold", "many", "--yes")


def test_a_watch_redraws_within_the_screen_and_appends_in_a_pipe(shell):
    with (
        shell.terminal("nodes", "--pool", "h100", "--watch", rows=12) as terminal,
        shell.background("nodes", "gpu02", "--watch") as piped,
    ):
        terminal.wait_for(r"gpu02 +h100 +running")
        eventually(lambda: "running" in piped.output())
        shell.run("cordon", "gpu02")
        screen = terminal.wait_for(r"gpu02 +h100 +cordoned(.|\n)*more lines\n")
        assert len(screen.splitlines()) < 12
        eventually(lambda: "cordoned" in piped.output())
        assert piped.output().count("running") == 1
        assert "\x1b" not in piped.output()
        terminal.type(CTRL_C)
        assert terminal.exit_code() == 0


def test_problems_groups_a_common_fault_and_explain_tells_one_nodes_story(shell):
    for node in ("gpu07", "gpu08"):
        shell.run("demo", "fault", node, "xid", "--port", shell.env["DEMO_PORT"])
    eventually(lambda: "is kept off" in (text := shell.run("problems").stdout) and "2 nodes: " in text, interval=0.5)
    assert re.search(
        r"2 nodes: .*Xid 79.*\n +nodes +gpu\[07-08\]\n +where +pool h100, all in rack", shell.run("problems").stdout
    )
    assert shell.run("problems", "--hostlist").stdout == "gpu[07-08]\n"
    assert "2 nodes not ready: nodeward problems" in shell.run("status").stdout

    story = shell.run("explain", "gpu07", "--cluster", "demo").stdout
    assert story.startswith("gpu07 is not_ready: ")
    assert re.search(r"not alone .*: gpu08\n", story)
    assert "placed the hold auto on gpu07" in story.partition("\nStory\n")[2]
    assert "nodeward evidence gpu07 --cluster demo\n" in story.partition("\nNext\n")[2]

    healthy = shell.run("explain", "gpu09").stdout
    assert re.search(r"evict +pod +demo/train-", healthy)
    assert healthy.endswith("Next\n  nothing to do\n")


def test_a_reason_stays_text_in_csv_tables_and_json(shell):
    reason = '=HYPERLINK("x"),\x1b[2J\x9b\nnext;@SUM(1)'
    shell.run("cordon", "gpu03", "--hold", "odd", "--reason", reason)

    rows = csv.DictReader(io.StringIO(shell.run("holds", "--csv").stdout))
    assert [row["reason"] for row in rows if row["name"] == "odd"] == [
        "'=HYPERLINK(\"x\"),\\x1b[2J\\x9b\\nnext;'@SUM(1)"
    ]
    exported = shell.run("events", "--csv", "--node", "gpu03", "--kind", "hold.placed", "--since", "1h").stdout
    assert "HYPERLINK" in list(csv.DictReader(io.StringIO(exported)))[-1]["message"]
    in_json = shell.run("holds", "--json").stdout
    assert reason in [hold["reason"] for hold in json.loads(in_json)["items"]]
    for text in (exported, in_json, shell.run("explain", "gpu03").stdout):
        assert text.replace("\n", "").isprintable()


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("stauts", "Did you mean 'status'?"),
        ("scale h100", "Did you mean 'pool scale'?"),
        ("explain gpu7", "did you mean gpu07?"),
        ("events --node gpu7", "did you mean gpu07?"),
        ("nodes --pool h10", "did you mean h100?"),
        ("op list --cluster dmeo", "did you mean demo?"),
        ("doctor --cluster dmeo", "did you mean demo?"),
        ("nodes gpu[3-1]", "runs backwards"),
        ("nodes --csv --json", "choose one"),
        ("cordon gpu04 --reason \udcff", "not UTF-8 text"),
        ("context set x --url http://lab.test --cluster a/b", "is not a name"),
        ("status --context=", "the name is empty"),
    ],
)
def test_a_mistake_is_named_and_exits_2(shell, arguments, complaint):
    done = shell.run(*arguments.split(), exits=2)
    assert complaint in done.stderr
    assert not done.stdout


def test_bash_completes_commands_and_the_names_of_nodes_pools_and_clusters(shell):
    def tab(*lines, shell=shell):
        script = 'source <(nodeward completion bash)\nfor line; do read -ra COMP_WORDS <<<"$line"\n'
        script += 'COMP_CWORD=$((${#COMP_WORDS[@]} - 1)); _nodeward_completion nodeward; echo "${COMPREPLY[*]}"; done'
        env = shell.env | {"PATH": f"{need('nodeward').rpartition('/')[0]}:{shell.env['PATH']}"}
        done = subprocess.run([need("bash"), "-c", script, "-", *lines], env=env, capture_output=True, text=True)
        assert not done.stderr
        return done.stdout.splitlines()

    offered = tab("nodeward unc", "nodeward drain cpu01,gpu1", "nodeward nodes --pool h", "nodeward holds --cluster d")
    assert offered == ["uncordon", " ".join(f"cpu01,gpu{number}" for number in range(10, 17)), "h100", "demo"]
    assert tab("nodeward drain gpu", shell=shell.export(NODEWARD_TOKEN="wrong")) == [""]


def test_a_command_imports_neither_rich_nor_the_other_commands(shell):
    env = shell.env | {"PYTHONVERBOSE": "1"}
    trace = subprocess.run([*NODEWARD, "status"], env=env, capture_output=True, text=True, check=True).stderr
    imported = set(re.findall(r"^import '([\w.]+)'", trace, re.MULTILINE))
    assert {name for name in imported if name.startswith("nodeward.commands.")} == {"nodeward.commands.status"}
    assert imported.isdisjoint({"rich", "asyncio", "yaml", "nodeward_controller", "nodeward_agent"})
