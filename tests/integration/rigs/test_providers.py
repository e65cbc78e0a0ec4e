"""The providers of the test rig, driven through the `exec` provider."""

import asyncio

import psutil
import pytest

from nodeward_common.protocol.messages import Report
from nodeward_controller.providers.base import ProviderError
from nodeward_controller.providers.command import ExecConfig, ExecProvider
from tests.rigs.agents import Listener
from tests.rigs.providers import AgentProvider, Provider, RealProvider
from tests.rigs.waiting import eventually


def client_of(rig):
    return ExecProvider(ExecConfig(kind="exec", command=rig.command))


def statuses(listener, rig, machine_id):
    boot_id = (rig.folder / machine_id / "boot_id").read_text()
    latest = [report for report in listener.of(Report) if report.boot_id == boot_id][-1:]
    return {check.name: check.status for report in latest for check in report.checks if check.status != "skipped"}


async def test_faults_strike_as_they_were_armed(tmp_path):
    with Provider(tmp_path) as rig:
        provider = client_of(rig)
        rig.fail("create", 1, node="a")
        rig.fail("create", node="b", after=True)
        rig.late("create", node="c")
        for node in "abc":
            with pytest.raises(ProviderError):
                await provider.create("train", "gpu", node, "h100")
        first = await provider.create("train", "gpu", "a", "h100")
        assert rig.nodes() == ["a", "b"]

        rig.hang("destroy", node="a")
        destroying = asyncio.create_task(provider.destroy("train", first))
        assert [call["id"] for call in await asyncio.to_thread(rig.wait_until_hung)] == [first]
        assert rig.nodes() == ["a", "b"]
        rig.release()
        await destroying
        rig.drop("b")
        rig.add_foreign("train", "x")
        assert [machine.node for machine in await provider.machines("train")] == ["c", "x"]
        assert [call["node"] for call in rig.calls("create")] == ["a", "b", "c", "a"]


async def test_a_machine_runs_an_agent_until_it_is_destroyed(tmp_path, broker):
    with Listener(broker) as listener, AgentProvider(tmp_path, broker) as rig:
        rig.sicken("a")
        machine_id = await client_of(rig).create("train", "gpu", "a", "h100")
        eventually(lambda: statuses(listener, rig, machine_id) == {"hardware": "fail"})
        rig.heal("a")
        eventually(lambda: statuses(listener, rig, machine_id) == {"hardware": "ok"})
        await client_of(rig).destroy("train", machine_id)
        assert not rig.daemon("agent", "a").running


@pytest.mark.slow
async def test_real_machines_join_both_schedulers_run_work_and_leave(tmp_path, broker, sandbox, kubernetes, slurm):
    nodes = ("train-gpu-1", "train-gpu-2")
    healthy = dict.fromkeys(("kubelet", "runtime", "slurmd", "hardware"), "ok")
    with Listener(broker) as listener, RealProvider(tmp_path, broker, sandbox, kubernetes, slurm) as rig:
        provider = client_of(rig)
        ids = await asyncio.gather(*(provider.create("train", "gpu", node, "h100") for node in nodes))
        for node, machine_id in zip(nodes, ids, strict=True):
            eventually(lambda node=node: kubernetes.conditions(node)["Ready"]["status"] == "True", 60)
            eventually(lambda node=node: slurm.state(node) == {"IDLE", "DYNAMIC_NORM"})
            eventually(lambda each=machine_id: statuses(listener, rig, each) == healthy, 60)
            slurm.sbatch(f"--nodelist={node}", script=f"hostname >{tmp_path}/{node}")
        eventually(lambda: not slurm.squeue())
        assert [(tmp_path / node).read_text().strip() for node in nodes] == list(nodes)
        kubernetes.run_pod("work", nodes[0])
        orphans = [each for each in psutil.process_iter(["ppid", "cmdline"]) if each.info["ppid"] == sandbox.init.pid]
        shims = [each for each in orphans if any(nodes[0] in word for word in each.info["cmdline"] or ())]
        containers = [container for shim in shims for container in shim.children()]
        assert containers

        await provider.destroy("train", ids[0])
        assert not psutil.wait_procs(containers, timeout=30)[1]
        assert not any(rig.daemon(name, nodes[0]).running for name in ("kubelet", "containerd", "slurmd", "agent"))
        assert rig.nodes() == [nodes[1]]
