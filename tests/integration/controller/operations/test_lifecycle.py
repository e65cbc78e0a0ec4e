"""Clusters and pools from birth to deletion, through the CLI and the API."""

import json
import shutil

from tests.rigs import REPOSITORY
from tests.rigs.provider_controller import Lab
from tests.rigs.providers import AgentProvider, RealProvider
from tests.rigs.site import Agent, Site, apply_rbac
from tests.rigs.virtual.controller import document, gpu

POOL = "clusters/train/pools/gpu"


def test_real_machines_are_built_scaled_and_deleted(tmp_path, broker, sandbox, kubernetes, slurm):
    apply_rbac(kubernetes)
    kubernetes.kubectl("create", "-f", REPOSITORY / "deploy/rbac-provider.yaml")
    shutil.copy(kubernetes.nodeward_kubeconfig, tmp_path / "train.kubeconfig")
    settings = f"""blocked_drain_deadline = "2s"
        kubernetes = {{kubeconfig = "{{cluster}}.kubeconfig"}}
        slurm = {{conf = "{slurm.conf}", poll_interval = "300ms"}}
    """

    def listed():
        in_kubernetes = {node["metadata"]["name"] for node in kubernetes.api("GET", "/api/v1/nodes")["items"]}
        in_slurm = set(slurm.run("sinfo", "--all", "--noheader", "--Node", "--format=%N").split())
        return [sorted(name for name in names if name.startswith("train")) for names in (in_kubernetes, in_slurm)]

    with (
        RealProvider(tmp_path, broker, sandbox, kubernetes, slurm) as provider,
        Lab(tmp_path, broker, provider, settings) as lab,
    ):
        created = lab.apply(document(gpu=2))
        assert (created.returncode, created.stdout) == (0, "cluster train has 2 nodes\n"), created.stderr
        lab.wait_until_ready("train")
        assert listed() == [gpu(1, 2), gpu(1, 2)]

        stale = lab.post(f"{POOL}/scale", count=1, dry_run=True)["digest"]
        kubernetes.run_deployment("guarded", node="train-gpu-2")
        kubernetes.add_pdb("guarded")
        job = slurm.run_job("train-gpu-1")
        assert lab.request("POST", f"{POOL}/scale", {"count": 1, "if_digest": stale})[0] == 409
        (victim,) = lab.post(f"{POOL}/scale", count=1, dry_run=True)["nodes"]
        assert (victim["node"], [each["action"] for each in victim["workloads"]]) == ("train-gpu-2", ["blocked"])
        blocked = lab.cli("pool", "scale", "gpu", "--to", "1")
        assert blocked.returncode == 1, blocked.stderr
        pool = lab.shows(POOL, quoting="pod default/guarded-", status="running", node_count=2, actual_node_count=2)
        assert "PodDisruptionBudget default/guarded" in pool["status_message"]
        assert not kubernetes.cordoned("train-gpu-2")
        assert "DRAIN" not in slurm.state("train-gpu-2")

        kubernetes.kubectl("delete", "pdb", "guarded")
        assert lab.cli("pool", "scale", "gpu", "--to", "1").returncode == 0
        assert [provider.nodes(), *listed()] == [gpu(1)] * 3

        refused = lab.cli("cluster", "delete", "train", "--yes", user="root")
        assert (refused.returncode, f"job {job}" in refused.stderr) == (1, True), refused.stderr
        lab.shows("clusters/train", quoting="--destroy-workloads", status="delete_failed")
        assert (slurm.job_state(job), kubernetes.cordoned("train-gpu-1")) == ("RUNNING", False)

        slurm.run("scancel", str(job))
        assert lab.cli("cluster", "delete", "train", "--yes", "--destroy-workloads", user="root").returncode == 0
        assert provider.machines() == []
        assert lab.request("GET", "clusters/train")[0] == 404
        assert len(lab.events("machine.gone", "train")) == 2
        assert {call.name for call in kubernetes.audit.writes() if call.verb == "delete"} == set(gpu(1, 2))


def test_requests_are_guarded_confirmed_and_idempotent(tmp_path, broker):
    with AgentProvider(tmp_path, broker) as provider, Lab(tmp_path, broker, provider, "[clusters.prod]") as lab:
        assert lab.request("POST", "apply", {"document": document(gpu=1)}, user="alice")[0] == 403
        unknown = lab.apply(document(gpu=1) | {"provider": "aws"})
        assert (unknown.returncode, "the controller has lab" in unknown.stderr) == (2, True)
        assert "add pool gpu: 1 of h100" in lab.apply(document(gpu=1), "--dry-run").stdout
        assert (lab.request("GET", "clusters/train")[0], provider.calls("create")) == (404, [])
        assert lab.apply(document(gpu=1, old=0)).returncode == 0

        provider.hang("create")
        key = {"Idempotency-Key": "monday"}
        status, first = lab.request("POST", f"{POOL}/scale", {"count": 2}, headers=key)
        assert (status, lab.cluster("train")["ready"]) == (202, False)
        assert lab.request("POST", f"{POOL}/scale", {"count": 2}, headers=key)[1]["id"] == first["id"]
        for headers in (key, None):
            status, problem = lab.request("POST", f"{POOL}/scale", {"count": 3}, headers=headers)
            assert (status, first["id"] in problem["detail"]) == (409, True)
        scale = ("pool", "scale", "gpu", "--to", "2", "--cluster", "train", "--idempotency-key", "monday")
        assert json.loads(lab.cli(*scale, "--no-wait", "--json", user="root").stdout)["id"] == first["id"]
        provider.release()
        lab.wait_for(first)

        unconfirmed = lab.apply(document(gpu=2))
        assert (unconfirmed.returncode, "delete pool old" in unconfirmed.stderr) == (3, True)
        assert lab.apply(document(gpu=2), "--yes").returncode == 0
        assert [pool["name"] for pool in lab.get("clusters/train/pools")["items"]] == ["gpu"]

        adding = ("pool", "add", "x", "--instance-type", "h100", "--count", "1", "--cluster", "prod")
        for command in (adding, ("cluster", "delete", "prod", "--yes")):
            refused = lab.cli(*command, user="root")
            assert (refused.returncode, "has no provider" in refused.stderr) == (3, True)


def test_an_adopted_cluster_takes_spares_from_an_inventory_and_gives_them_back(tmp_path, broker, launch):
    tables = f"""
        [clusters.prod]
        provider = "racks"
        [providers.racks]
        kind = "inventory"
        join = ["touch", "{tmp_path}/{{node}}.joined"]
        leave = ["rm", "-f", "{tmp_path}/{{node}}.joined"]
        spares = {{h100 = "host[1-2]"}}
    """
    with Site(tmp_path, broker.url, tables) as site:
        adding = site.post("clusters/prod/pools", name="gpu", instance_type="h100", count=1)
        site.node_shows("host1", "agent_not_reporting", status="provisioning")
        Agent("host1", tmp_path, broker.url, launch)
        site.wait_for(adding)
        assert [file.name for file in tmp_path.glob("*.joined")] == ["host1.joined"]

        site.kill()
        site.start()
        assert site.cli("pool", "delete", "gpu", "--yes", user="root").returncode == 0
        assert (list(tmp_path.glob("*.joined")), site.cluster()["billable"]) == ([], 0)
