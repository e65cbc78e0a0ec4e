"""The HTTP API of a real controller, with agents and no scheduler."""

import contextlib
import http.client
import json
import socket
import ssl
import subprocess
import sys
from urllib.parse import quote

import pytest

from nodeward_controller.web.guards import MAX_BODY, MOST_STREAMS_EACH
from nodeward_controller.web.server import ROUTES
from tests.rigs.controller import Controller
from tests.rigs.fleet import Fleet
from tests.rigs.mosquitto import Mosquitto
from tests.rigs.tools import need
from tests.rigs.waiting import eventually

NODES = ["a1", "a2", "a3", "b1"]
TABLES = '[clusters.prod]\nracks.r1.nodes = "a[1-3]"\n'


@pytest.fixture(scope="module")
def controller(tmp_path_factory):
    folder = tmp_path_factory.mktemp("api")
    with (
        Mosquitto(folder) as broker,
        Controller(folder, broker.url, TABLES) as it,
        Fleet(broker.url, NODES, heartbeat=5) as fleet,
    ):
        eventually(lambda: it.cluster()["counts"]["running"] == len(NODES))
        for number, node in enumerate(["a1", "a2"]):
            fleet.fail(node, message=f"GPU {number}: Xid 79", fatal=True)
        eventually(lambda: it.cluster()["counts"]["not_ready"] == 2)
        yield it


@contextlib.contextmanager
def opened(controller, path, secret="vera-token", **headers):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", controller.port, timeout=30)) as connection:
        connection.request("GET", path, headers={"Authorization": f"Bearer {secret}", **headers})
        with connection.getresponse() as reply:
            yield reply


def stream(controller, query="", **options):
    return opened(controller, f"/api/v1/clusters/prod/events/stream{query}", **options)


def next_event(reply):
    return next(json.loads(line.removeprefix(b"data:")) for line in reply if line.startswith(b"data:"))


def mute(controller, reason, user="alice"):
    controller.post("clusters/prod/checks/kernel/mute", user=user, duration=600, reason=reason)


def exchange(controller, request: bytes) -> bytes:
    with socket.create_connection(("127.0.0.1", controller.port), timeout=30) as connection:
        connection.sendall(request)
        return connection.recv(4096)


def test_problems_and_history_outlast_a_restart(controller):
    (problem,) = controller.get("clusters/prod/problems")["items"]
    expected = {"cause": "GPU *: Xid 79", "check": "gpu", "fatal": True, "rack": "r1", "hostlist": "a[1-2]"}
    assert problem.items() >= expected.items()

    def broken_node_seconds():
        points = controller.get("clusters/prod/availability?since=3600&pool=default")["points"]
        return sum(point["seconds"] * point["counts"]["not_ready"] for point in points)

    before = eventually(broken_node_seconds)
    controller.stop()
    controller.start()
    assert broken_node_seconds() >= before * 0.9  # the API rounds
    eventually(lambda: controller.metrics()["agents", "prod", "reporting"] == len(NODES))
    (again,) = controller.get("clusters/prod/problems")["items"]
    assert again.items() >= expected.items()
    assert again["onset"] == controller.events("check.failed")[0]["time"]


@pytest.mark.parametrize(
    ("query", "names"),
    [("health=fail", "a1 a2"), ("search=xID", "a1 a2"), ("search=r1&health=ok", "a3"), ("search=%25", "")],
)
def test_nodes_are_filtered(controller, query, names):
    assert [node["name"] for node in controller.get(f"clusters/prod/nodes?{query}")["items"]] == names.split()


def test_the_map_and_a_node_agree(controller):
    node = controller.node("a1")
    assert node["boot_id"]
    row = ["a1", "default", "not_ready", "fail", False, "r1", "reporting"]
    assert (controller.get("clusters/prod/map")["nodes"][0], node["rack"]) == (row, "r1")


def test_events_are_filtered_by_actor_and_time_and_paged(controller):
    for reason in ("first", "second", "third"):
        mute(controller, reason, "bob")
    path = "clusters/prod/events?actor=bob"
    third, second, first = controller.get(path)["items"]
    assert controller.get(f"{path}&since={quote(second['time'])}")["items"] == [third, second]
    assert controller.get(f"{path}&until={quote(second['time'])}")["items"] == [first]
    cursor = controller.get(f"{path}&limit=2")["next"]
    assert controller.get(f"{path}&limit=2&cursor={cursor}") == {"items": [first], "next": None}


