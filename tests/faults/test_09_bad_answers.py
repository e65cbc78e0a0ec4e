"""A scheduler answers badly. No such answer may pass for "drained" or "gone"."""

import json
import threading
from contextlib import closing
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest

from tests.rigs.causes import has
from tests.rigs.kubernetes.proxy import Reply, failure
from tests.rigs.site import evictions
from tests.rigs.waiting import eventually

NODES, PODS = "/api/v1/nodes", "/api/v1/pods"
RBAC = "/apis/rbac.authorization.k8s.io/v1"
ERRORS = json.dumps({"errors": [{"error": "Unable to contact slurm controller", "errno": 1}], "nodes": [], "jobs": []})


def assert_nobody_is_gone(controller):
    assert controller.cluster()["billable"] == 3
    assert [event for event in controller.events() if has(event["data"].get("why"), "no_longer_listed")] == []


def test_a_403_blocks_a_drain_until_the_right_is_back(kubernetes, start_controller):
    controller = start_controller()
    kubernetes.run_deployment("web", 1, "n1")
    role = f"{RBAC}/clusterroles/nodeward"
    rules = kubernetes.api("GET", role)["rules"]

    def withdraw(*resources):
        kubernetes.api("PATCH", role, {"rules": [rule for rule in rules if rule["resources"][0] not in resources]})

    withdraw("nodes", "pods", "pods/eviction")
    eventually(lambda: not kubernetes.may("patch", "nodes"))
    drain = controller.order("drain", "n1")
    controller.operation_shows(drain, "cannot_write", quoting='403: nodes "n1" is forbidden')
    withdraw("pods", "pods/eviction")
    controller.operation_shows(drain, "cannot_see", quoting="403: pods is forbidden", state="blocked")
    assert controller.request("POST", "clusters/prod/nodes/n1/drain", {"dry_run": True})[0] == 502
    withdraw("pods/eviction")
    controller.operation_shows(
        drain, "eviction_failed", quoting='cannot create resource "pods/eviction"', state="blocked"
    )
    assert len(kubernetes.pods("n1")) == 1
    withdraw()
    controller.wait_for(drain)
    assert kubernetes.pods("n1") == []
    assert_nobody_is_gone(controller)


def test_an_expired_watch_and_half_a_list_lose_no_node_and_no_pod(kubernetes, proxy, start_controller):
    controller = start_controller()
    kubernetes.run_deployment("web", 2, "n1")
    kubernetes.add_pdb("web")
    drain = controller.order("drain", "n1")
    controller.operation_shows(drain, "disruption_budget", state="blocked")
    expired = failure(410, "too old resource version").body

    def break_off(request):
        if request.verb == "WATCH":
            return Reply(200, json.dumps({"type": "ERROR", "object": expired}).encode() + b"\n")
        if "continue" in request.query:
            return Reply(410, expired) if request.path == NODES else Reply(200, b'{"kind":"PodList","items":[')
        request.query["limit"] = "1"
        return None

    proxy.rule = break_off
    proxy.end_watches()
    controller.cluster_shows("kubernetes", quoting="410", status="warning")
    eventually(lambda: any("continue" in request.query for request in proxy.seen("GET", PODS)))
    controller.operation_shows(drain, state="blocked")
    assert_nobody_is_gone(controller)

    proxy.rule = lambda request: request.query.update(limit="1") if request.verb == "GET" else None
    controller.wait_until_ready()
    eventually(lambda: len(controller.operation(drain)["waiting_for"]) == 2)
    assert controller.operation(drain)["progress"] == {"done": 0, "total": 2}
    assert_nobody_is_gone(controller)


@pytest.mark.slow
def test_replies_that_are_not_the_api_servers_are_errors(kubernetes, proxy, start_controller):
    controller = start_controller()
    kubernetes.run_deployment("web", 1, "n1")
    proxy.rule = lambda request: Reply(404, b"no such route") if request.path.endswith("/eviction") else None
    drain = controller.order("drain", "n1")
    controller.operation_shows(drain, quoting="404: no such route", state="blocked")

    for reply, cause in (
        (Reply(200, b"<html>Sign in</html>"), "is not JSON"),
        (Reply(200, {"kind": "Status", "status": "Failure"}), "KeyError"),
        (Reply(200, {"items": [{"metadata": "?"}]}), "AttributeError"),
        (Reply(404, b"no such route"), "404"),
    ):
        proxy.rule = lambda _request, reply=reply: reply
        proxy.end_watches()
        controller.cluster_shows(quoting=cause, status="warning")
    assert_nobody_is_gone(controller)
    controller.operation_shows(drain, quoting="404: no such route", state="blocked")
    assert evictions(kubernetes) == []


