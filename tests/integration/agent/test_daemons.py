"""The kubelet, runtime and slurmd checks against the real daemons."""

import asyncio
import contextlib

import pytest

from nodeward_agent.checks.daemons import Detection
from nodeward_agent.checks.slurmd import Slurmd, SlurmdConfig
from nodeward_agent.state import StateDir
from tests.rigs.agents import NODE, Listener, agent_command, write_config
from tests.rigs.results import assert_result

DAEMONS = {"kubelet": "kubelet", "runtime": "containerd", "slurmd": "slurmd"}


@pytest.fixture
def listener(cluster, broker, launch, tmp_path):
    with Listener(broker) as listener:
        launch("agent", agent_command("run", write_config(tmp_path, cluster.agent_checks(NODE), broker=broker)))
        for check in DAEMONS:
            listener.wait_for(check, "ok")
        yield listener


@pytest.fixture
async def ask_slurmd(slurm, tmp_path):
    async def ask(host=NODE, times=1, **settings):
        config = SlurmdConfig(**{"conf": slurm.conf} | settings)
        with contextlib.closing(Slurmd(config, Detection(StateDir(tmp_path)), host)) as check:
            results = [await check.measure() for _ in range(times)]
        await asyncio.sleep(0)
        (result,) = set(results)
        return result

    return ask


def test_frozen_daemons_fail_and_recover_when_thawed(cluster, listener):
    for daemon in DAEMONS.values():
        cluster.daemon(daemon, NODE).freeze()
    for check in DAEMONS:
        assert_result(listener.wait_for(check, "fail"), "fail: no_answer")
    for daemon in DAEMONS.values():
        cluster.daemon(daemon, NODE).thaw()
    for check in DAEMONS:
        listener.wait_for(check, "ok")


async def test_asking_slurmd_costs_no_call_to_slurmctld_and_no_log_line(slurm, ask_slurmd):
    def calls():
        # sdiag counts itself, and nodes register and are pinged whatever we do.
        return {name: n for name, n in slurm.calls().items() if "STATS" not in name and "REGISTRATION" not in name}

    slurmd = slurm.daemons[f"slurmd-{NODE}"]
    before = calls(), slurmd.output()
    assert before[0]
    assert_result(await ask_slurmd(times=50), "ok", "n1")
    assert (calls(), slurmd.output()) == before


async def test_slurmd_is_ok_with_slurmctld_dead_and_a_token_in_the_environment(slurm, ask_slurmd, monkeypatch):
    monkeypatch.setenv("SLURM_JWT", "someone's")
    slurm.daemons["slurmctld"].kill()
    assert_result(await ask_slurmd(), "ok", "n1")


async def test_a_mistake_on_our_side_is_unknown_and_only_a_dead_slurmd_fails(slurm, ask_slurmd, tmp_path):
    (tmp_path / "bad.conf").write_text("garbage\n")
    for settings, cause in (
        ({"node": "misspelt"}, "checks.slurmd.node"),
        ({"conf": tmp_path / "absent.conf"}, str(tmp_path / "absent.conf")),
        ({"conf": tmp_path / "bad.conf"}, "Unable to process configuration file"),
        ({"scontrol": "no-such-scontrol"}, "no-such-scontrol"),
    ):
        assert_result(await ask_slurmd(**settings), "unknown: unmeasurable", cause)
    slurm.daemons[f"slurmd-{NODE}"].kill()
    assert_result(await ask_slurmd(), "fail: not_running", "connection refused", "n1")


async def test_a_dynamic_node_is_found_though_slurm_conf_does_not_name_it(slurm, ask_slurmd):
    slurmd = slurm.add_dynamic_node("pod-0")
    assert_result(await ask_slurmd("pod-0"), "ok", "pod-0")
    assert_result(await ask_slurmd("host.example.com", node="pod-0"), "ok", "pod-0")
    slurmd.kill()
    assert_result(await ask_slurmd("pod-0"), "fail: not_running")


@pytest.mark.slow
async def test_slurmd_fails_without_munge_since_it_can_start_no_job(slurm, ask_slurmd):
    slurm.daemons["munged"].stop()
    result = await ask_slurmd()
    assert (result.status, result.code) in (("fail", "no_answer"), ("fail", "bad_reply"))
    assert "munge" in result.message.lower() or "authentication" in result.message