def test_a_stream_resumes_with_what_it_missed(controller):
    with stream(controller, "?actor=alice") as reply:
        assert reply.readline().startswith(b"id: ")
        mute(controller, "live")
        seen = next_event(reply)
    assert "live" in seen["message"]
    mute(controller, "missed")
    with stream(controller, "?actor=alice&after=0", **{"Last-Event-ID": str(seen["id"])}) as reply:
        assert "missed" in next_event(reply)["message"]
        assert b": keep-alive\n" in reply


def test_a_token_acts_under_its_name_until_it_is_revoked_and_is_written_nowhere(controller):
    secret = controller.post("tokens", name="carol", role="operator")["secret"]
    bearer = {"user": None, "headers": {"Authorization": f"Bearer {secret}"}}
    assert controller.request("POST", "tokens", {"name": "carol", "role": "admin"})[0] == 409
    controller.kill()
    controller.start()
    assert controller.request("GET", "whoami", **bearer) == (200, {"name": "carol", "role": "operator"})
    assert controller.request("POST", "clusters/prod/automation/reset", **bearer)[0] == 200
    assert controller.events("automation.reset")[-1]["actor"] == "carol"
    assert b" 400 " in exchange(controller, f"GET / HTTP/1.1\r\nAuthorization: Bearer {secret}\0\r\n\r\n".encode())

    with stream(controller, secret=secret) as reply:
        assert controller.post("tokens/carol/revoke").items() >= {"created_by": "root", "revoked_by": "root"}.items()
        mute(controller, "private")
        assert b"private" not in reply.read()
    assert controller.request("GET", "whoami", **bearer)[0] == 401
    assert controller.request("POST", "tokens/alice/revoke")[0] == 409
    stored = b"".join(file.read_bytes() for file in controller.database.parent.glob("state.db*"))
    assert b"carol" in stored
    assert secret.encode() not in stored
    assert secret not in controller.output() + json.dumps(controller.get("tokens"))
    eventually(lambda: controller.metrics()["agents", "prod", "reporting"] == len(NODES))


def test_a_token_expires(controller):
    secret = controller.post("tokens", name="brief", role="viewer", expires_in="100ms")["secret"]
    eventually(lambda: controller.request("GET", "whoami", headers={"Authorization": f"Bearer {secret}"})[0] == 401)


def test_every_route_needs_a_bearer_token_of_its_role(controller):
    assert [route.path for route in ROUTES if not route.role] == ["/api/v1/enroll"]
    to_change = {route.role.label for route in ROUTES if route.method == "POST" and route.role}
    assert to_change == {"reporter", "operator", "admin"}
    for route in ROUTES:
        path = route.path.replace("{", "").replace("}", "")
        cookie = {"Cookie": "token=root-token"}
        assert controller.request(route.method, f"{path}?token=root-token", user=None, headers=cookie)[0] == 401
        if lower := {"reporter": "vera", "operator": "vera", "admin": "alice"}.get(route.role.label):
            assert controller.request(route.method, path, user=lower)[0] == 403
    assert controller.request("GET", "/static/../metrics", user=None)[0] in (401, 404)


@pytest.mark.parametrize("path", ["/", "/api/v1/clusters", "/api/v1/absent", "/api/v1/clusters/prod/events/stream"])
def test_every_answer_has_safe_headers_and_allows_no_other_origin(controller, path):
    with opened(controller, path, Origin="https://other.example") as reply:
        assert reply.headers["Content-Security-Policy"].startswith("default-src 'none'")
        assert reply.headers["X-Content-Type-Options"] == "nosniff"
        assert not {"Set-Cookie", "Access-Control-Allow-Origin"} & set(reply.headers)


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("nodes?limit=1001", "limit: must be less than or equal to 1000"),
        ("nodes?nodes=a[1-999999999]", "100,000"),
        ("nodes?pool=a&pool=b", "pool: is given more than once"),
        ("events?node=%00", "cannot be printed"),
        ("events?since=2026-01-01T00:00:00", "since: must have timezone"),
    ],
)
def test_a_bad_query_is_refused_with_its_cause(controller, query, cause):
    status, problem = controller.request("GET", f"clusters/prod/{query}")
    assert (status, cause in problem["detail"]) == (400, True), problem


