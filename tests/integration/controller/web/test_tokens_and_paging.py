"""Tokens, roles, pages and problems, and what the controller does with bad messages."""

import json
import re
import urllib.error
import urllib.request

import pytest

from nodeward_common.protocol import topics
from nodeward_common.protocol.messages import MAX_MESSAGE_BYTES
from tests.rigs.fleet import Fleet
from tests.rigs.mosquitto import Mosquitto
from tests.rigs.site import Site, publish
from tests.rigs.waiting import eventually

NODES = [f"n{number}" for number in range(7)]


@pytest.fixture(scope="module")
def mosquitto(tmp_path_factory):
    with Mosquitto(tmp_path_factory.mktemp("broker")) as broker:
        yield broker


@pytest.fixture(scope="module")
def site(mosquitto, tmp_path_factory):
    """Seven healthy agents, and no scheduler."""
    with Site(tmp_path_factory.mktemp("site"), mosquitto.url) as site, Fleet(mosquitto.url, NODES, heartbeat=30):
        for node in NODES:
            site.node_shows(node, status="running")
        yield site


def documented(site, method):
    paths = site.get("/openapi.json")["paths"]
    del paths["/api/v1/enroll"]  # it takes no API token, and tests/integration/enrollment tries what it does take
    return [re.sub(r"{\w+}", "prod", path) for path in paths if method in paths[path] and path.startswith("/api/")]


def test_only_the_probes_are_open(site):
    assert [site.request("GET", path, user=None)[0] for path in ("/healthz", "/readyz")] == [200, 200]
    calls = [("GET", path) for path in ("/metrics", "/openapi.json", *documented(site, "get"))]
    calls += [("POST", path) for path in documented(site, "post")]
    assert ("POST", "/api/v1/clusters/prod/drain") in calls
    for number, (method, path) in enumerate(calls):
        stranger = f"stranger{number // 20}"  # one that failed more often would get 429
        assert [site.request(method, path, user=user)[0] for user in (None, stranger)] == [401, 401], path


def test_a_viewer_reads_and_changes_nothing(site):
    assert site.request("GET", "clusters/prod/nodes", user="vera")[0] == 200
    assert {site.request("POST", path, user="vera")[0] for path in documented(site, "post")} == {403}
    refused = site.cli("cordon", "n1", user="vera")
    assert "needs the role operator, and vera has viewer" in refused.stderr
    assert refused.returncode == 3


def test_an_operator_may_stop_automation_and_only_an_admin_may_start_it(site):
    path = "clusters/prod/automation/set-mode"
    assert site.request("POST", path, {"mode": "observe"}, user="alice")[0] == 200
    assert [site.request("POST", path, {"mode": mode}, user="alice")[0] for mode in ("drain", "config")] == [403, 403]
    assert site.request("POST", path, {"mode": "config"}, user="root")[0] == 200
    assert [event["actor"] for event in site.events("automation.mode")] == ["alice", "root"]


@pytest.mark.parametrize("listing", ["clusters/prod/nodes?", "clusters/prod/events?kind=node.appeared&"])
def test_pages_hold_each_item_once_and_the_last_has_no_next(site, listing):
    pages = [site.get(f"{listing}limit=3")]
    while cursor := pages[-1]["next"]:
        pages.append(site.get(f"{listing}limit=3&cursor={cursor}"))
    assert [len(page["items"]) for page in pages] == [3, 3, 1]
    assert sorted(item.get("name") or item["node"] for page in pages for item in page["items"]) == NODES
    assert site.get(f"{listing}limit=7")["next"] is None


@pytest.mark.parametrize(
    ("request_line", "body", "status", "detail"),
    [
        ("GET clusters/prdo", None, 404, "there is no cluster 'prdo'; did you mean prod?"),
        ("GET clusters/prod/nodes/n9", None, 404, "there is no node 'n9'"),
        ("GET clusters/prod/pools/none", None, 404, "there is no pool 'none'"),
        ("GET operations/none", None, 404, "there is no operation 'none'"),
        ("GET nowhere", None, 404, "Not Found"),
        ("PUT clusters/prod", None, 405, "Not Allowed"),
        ("GET clusters/prod/nodes?limit=1001", None, 400, "limit: must be less than or equal to 1000"),
        ("GET clusters/prod/nodes?limit=0", None, 400, "limit: must be greater than or equal to 1"),
        ("GET clusters/prod/nodes?pol=a", None, 400, "pol: unknown key; did you mean pool?"),
        ("GET clusters/prod/events?cursor=bjE", None, 400, "cursor: "),
        ("POST clusters/prod/nodes/n1/drain", b"{", 400, "Invalid JSON"),
        ("POST clusters/prod/nodes/n1/drain", b'{"dryrun": true}', 400, "did you mean dry_run?"),
        ("POST clusters/prod/nodes/n1/drain?dry_run=true", b"", 400, "options belong in the JSON body"),
        pytest.param("POST clusters/prod/drain", b'{"reason": "%s"}' % (b"x" * 1001), 400, "at most 1000", id="reason"),
        ("POST clusters/prod/nodes/n1/cordon", b"", 409, "has no scheduler"),
    ],
)
def test_an_error_is_a_problem_that_names_its_cause(site, request_line, body, status, detail):
    method, path = request_line.split()
    request = urllib.request.Request(f"{site.url}/api/v1/{path}", body, {"Authorization": "Bearer root-token"})
    request.method = method
    with pytest.raises(urllib.error.HTTPError) as raised:
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request)
    with raised.value as reply:
        assert (reply.status, reply.headers.get_content_type()) == (status, "application/problem+json")
        problem = json.load(reply)
    assert problem.keys() == {"type", "title", "status", "detail"} | ({"cause"} if status == 409 else set())
    assert problem["status"] == status
    assert detail in problem["detail"]
    assert site.get("operations")["items"] == []


def test_bad_messages_are_counted_and_dropped(site, mosquitto):
    publish(mosquitto, topics.state("prod", "n1"), b"{", b"\xff", b'{"type": "report"}', b" " * (MAX_MESSAGE_BYTES + 1))
    publish(mosquitto, topics.state("other", "n1"), b"{}")
    eventually(lambda: [site.dropped(why) for why in ("malformed", "oversized", "unknown_cluster")] == [3, 1, 1])
    site.node_shows("n1", "healthy", status="running")