def test_exit_0_with_errors_is_a_failed_read_of_slurm(slurm, slurm_commands, start_controller):
    controller = start_controller()
    slurm.run_job("n1")
    slurm.scontrol("suspend", str(slurm.run_job("n2")))  # the node is IDLE, so only the list of jobs can tell
    slurm_commands.replace("squeue", f"echo '{ERRORS}'")
    drain = controller.order("drain", "n2")
    controller.operation_shows(drain, quoting="Unable to contact slurm controller", state="blocked")

    slurm_commands.replace("sinfo", f"echo '{ERRORS}'")
    controller.cluster_shows(quoting="Unable to contact slurm controller", status="warning")
    cordon = controller.order("cordon", "n1")
    slurm_commands.wait_for_calls(more=2)
    controller.operation_shows(cordon, "scheduler_unreadable")
    assert slurm_commands.updates() == [("n2", "DRAIN")], "no write follows a failed read"
    assert_nobody_is_gone(controller)

    slurm_commands.restore("sinfo")
    slurm_commands.restore("squeue")
    controller.wait_for(cordon)
    controller.operation_shows(drain, "slurm_job", quoting="SUSPENDED", state="blocked")
    slurm_commands.replace("squeue", f"echo '{ERRORS}'")
    controller.operation_shows(drain, quoting="Unable to contact", state="blocked", progress={"done": 0, "total": 1})


@pytest.mark.slow
def test_http_200_with_errors_is_a_failed_read_of_slurmrestd(slurm, start_controller):
    reason = "so that v0.0.38 has nothing to write"
    slurm.drain("n1", f"nodeward: {reason} [rma]")
    with RestRelay(slurm.rest_url) as relay:
        rest = {"conf": None, "rest_url": relay.url, "user": slurm.user, "token_file": slurm.token_file}
        controller = start_controller(slurm=rest)
        relay.failing = ("/jobs",)
        drain = controller.order("drain", "n1", hold="rma", reason=reason)
        controller.operation_shows(drain, quoting="Unable to contact slurm controller", state="blocked")
        relay.failing = ("/jobs", "/nodes")
        controller.cluster_shows(quoting="Unable to contact slurm controller", status="warning")
        assert_nobody_is_gone(controller)
        relay.failing = ()
        controller.wait_for(drain)


def test_drained_rests_on_a_read_begun_after_the_cordon_was_confirmed(kubernetes, proxy, start_controller):
    controller = start_controller()
    may_cordon = threading.Event()

    def hold_the_cordon_up(request):
        if request.method == "PATCH":
            may_cordon.wait(30)

    proxy.rule = hold_the_cordon_up
    drain = controller.order("drain", "n1")
    eventually(lambda: proxy.seen("PATCH", "/n1"))
    kubernetes.run_deployment("late", 1, "n1")
    assert controller.operation(drain)["finished_at"] is None
    may_cordon.set()

    controller.wait_for(drain)
    assert kubernetes.pods("n1") == []
    steps = [(call.verb, call.resource) for call in kubernetes.audit.calls() if call.resource in ("nodes", "pods")]
    assert steps.index(("patch", "nodes")) < steps.index(("list", "pods"))
    assert steps[-2:] == [("get", "nodes"), ("list", "pods")]


class RestRelay(ThreadingHTTPServer):
    """slurmrestd, but for the paths that end in one of `failing`."""

    def __init__(self, upstream):
        self.failing = ()
        relay = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                code, body = 200, ERRORS.encode()
                if not self.path.rstrip("/").endswith(relay.failing):
                    with closing(HTTPConnection(urlsplit(upstream).netloc)) as connection:
                        connection.request("GET", self.path, headers=dict(self.headers))
                        reply = connection.getresponse()
                        code, body = reply.status, reply.read()
                self.send_response(code)
                self.end_headers()
                self.wfile.write(body)

        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