def test_a_large_body_is_refused_before_it_is_sent(controller):
    head = f"Host: x\r\nAuthorization: Bearer root-token\r\nContent-Length: {MAX_BODY + 1}"
    assert b" 413 " in exchange(controller, f"POST /api/v1/apply HTTP/1.1\r\n{head}\r\n\r\n".encode())


def test_one_token_cannot_take_every_stream(controller):
    def status(secret):
        with stream(controller, secret=secret) as reply:
            return reply.status

    with contextlib.ExitStack() as streams:
        for _ in range(MOST_STREAMS_EACH):
            assert streams.enter_context(stream(controller, secret="bob-token")).status == 200
        assert (status("bob-token"), status("vera-token")) == (429, 200)
    eventually(lambda: mute(controller, "wake") or status("bob-token") == 200)


def test_workloads_and_racks_come_from_the_schedulers(cluster, start_controller):
    controller = start_controller()
    cluster.kubernetes.kubectl("label", "node", "n1", "topology.kubernetes.io/rack=r7")
    cluster.kubernetes.run_deployment("web", 1, "n1")
    cluster.slurm.run_job("n1")
    found = controller.get("clusters/prod/nodes/n1/workloads")["items"]
    assert [(each["kind"], each["action"]) for each in found] == [("job", "wait"), ("pod", "evict")]
    assert controller.node_shows("n1", rack="r7")["labels"]["topology.kubernetes.io/rack"] == "r7"


def test_https_is_served_and_a_wrong_key_is_named(broker, tmp_path):
    for name in ("api", "other"):
        options = (
            f"req -x509 -nodes -days 2 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -keyout {name}.key -out {name}.crt"
        )
        subject = ["-subj", "/CN=api", "-addext", "subjectAltName=IP:127.0.0.1"]
        subprocess.run([need("openssl"), *options.split(), *subject], cwd=tmp_path, check=True, capture_output=True)
    tables = '[tls]\ncert_file = "api.crt"\nkey_file = "api.key"\n'
    with Controller(tmp_path, broker.url, tables) as controller:
        trust = ssl.create_default_context(cafile=tmp_path / "api.crt")
        with contextlib.closing(http.client.HTTPSConnection("127.0.0.1", controller.port, context=trust)) as connection:
            connection.request("GET", "/api/v1/doctor", headers={"Authorization": "Bearer vera-token"})
            found = {each["area"]: each for each in json.load(connection.getresponse())["items"]}
        assert (found["api"]["status"], "valid until" in found["api"]["message"]) == ("warn", True)
        with pytest.raises(ConnectionError):
            controller.get("whoami")
        controller.stop()
        controller.configure(tables.replace("api.key", "other.key"))
        assert controller.start(wait=False).wait(90) == 2
        assert "the key is not that of the certificate" in controller.output()


_SCHEMATHESIS = """
[parameters]
"path.cluster" = "prod"
"path.node" = "a1"
"path.pool" = "default"
"query.wait" = 0
"""


@pytest.mark.slow
def test_the_api_does_what_its_openapi_document_says(broker, tmp_path):
    (tmp_path / "schemathesis.toml").write_text(_SCHEMATHESIS)
    with Controller(tmp_path, broker.url) as controller, Fleet(broker.url, ["a1"]):
        eventually(lambda: controller.cluster()["counts"]["running"])
        document = controller.get("/openapi.json")
        names = [entry["operationId"] for methods in document["paths"].values() for entry in methods.values()]
        assert len(set(names)) == len(names) > len(ROUTES)
        (tmp_path / "openapi.json").write_text(json.dumps(document))
        checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
        options = f"--url {controller.url} --seed 1 --max-examples 8 --phases fuzzing --mode all --checks {checks}"
        options += " --exclude-operation-id stream_events --suppress-health-check all --no-color"
        command = [sys.executable, "-m", "schemathesis.cli", "run", "openapi.json", *options.split()]
        run = subprocess.run(
            [*command, "-H", "Authorization: Bearer root-token"], cwd=tmp_path, capture_output=True, text=True
        )
        assert run.returncode == 0, run.stdout[-8000:] + run.stderr
        assert f"Tested: {len(names) - 1}" in run.stdout
