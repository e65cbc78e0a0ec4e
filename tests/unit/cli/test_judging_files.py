"""`nodeward test judge`, on saved files and with no controller."""

import json
import subprocess
import sys
from pathlib import PurePath

import pytest

from nodeward.terminal import test_results
from nodeward_common.active_tests import saved
from nodeward_common.active_tests.criteria import Criteria
from nodeward_common.active_tests.judge import judge
from tests.rigs.sweeps import blamed, fabric, names, sweep
from tests.rigs.tool_outputs import gpu_burn, iperf3, nccl, perftest


@pytest.fixture
def nodeward(tmp_path):
    def run(*arguments, stdin="", **files):
        for name, text in files.items():
            (tmp_path / f"{name}.log").write_text(text)
        command = [sys.executable, "-m", "nodeward", "test", "judge", *(f"{name}.log" for name in files), *arguments]
        return subprocess.run(command, cwd=tmp_path, input=stdin, capture_output=True, text=True, timeout=120)

    return run


def judged(**outputs):
    return judge(saved.measure((PurePath(path), text) for path, text in outputs.items()), Criteria())


def test_it_prints_the_contracts_json_and_exits_1_for_a_faulty_gpu(nodeward):
    done = nodeward("--json", n1=gpu_burn(9000), n2=gpu_burn(9000, verdicts=["FAULTY"]), n3="burn: not found")
    results = json.loads(done.stdout)
    assert (done.returncode, results["verdict"], results["paths"]) == (1, "fail", [])
    assert [(each["name"], each["status"], each["value"]) for each in results["nodes"]] == [
        ("n1", "ok", 9000),
        ("n2", "fail", None),
        ("n3", "unknown", None),
    ]
    assert results["nodes"][1]["message"] == "GPU 0 gave wrong results"


def test_it_exits_0_only_on_ok_and_obeys_its_options(nodeward):
    times = "\ufeffnode;value\r\nn1;1,0\r\nn2;1,0\r\nn3;1,1\r\n"
    assert nodeward("-", "--lower-is-better", "--tolerance", "20%", stdin=times).returncode == 0
    slow = nodeward("-", "--lower-is-better", "--format", "csv", stdin=times)
    assert (slow.returncode, slow.stdout.splitlines()[-1]) == (1, "fail: n3 is slow")
    assert "98 Gb/s is below the minimum of 180 Gb/s" in nodeward("--min", "180", n1=perftest(98)).stdout
    empty = nodeward(n1="")
    assert (empty.returncode, empty.stdout.splitlines()[-1]) == (1, "unknown: nothing was measured")


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["gone.log"], "cannot read gone.log: No such file"),
        (["/dev/zero"], "larger than 64 MiB"),
        (["-", "--tolerance", "5"], "must be a percentage"),
        (["-", "--min", "nan"], "--min must be a number"),
    ],
)
def test_bad_input_exits_2_and_names_the_cause(nodeward, arguments, complaint):
    done = nodeward(*arguments)
    assert (done.returncode, done.stdout) == (2, "")
    assert complaint in done.stderr


def test_nodes_are_the_hosts_that_a_file_names_or_else_the_file():
    results = judged(
        **{"run.log": nccl(hosts=["h1"]), "a/h2.txt": nccl(hosts=["localhost"]), "b/out": perftest(98), "c/out": ""}
    )
    assert [each.name for each in results.nodes] == ["b/out", "c/out", "h1", "h2"]


def test_iperf3_files_are_pairs_of_addresses_unless_all_share_one():
    star = {name: iperf3(5 if name == "n3" else 9, f"192.0.2.{name[1]}", "192.0.2.99") for name in names(4)}
    assert blamed(judged(**star)) == {"n3"}
    ring = {f"run{n}": iperf3(5 if n > 2 else 9, f"192.0.2.{n}", f"192.0.2.{(n + 1) % 5}") for n in range(5)}
    assert blamed(judged(**ring)) == {"192.0.2.4"}


def test_the_matrix_shows_a_path_as_a_block(capsys):
    test_results.show(sweep(names(4), fabric(apart={"n1", "n3"}, noise=0)).results, as_json=False)
    printed = [line.split() for line in capsys.readouterr().out.splitlines()]
    start = printed.index(["n1", "n3", "n2", "n4"])
    assert printed[start + 1 : start + 5] == [
        ["n1", ".", "100", "30.0*", "30.0*"],
        ["n3", "100", ".", "30.0*", "30.0*"],
        ["n2", "30.0*", "30.0*", ".", "100"],
        ["n4", "30.0*", "30.0*", "100", "."],
    ]
    assert " ".join(printed[-1]) == "fail: the path between n[1,3] and n[2,4] is bad"


def test_a_large_matrix_keeps_to_the_nodes_with_bad_pairs(capsys):
    test_results.show(sweep(names(200), fabric(slow={"n77"})).results, as_json=False)
    assert "only 5 nodes with a bad pair are shown" in capsys.readouterr().out


def test_a_name_from_a_file_cannot_act_on_the_terminal(capsys):
    hosts = ["a\x9b2J", "b", "c\x07"]
    test_results.show(judged(one=nccl(hosts=hosts[:2]), two=nccl(hosts=hosts[1:])), as_json=False)
    assert capsys.readouterr().out.replace("\n", "").isprintable()
