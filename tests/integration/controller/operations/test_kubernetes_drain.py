"""Drains on real Kubernetes, judged by its audit log."""

import json
import threading

import pytest

from tests.rigs.kubernetes import manifests
from tests.rigs.site import evictions, pod_names
from tests.rigs.waiting import eventually

PODS = "/api/v1/namespaces/default/pods"
BUDGETS = "/apis/policy/v1/namespaces/default/poddisruptionbudgets"
SCRATCH = [{"name": "scratch", "emptyDir": {}}]


def foreseen(controller, *arguments):
    """What a dry run would do about each pod, by the first word of its name."""
    done = controller.cli("drain", *arguments, "--dry-run", "--json")
    assert done.returncode == 0, done.stderr
    workloads = [workload for node in json.loads(done.stdout)["nodes"] for workload in node["workloads"]]
    return sorted((workload["name"].split("/")[1].split("-")[0], workload["action"]) for workload in workloads)


def wait_for_phase(kubernetes, app, phase):
    eventually(lambda: [pod["status"]["phase"] for pod in kubernetes.pods(app=app)] == [phase], timeout=60)


def test_a_drain_follows_kubectls_rules_and_a_dry_run_foresees_them(kubernetes, start_controller):
    (kubernetes.workers["n1"].manifests / "static.json").write_text(json.dumps(manifests.pod("static")))
    kubernetes.create(manifests.daemon_set("daemon", volumes=SCRATCH))
    kubernetes.create(manifests.pod("bare", "n1"))
    kubernetes.create(manifests.pod("done", "n1", command=["true"], restartPolicy="Never", volumes=SCRATCH))
    kubernetes.create(manifests.pod("crashed", "n1", command=["false"], restartPolicy="Never"))
    kubernetes.create(manifests.deployment("cache", 1, "n1", volumes=SCRATCH))
    controller = start_controller()
    kubernetes.run_deployment("web", 1, "n1")
    for app, count in {"static": 1, "daemon": 3, "bare": 1, "cache": 1}.items():
        kubernetes.wait_for_pods(app, count)
    wait_for_phase(kubernetes, "done", "Succeeded")
    wait_for_phase(kubernetes, "crashed", "Failed")
    kubernetes.add_pdb("done")  # it has no say over a pod that has finished

    assert dict(foreseen(controller, "n1")) == {
        **dict.fromkeys(("static", "daemon"), "stay"),
        **dict.fromkeys(("bare", "cache"), "blocked"),
        **dict.fromkeys(("done", "crashed", "web"), "evict"),
    }
    assert kubernetes.audit.writes() == []

    refused = controller.cli("drain", "n1")
    assert refused.returncode == 1
    assert "pod default/bare: nothing would recreate it, so it needs --force" in refused.stderr
    assert "needs --delete-emptydir-data" in refused.stderr
    half = controller.wait_for(controller.order("drain", "n1", force=True), "failed")
    assert "default/cache" in half["message"]
    assert "default/bare" not in half["message"]
    assert kubernetes.cordoned("n1")
    assert evictions(kubernetes) == []

    assert controller.cli("drain", "n1", "--force", "--delete-emptydir-data").returncode == 0
    assert {name.split("-")[0] for name in pod_names(kubernetes, "n1")} == {"static", "daemon"}
    assert {call.name.split("-")[0] for call in evictions(kubernetes)} == {"bare", "cache", "crashed", "done", "web"}


