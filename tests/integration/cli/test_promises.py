"""Dry runs, their digests, the flags of planned work, and mutes. Each test has nodes of its own."""

import json
import pickle
import re

import pytest

from nodeward import Invalid, Refused
from tests.rigs.busy_demo import busy_demo
from tests.rigs.waiting import eventually

EVERY_FLAG = ("--force", "--delete-emptydir-data", "--evict-jobs", "--requeue")
UPGRADE = ("--action", "site-upgrade", "--expect", "gpu.driver=580.65", "--max-unavailable", "100%")


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    with busy_demo(tmp_path_factory.mktemp("home")) as demo:
        yield demo


@pytest.fixture
def shell(demo):
    """No cordon outlasts its test, as a pool with one cannot be deleted."""
    yield demo.shell
    for hold in demo.alice.holds():
        if hold.actor == "bob":
            demo.bob.wait(demo.bob.uncordon(hold.node, hold=hold.name))


def test_a_mute_has_a_scope_spares_fatal_findings_and_never_passes_for_health(demo, shell):
    demo.fault("gpu07", "xid")
    scope = ("kernel", "gpu07", "--pool", "h100", "--code", "79")
    assert "spares fatal findings" in shell.run("check", "mute", *scope, "--for", "2h").stderr
    eventually(lambda: demo.alice.node("gpu07").health == "fail")

    assert shell.run("check", "mute", *scope, "--fatal", "--for", "2h", "--reason", "known\nbug").stderr == ""
    eventually(lambda: demo.alice.node("gpu07").status == "running")
    mute = r"kernel with code 79 on gpu07 in pool h100 \(fatal findings too\), by alice, \w+ left: known\\nbug\n"
    assert re.search(mute, shell.run("status").stdout)
    assert re.search(mute, shell.run("automation", "status").stdout)
    assert re.search(f"{mute}apart from what is muted, no node has a problem", shell.run("problems").stderr)
    assert re.search(r"running +muted +- +muted, but fail: kernel", shell.run("nodes", "gpu07").stdout)
    demo.bob.wait(demo.bob.cordon("gpu07"))
    assert re.search(r"health +muted\n(.|\n)*see who muted kernel", shell.run("explain", "gpu07").stdout)

    demo.alice.mute_check("kernel", "1h", pool="cpu")
    assert "no mute has just that scope" in shell.run("check", "unmute", "kernel", "gpu07", exits=2).stderr
    assert [each["pool"] for each in shell.json("check", "unmute", *scope)["mutes"]] == ["cpu"]
    assert demo.alice.unmute_check("kernel").mutes == []


def test_a_mute_on_no_nodes_is_not_one_on_all(demo, shell):
    with pytest.raises(Invalid, match="empty"):
        demo.alice.mute_check("kernel", "1h", nodes=[])
    assert "names no node" in shell.run("check", "mute", "kernel", "-", "--for", "1h", exits=2).stderr


def test_the_budgets_of_fatal_faults_show_beside_the_others(shell):
    shown = shell.run("automation", "status").stdout
    assert re.search(r"new fatal holds +0 of 8 in 10m\n(.|\n)*LIMIT +FATAL-LIMIT\ncpu +observe +0 +2 +2\n", shown)


def test_a_script_orders_just_what_its_dry_run_showed(demo, shell):
    order = ("cordon", "gpu[01-12]", "--hold", "script")
    shown = shell.run(*order, "--dry-run").stdout
    digest = re.fullmatch(r"gpu\[01-12\]: would place the hold script by alice\ndigest: (\w+)\n", shown)[1]
    demo.bob.wait(demo.bob.cordon("gpu02", hold="bobs", reason="mine"))
    for stale in (digest, ""):
        assert "nothing was done" in shell.run(*order, "--if-digest", stale, exits=3).stderr
    assert (demo.holds("gpu01"), demo.holds("gpu02")) == ([], [("bobs", "bob", "mine")])

    shell.run(*order, "--if-digest", shell.json(*order, "--dry-run")["digest"])
    assert demo.holds("gpu01") == [("script", "alice", "")]
    shell.run("uncordon", "gpu[01-12]", "--hold", "script", "--yes")
    demo.bob.wait(demo.bob.uncordon("gpu02", hold="bobs"))


@pytest.mark.parametrize(
    ("method", "arguments"),
    [
        *((method, ["gpu11"]) for method in ("cordon", "uncordon", "drain", "clear", "repair", "replace")),
        ("scale_pool", ["cpu", 9]),
        ("delete_pool", ["cpu"]),
        (
            "apply",
            [{"name": "new", "provider": "simulated", "pools": [{"name": "a", "instance_type": "x", "count": 0}]}],
        ),
    ],
)
def test_the_client_sends_a_digest_and_its_refusal_has_a_code(demo, method, arguments):
    with pytest.raises(Refused) as refusal:
        getattr(demo.alice, method)(*arguments, if_digest="of another dry run")
    assert pickle.loads(pickle.dumps(refusal.value)).cause.code == "do_something_else"


def test_a_question_shows_every_workload_and_comes_again_if_the_dry_run_has_changed(demo, shell):
    with shell.terminal("drain", "--pool", "h100", "--hold", "asked", "--json", columns=200) as terminal:
        first = terminal.wait_for(
            r"Really drain 16 nodes .*, with 52 pods to evict, 4 jobs to wait for, 8 pods blocked"
        )
        assert len(re.findall(r"pod +\S+ +on gpu\d\d", first)) == 60
        demo.bob.wait(demo.bob.cordon("gpu03", hold="vendor", reason="RMA 4711"))
        terminal.type("y\n")
        terminal.wait_for(r"nothing was done(.|\n)*gpu03: .*hold vendor by bob \(RMA 4711\)(.|\n)*Really")
        terminal.type("n\n")
        assert terminal.exit_code() == 3
    assert [hold.node for hold in demo.alice.holds() if hold.name in ("asked", "vendor")] == ["gpu03"]


