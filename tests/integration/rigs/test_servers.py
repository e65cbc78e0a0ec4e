"""The rigs keep the promises that other tests rely on."""

import json
import os
import re
import socket
import sys
import urllib.request
from pathlib import Path

import psutil
import pytest

from tests.rigs import REPOSITORY
from tests.rigs.kubernetes import manifests
from tests.rigs.processes import Daemon, listening
from tests.rigs.waiting import eventually


def test_a_test_and_its_other_fixtures_are_on_a_network_with_only_loopback(broker, sandbox):
    assert [name for _, name in socket.if_nameindex()] == ["lo"]
    assert listening(broker.port)


def test_a_program_in_the_sandbox_finds_slurmd_under_the_pid_that_it_reports(sandbox, slurm):
    report = sandbox.run("scontrol", "show", "slurmd", env=slurm.env | {"SLURMD_NODENAME": "n2"}).stdout
    pid = re.search(r"PID += (\d+)", report)[1]
    assert sandbox.run("cat", f"/proc/{pid}/cmdline").stdout.endswith("slurmd\0-D\0-N\0n2\0")


def test_everything_ends_when_the_owner_of_a_sandbox_is_killed(sandbox, tmp_path):
    script = (
        "from tests.rigs.sandbox import Sandbox; box = Sandbox();"
        "print(box.folder, box.spawn(['sleep', '300']).pid, flush=True); box.init.wait()"
    )
    env = {"PYTHONPATH": str(REPOSITORY), "NODEWARD_KEEP_SANDBOX": ""}
    with Daemon([sys.executable, "-c", script], tmp_path / "owner.log", env) as owner:
        folder, pid = eventually(lambda: (said := owner.output()).endswith("\n") and said).split()
        sleeper = psutil.Process(int(pid))
    eventually(lambda: not Path(folder).exists())
    assert not sleeper.is_running()
    # Unlike a glob, a walk survives the cgroups that other tests remove meanwhile.
    assert not [parent for parent, children, _ in os.walk("/sys/fs/cgroup") if Path(folder).name in children]


def test_the_audit_log_tells_one_users_reads_from_its_writes(kubernetes):
    as_nodeward = f"--kubeconfig={kubernetes.nodeward_kubeconfig}"
    kubernetes.kubectl(as_nodeward, "get", "--raw=/api/v1/nodes", check=False)
    assert [(call.verb, call.resource, call.code) for call in kubernetes.audit.reads()] == [("list", "nodes", 403)]

    kubernetes.grant("cluster-admin")
    eventually(lambda: kubernetes.may("patch", "nodes"))
    mark = kubernetes.audit.mark()
    kubernetes.kubectl(as_nodeward, "cordon", "n1")
    kubernetes.kubectl("cordon", "n2")
    (write,) = kubernetes.audit.writes(since=mark)
    assert (write.verb, write.name, write.body) == ("patch", "n1", {"spec": {"unschedulable": True}})


def test_a_reset_of_slurm_undoes_what_a_test_did(sandbox, slurm):
    slurm.run_job("n1")
    slurm.drain("n2", 'bad "DIMM"')
    slurm.add_dynamic_node("pod-0")
    assert (slurm.state("n2"), slurm.reason("n2")) == ({"IDLE", "DRAIN"}, 'bad "DIMM"')
    assert slurm.calls()["REQUEST_UPDATE_NODE"] == 1
    slurm.daemons["slurmd-n3"].freeze()
    slurm.daemons["munged"].kill()

    slurm.reset()
    assert slurm.run("sinfo", "--noheader", "--format=%N %T") == "n[1-3] idle\n"
    assert slurm.squeue() == ""
    assert "sleep\x003600" not in sandbox.run("sh", "-c", "cat /proc/[0-9]*/cmdline", check=False).stdout
    slurm.run_job("n[1-3]")


@pytest.mark.slow
def test_a_reset_of_kubernetes_undoes_what_a_test_did(cluster):
    kubernetes = cluster.kubernetes
    kubernetes.run_deployment("web", 6, "n1")
    kubernetes.run_pod("loose", "n2")
    assert kubernetes.add_pdb("web")["status"]["disruptionsAllowed"] == 0
    kubernetes.create(manifests.daemon_set("everywhere"))
    kubernetes.wait_for_pods("everywhere", 3)
    kubernetes.create(manifests.job("train", "n3"))
    kubernetes.wait_for_pods("train")
    (kubernetes.workers["n3"].manifests / "static.json").write_text(json.dumps(manifests.pod("static")))
    kubernetes.wait_for_pods("static")
    kubernetes.kubectl("create", "namespace", "team")
    kubernetes.kubectl("create", "serviceaccount", "robot")
    kubernetes.create({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "extra"}})
    marks = {"metadata": {"annotations": {"nodeward/holds": "{}"}, "labels": {"pool": "a"}}}
    kubernetes.patch_node("n1", marks | {"spec": {"unschedulable": True}})
    condition = {"status": {"conditions": [{"type": "NodewardHealthy", "status": "False"}]}}
    kubernetes.kubectl("patch", "node", "n1", "--subresource=status", "--patch", json.dumps(condition))
    kubernetes.kubectl("taint", "node", "n3", "nodeward/held:NoSchedule")
    cluster.daemon("containerd", "n1").freeze()
    cluster.daemon("kubelet", "n2").kill()
    eventually(lambda: kubernetes.conditions("n2")["Ready"]["status"] == "Unknown", timeout=60)
    cluster.daemon("apiserver").kill()

    kubernetes.reset()
    assert kubernetes.kubectl("get", "deployments,pdb,pods,jobs", "--all-namespaces") == ""
    assert kubernetes.kubectl("get", "nodes", "--output=name").split() == ["node/n1", "node/n2", "node/n3"]
    assert kubernetes.kubectl("get", "serviceaccounts", "--output=name") == "serviceaccount/default\n"
    for name in cluster.nodes:
        assert kubernetes.node(name)["spec"] == {}
        assert "nodeward" not in json.dumps([kubernetes.annotations(name), kubernetes.conditions(name)]).lower()
        assert urllib.request.urlopen(kubernetes.workers[name].healthz_url).read() == b"ok"
        kubernetes.run_deployment(f"on-{name}", node=name)