def test_a_blocked_drain_names_pod_and_budget_and_goes_on_when_the_budget_frees(kubernetes, start_controller):
    kubernetes.create(manifests.pod("torn", "n1"))
    controller = start_controller()
    kubernetes.run_deployment("web", 2, "n1")
    kubernetes.wait_for_pods("torn")
    kubernetes.add_pdb("web", minAvailable=1)
    kubernetes.add_pdb("one", "torn", minAvailable=0)
    kubernetes.add_pdb("two", "torn", minAvailable=0)
    assert foreseen(controller, "n1", "--force") == [("torn", "blocked"), ("web", "blocked"), ("web", "evict")]

    kubernetes.api("PATCH", f"{BUDGETS}/web", {"spec": {"minAvailable": 2}})
    eventually(lambda: kubernetes.api("GET", f"{BUDGETS}/web")["status"]["disruptionsAllowed"] == 0)
    drain = controller.order("drain", "n1", force=True)
    eventually(lambda: [each["action"] for each in controller.operation(drain)["waiting_for"]] == ["blocked"] * 3)
    budgets = {each["name"]: each["disruption_budgets"] for each in controller.operation(drain)["waiting_for"]}
    assert budgets == {
        "default/torn": ["default/one", "default/two"],
        **{f"default/{pod['metadata']['name']}": ["default/web"] for pod in kubernetes.pods(app="web")},
    }
    assert {call.code for call in evictions(kubernetes, "torn")} == {500}
    waited = controller.cli("op", "wait", drain["id"], "--timeout", "1s")
    assert waited.returncode == 4
    for words in (
        *budgets,
        "PodDisruptionBudget default/web needs 2 healthy pods",
        "more than one PodDisruptionBudget",
    ):
        assert words in waited.stderr

    kubernetes.api("DELETE", f"{BUDGETS}/two")
    kubernetes.api("PATCH", f"{BUDGETS}/web", {"spec": {"minAvailable": 1}})
    assert controller.wait_for(drain)["progress"] == {"done": 3, "total": 3}
    assert kubernetes.pods("n1") == []
    assert {call.code for call in evictions(kubernetes, "web")} == {429, 201}


def test_options_choose_the_pods_their_grace_and_a_deadline(kubernetes, start_controller):
    deaf = ["sleep", "3600"]  # as PID 1 it ignores SIGTERM
    kubernetes.create(manifests.pod("deaf", "n1", command=deaf, terminationGracePeriodSeconds=3600))
    kubernetes.create(manifests.job("train", "n1"))
    controller = start_controller()
    kubernetes.run_deployment("web", 1, "n1")
    kubernetes.wait_for_pods("deaf")
    kubernetes.wait_for_pods("train")

    chosen = controller.cli("drain", "n1", "--force", "--pod-selector", "app=deaf", "--grace-period", "1s")
    assert chosen.returncode == 0, chosen.stderr
    (eviction,) = evictions(kubernetes)
    assert (eviction.name, eviction.body["deleteOptions"]["gracePeriodSeconds"]) == ("deaf", 1)

    late = controller.cli("drain", "n1", "--wait-for-jobs", "--deadline", "2s")
    assert late.returncode == 1
    assert "not done within 2s" in late.stderr
    assert kubernetes.cordoned("n1")

    drain = controller.order("drain", "n1", wait_for_jobs=True)
    controller.operation_shows(drain, "waiting_for", quoting="1 pod (default/train-", state="running")
    assert evictions(kubernetes, "train") == []
    kubernetes.api("DELETE", "/apis/batch/v1/namespaces/default/jobs/train", {"propagationPolicy": "Background"})
    controller.wait_for(drain)
    assert kubernetes.pods("n1") == []
    assert {call.verb for call in kubernetes.audit.writes()} == {"patch", "create"}


def test_pods_that_go_or_are_replaced_just_before_their_eviction_are_followed_by_uid(
    kubernetes, proxy, start_controller
):
    kubernetes.create(manifests.pod("gone", "n1"))
    controller = start_controller()
    kubernetes.run_pod("reborn", "n1")
    both_sent = threading.Barrier(2, timeout=30)  # so they are sent concurrently

    def get_there_first(request):
        if request.path.endswith("/eviction"):
            both_sent.wait()
            kubernetes.api("DELETE", request.path.removesuffix("/eviction"), {"gracePeriodSeconds": 0})
            if "/reborn/" in request.path:
                kubernetes.create(manifests.pod("reborn", "n2"))

    proxy.rule = get_there_first
    controller.do("drain", "n1", force=True)
    eventually(lambda: {call.name: call.code for call in evictions(kubernetes)} == {"gone": 404, "reborn": 409})
    assert kubernetes.wait_for_pods("reborn")[0]["spec"]["nodeName"] == "n2"
    assert controller.events("operation.blocked") == []


@pytest.mark.slow
def test_a_freed_budget_is_used_at_once_and_not_at_the_next_retry(kubernetes, proxy, start_controller):
    controller = start_controller()
    kubernetes.run_deployment("web", 1, "n1")
    kubernetes.add_pdb("web", minAvailable=1)
    drain = controller.order("drain", "n1")
    # Just after a retry, the next is as far off as it can be.
    eventually(lambda: len(evictions(kubernetes)) == 2)
    kubernetes.api("PATCH", f"{BUDGETS}/web", {"spec": {"minAvailable": 0}})
    controller.wait_for(drain)
    first, retry, prompted = (request.time for request in proxy.seen("POST", "/eviction"))
    assert prompted - retry < (retry - first) * 0.8