def test_a_question_comes_again_even_if_it_would_not_have_been_asked_now(demo, shell):
    demo.alice.wait(demo.alice.add_pool("spare", instance_type="cpu", count=11))
    with shell.terminal("pool", "scale", "spare", "--to", "0", columns=200) as terminal:
        terminal.wait_for("Really scale pool spare from 11 to 0, destroying 11 machines")
        demo.bob.wait(demo.bob.scale_pool("spare", 10))
        terminal.type("y\n")
        terminal.wait_for("Really scale pool spare from 10 to 0, destroying 10 machines")
        terminal.type("y\n")
        assert terminal.exit_code() == 0
    assert demo.pool("spare") == []


def test_apply_drops_a_pool_only_on_a_yes_or_its_digest(demo, shell, tmp_path):
    pools = [{"name": name, "instance_type": "cpu", "count": 0} for name in "ab"]
    demo.alice.wait(demo.alice.apply({"name": "lab", "provider": "simulated", "pools": pools}))
    (file := tmp_path / "lab.json").write_text(json.dumps({"name": "lab", "provider": "simulated", "pools": pools[:1]}))
    assert "to delete pool b, add --yes" in shell.run("apply", "-f", file, exits=3).stderr
    shell.run("apply", "-f", file, "--if-digest", shell.json("apply", "-f", file, "--dry-run")["digest"])
    assert [pool.name for pool in demo.alice.for_cluster("lab").pools()] == ["a"]
    shell.run("cluster", "delete", "lab", "--if-digest", "of another dry run", exits=3)
    shell.run("cluster", "delete", "lab", "--if-digest", demo.alice.dry_run.delete_cluster("lab").digest)


@pytest.mark.parametrize(
    "order",
    [
        "repair gpu16",
        "replace gpu16",
        "roll gpu16 --action site-upgrade",
        "pool scale h100 --to 8",
        "pool delete h100",
        "apply -f -",
    ],
)
def test_planned_work_spares_jobs_and_data_unless_a_flag_says_otherwise(demo, shell, order):
    sizes = {pool.name: pool.node_count for pool in demo.alice.pools() if pool.instance_type == "cpu"}
    pools = [{"name": name, "instance_type": "cpu", "count": count} for name, count in sizes.items()]
    without_h100 = json.dumps({"name": "demo", "provider": "simulated", "pools": pools})

    def fates(*flags):
        shown = shell.run(*order.split(), *flags, "--dry-run", stdin=without_h100).stdout
        names = ("ml/notebook-gpu16", "ml/cache-gpu16", "ml/epoch-gpu16", "4716")
        return [re.search(rf"(\w+) +(pod|job) +{name} ", shown)[1] for name in names]

    assert fates() == ["blocked", "blocked", "wait", "wait"]
    assert fates(*EVERY_FLAG) == ["evict"] * 4


def test_a_repair_that_waits_goes_on_when_it_is_ordered_again_with_flags(demo, shell):
    shell.run("repair", "gpu13", "--force", "--delete-emptydir-data", "--no-wait")

    def left():
        return {each.name for each in demo.alice.workloads("gpu13")}

    eventually(lambda: left() == {"ml/epoch-gpu13", "4713"}, 60)
    shell.run("repair", "gpu13", "--requeue", "--no-wait")
    eventually(lambda: left() == {"ml/epoch-gpu13"}, 60)
    shell.run("repair", "gpu13", "--evict-jobs", "--no-wait")
    eventually(lambda: left() == set(), 60)


def test_a_release_after_a_gpu_swap_validates_unless_told_not_to(demo, shell):
    demo.bob.wait(demo.bob.cordon("gpu06", hold="rma"))
    demo.swap_gpus("gpu06")
    advice = re.search("`nodeward (.*)`", shell.run("uncordon", "gpu06", "--hold", "rma", exits=1).stderr)[1]
    assert advice == "uncordon gpu06 --hold rma --no-validate"
    assert shell.run(*advice.split()).stdout == "gpu06 is schedulable\n"


def test_a_roll_can_skip_validation_and_met_nodes_and_fails_if_it_skips_another(demo, shell):
    assert "would be validated" in shell.run("roll", "gpu04", *UPGRADE, "--dry-run").stdout
    assert "would be validated" not in shell.run("roll", "gpu04", *UPGRADE, "--no-validate", "--dry-run").stdout
    shell.run("roll", "gpu04", *UPGRADE, "--no-validate")

    demo.fault("gpu05", "cable")
    eventually(lambda: demo.alice.node("gpu05").status == "not_ready")
    ended = shell.run("roll", "gpu[04-05]", *UPGRADE, "--skip-if-met", exits=1).stderr
    assert "roll failed: 1 of 2 nodes done; 1 skipped (gpu05: it is not_ready)" in ended
    assert len(list(demo.alice.events(node="gpu04", kind="write.evicted"))) == 3


def test_an_expiry_that_waits_says_why(demo, shell):
    demo.fault("gpu10", "cable")
    eventually(lambda: demo.alice.node("gpu10").health == "fail")
    demo.bob.cordon("gpu10", reason="flash", expires_in=1)
    why = eventually(lambda: demo.alice.node("gpu10").holds[0].overdue)
    assert re.search(rf"gpu10 .* overdue .* flash \(it stays as {why}\)\n", shell.run("holds").stdout)
    assert f",flash,{why}\n" in shell.run("holds", "--csv").stdout
    assert f"it is past its expiry, and stays as {why}\n" in shell.run("explain", "gpu10").stdout