@pytest.mark.slow
def test_an_unprocessed_budget_and_a_terminating_namespace_are_waited_out(kubernetes, proxy, start_controller):
    kubernetes.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "doomed"}})
    eventually(lambda: kubernetes.api("GET", "/api/v1/namespaces/doomed/serviceaccounts/default"))
    doomed = manifests.pod("doomed", "n1")
    doomed["metadata"]["namespace"] = "doomed"
    kubernetes.create(doomed)
    controller = start_controller()
    kubernetes.run_pod("fresh", "n1")
    kubernetes.wait_for_pods("doomed")
    kubernetes.daemons["controller-manager"].freeze()
    kubernetes.create(manifests.pdb("fresh", minAvailable=0))
    kubernetes.api("DELETE", "/api/v1/namespaces/doomed")

    drain = controller.order("drain", "n1", force=True)
    blocked = controller.operation_shows(
        drain, "disruption_budget", quoting="default/fresh is still being processed", state="blocked"
    )
    assert "doomed" not in blocked["message"]
    eventually(lambda: [call.code for call in evictions(kubernetes, "doomed")][:1] == [403])
    kubernetes.daemons["controller-manager"].thaw()
    controller.wait_for(drain)
    refused, accepted = proxy.seen("POST", "/fresh/eviction")
    assert accepted.time - refused.time >= 10, "the server's Retry-After"


@pytest.mark.slow
def test_a_dry_run_and_a_drain_agree_on_pods_that_are_not_ready_or_not_started(kubernetes, start_controller):
    for name in ("guarded", "waived"):
        unready = manifests.pod(name, "n1")
        unready["spec"]["containers"][0]["readinessProbe"] = {"exec": {"command": ["false"]}}
        kubernetes.create(unready)
    pending = manifests.pod("pending", "n1")
    pending["spec"]["containers"][0]["image"] = "localhost/absent:1"
    kubernetes.create(pending)
    controller = start_controller()
    wait_for_phase(kubernetes, "guarded", "Running")
    wait_for_phase(kubernetes, "waived", "Running")
    kubernetes.add_pdb("guarded")
    kubernetes.add_pdb("pending")
    kubernetes.add_pdb("waived", minAvailable=1, unhealthyPodEvictionPolicy="AlwaysAllow")

    assert foreseen(controller, "n1", "--force") == [("guarded", "blocked"), ("pending", "evict"), ("waived", "evict")]
    drain = controller.order("drain", "n1", force=True)
    eventually(lambda: pod_names(kubernetes, "n1") == {"guarded"})
    controller.operation_shows(drain, "disruption_budget", quoting="default/guarded", state="blocked")
    assert {call.name: call.code for call in evictions(kubernetes)} == {"guarded": 429, "pending": 201, "waived": 201}


def test_many_drains_share_a_watch_on_pods(kubernetes, start_controller):
    names, ready = [f"big{number}" for number in range(40)], {"conditions": [{"type": "Ready", "status": "True"}]}
    for name in names:
        kubernetes.api("POST", "/api/v1/nodes", {"metadata": {"name": name}, "status": ready})
        kubernetes.create(manifests.pod(name, name))
    controller = start_controller()

    drain = controller.post("clusters/prod/drain", nodes=names, force=True)
    eventually(lambda: {call.name for call in evictions(kubernetes)} == set(names))
    watches = [call for call in kubernetes.audit.reads() if (call.verb, call.resource) == ("watch", "pods")]
    assert len({call.uri.partition("fieldSelector=")[2].partition("&")[0] for call in watches}) <= 17
    for name in names[:-1]:
        kubernetes.api("DELETE", f"/api/v1/namespaces/default/pods/{name}", {"gracePeriodSeconds": 0})
    controller.operation_shows(drain, progress={"done": 39, "total": 40})
    kubernetes.api("DELETE", f"/api/v1/namespaces/default/pods/{names[-1]}", {"gracePeriodSeconds": 0})
    controller.wait_for(drain)
