"""Confined tokens and reporters, over every operation of the OpenAPI document.

The team has the pool `mine` of the cluster `prod`. Beside it is the pool `alien`, and the cluster `hidden` has a pool
`mine` too. `front` is a second controller on the same database, which leads neither cluster and so relays.
"""

import contextlib
import http.client
import json
import re
from dataclasses import dataclass
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

from nodeward.demo import speeds
from nodeward_controller.web import openapi
from nodeward_controller.web.server import ROUTES
from tests.rigs.browser import Tab, chromium
from tests.rigs.controller import Controller
from tests.rigs.mosquitto import Mosquitto
from tests.rigs.postgres import Postgres
from tests.rigs.shared_fleet import SharedFleet
from tests.rigs.shell import Shell
from tests.rigs.waiting import eventually

DOCUMENT = openapi.document(ROUTES)
OPERATIONS = {
    entry["operationId"]: (method.upper(), path, entry)
    for path, methods in DOCUMENT["paths"].items()
    for method, entry in methods.items()
}

# Whoever adds a route must put it in one of these.
OPEN = {"healthz", "readyz", "enroll"}
FOR_EVERYTHING = {"list_tokens", "create_token", "revoke_token"}
FOR_A_CLUSTER = {
    *("apply", "delete_cluster", "add_pool", "reset_automation", "set_mode"),
    *("list_certificates", "list_revocations", "revoke_nodes", "reinstate_nodes"),
}
ORDERS = ("cordon", "uncordon", "drain", "adopt", "clear", "forget", "repair", "test", "set_check", "unset_check")
SHOW_OTHERS_TO_AN_ADMIN = {
    *("metrics", "doctor", "list_clusters", "get_cluster", "list_pools", "list_usage", "list_nodes", "list_holds"),
    *("get_automation", "list_operations", "list_problems", "get_map", "list_events", "stream_events", "list_plans"),
    *("list_incidents", "list_gpus", "get_report", "get_latest_test_results", "mute", "list_node_summaries"),
    *("get_handover", "list_notes"),
}
FOR_A_POOL = {
    *SHOW_OTHERS_TO_AN_ADMIN,
    *(f"{order}{suffix}" for order in ORDERS for suffix in ("", "_node")),
    *("whoami", "get_pool", "get_node", "list_workloads", "get_operation", "get_availability", "list_drift"),
    *("get_incident", "get_gpu", "list_tests", "get_test_results"),
    *("add_note", "add_note_node", "add_incident_note", "list_incident_notes"),
    *("cancel", "attend", "unmute", "roll", "scale_pool", "delete_pool", "replace_node"),
}
FOR_A_REPORTER = {"whoami", "set_check", "set_check_node", "unset_check", "unset_check_node"}

BODIES = {
    "set_check": {"status": "ok"},
    "add_note": {"text": "seen"},
    "add_incident_note": {"text": "seen"},
    "mute": {"duration": 600},
    "test": {"test": speeds.GEMM},
    "roll": {"command": "upgrade"},
    "attend": {"client": "me"},
    "scale_pool": {"count": 4},
    "add_pool": {"name": "more", "instance_type": "more", "count": 1},
    "set_mode": {"mode": "config"},
    "revoke_nodes": {"nodes": ["spare"]},
    "reinstate_nodes": {"nodes": ["spare"]},
}
TOKENS = {
    "team": ("admin", "prod", "mine"),
    "tenant": ("admin", "prod", None),
    "newcomer": ("admin", "prod", "minf"),  # a pool that has no node yet, and whose name is close to one that has
    "script": ("reporter", None, None),
    "team-script": ("reporter", "prod", "mine"),
}


@dataclass
class Site:
    leader: Controller
    front: Controller
    names: dict[str, dict[str, str]]
    """For `mine`, `alien` and `hidden`, what to give for each parameter."""
    private: dict[str, set[str]]
    """For each of those, the ids and serials that give it away."""

    def leaks(self, user, reply):
        others = {"tenant": ["hidden"], "newcomer": ["mine", "alien", "hidden"]}.get(user, ["alien", "hidden"])
        text = json.dumps(reply)
        return sorted(word for other in others for word in (other, *self.private[other]) if word in text)

    def state(self):
        """All that orders have done to what is not the team's."""
        return [
            [each for each in self.leader.events(cluster=cluster) if each["actor"] in TOKENS and other in str(each)]
            for cluster, other in (("prod", "alien"), ("hidden", ""))
        ]


def _tables(folder, clusters):
    tables = "".join(f'[clusters.{name}.automation]\nmode = "cordon"\nmax_new = 9\n' for name in clusters)
    for name, (role, cluster, pool) in TOKENS.items():
        (folder / f"{name}.token").write_text(f"{name}-token")
        tables += f'[[tokens]]\nname = "{name}"\nrole = "{role}"\ntoken_file = "{folder}/{name}.token"\n'
        tables += (f'only_cluster = "{cluster}"\n' if cluster else "") + (f'only_pool = "{pool}"\n' if pool else "")
    return tables


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("confinement")
    with Postgres() as postgres, Mosquitto(folder) as broker:
        url = postgres.new_database()
        with SharedFleet(folder / "leader", broker.url, _tables(folder, ["prod", "hidden"]), url) as leader:
            eventually(lambda: len(leader.get("clusters")["items"]) == 2, 60)
            with Controller(folder / "front", broker.url, _tables(folder, ["hidden-too"]), postgres=url) as front:
                yield Site(leader, front, *_fill(leader))


def _fill(admin):
    homes = {"mine": ("prod", "mine"), "alien": ("prod", "alien"), "hidden": ("hidden", "mine")}
    for name, (cluster, pool) in homes.items():
        admin.post(f"clusters/{cluster}/pools", name=pool, instance_type=name, count=3)
    eventually(lambda: [len(admin.get(f"clusters/{it}/incidents")["items"]) for it in ("prod", "hidden")] == [2, 1], 90)
    tests = {
        name: admin.post(f"clusters/{cluster}/nodes/{name}01/test", test=speeds.GEMM)
        for name, (cluster, _) in homes.items()
    }
    across = admin.post("clusters/prod/test", nodes=["mine02", "alien02"], test=speeds.LINK)
    for test in (*tests.values(), across):
        eventually(lambda test=test: admin.get(f"operations/{test['id']}")["finished_at"], 90)
    admin.post("clusters/prod/drain", nodes=["alien02", "mine02"], at="20d")
    admin.post("clusters/prod/checks/kubelet/mute", nodes=["mine01", "alien01"], duration=3600)
    admin.post("clusters/prod/checks/gpu/mute", pool="alien", code=1, duration=3600)
    admin.post("clusters/prod/notes", nodes=["mine03", "alien03"], text="fan ordered")
    names, private = {}, {}
    for name, (cluster, pool) in homes.items():
        (incident,) = admin.get(f"clusters/{cluster}/incidents?nodes={name}03")["items"]
        serials = [gpu["serial"] for number in "123" for gpu in admin.node(f"{name}0{number}", cluster)["gpus"]]
        names[name] = {"cluster": cluster, "pool": pool, "node": f"{name}01", "rack": f"{pool}-1", "serial": serials[0]}
        names[name] |= {"id": tests[name]["id"], "incident": str(incident["id"])}
        names[name] |= {"check": "kubelet", "test": speeds.LINK, "name": "root"}
        private[name] = {*serials, tests[name]["id"]}
    return names, private


def fields_of(entry):
    if "requestBody" not in entry:
        return {each["name"] for each in entry.get("parameters", ()) if each["in"] == "query"}
    name = entry["requestBody"]["content"]["application/json"]["schema"]["$ref"].rpartition("/")[2]
    return set(DOCUMENT["components"]["schemas"][name].get("properties", ()))


def ask(door, user, operation, names, *, dry_run=False, **given):
    method, template, entry = OPERATIONS[operation]
    path, fields = template.format(**names | {"check": "fan"} if "set_check" in operation else names), fields_of(entry)
    if operation == "stream_events":
        return first_events(door, user, f"{path}?{urlencode(given | {'after': 0})}")
    if method == "GET":
        return door.request(method, f"{path}?{urlencode(given)}", user=user)
    body = dict(BODIES.get(operation.removesuffix("_node"), {}))
    if operation == "apply":
        pools = [{"name": "mine", "instance_type": "mine", "count": 3}]
        body["document"] = {"name": names["cluster"], "provider": "simulated", "pools": pools}
    if "selector" in fields and "{node}" not in template and not given:
        body["selector"] = "rack"  # which every node has
    if dry_run and "Preview" in str(entry["responses"]):
        body["dry_run"] = True
    given = {key: [value] if key == "nodes" else value for key, value in given.items()}
    return door.request(method, path, body | given, user=user)


def first_events(door, user, path):
    with contextlib.closing(http.client.HTTPConnection(door.host, door.port, timeout=60)) as connection:
        connection.request("GET", path, headers={"Authorization": f"Bearer {user}-token"})
        if (reply := connection.getresponse()).status != 200:
            return reply.status, json.load(reply)
        _starting_id, first_batch = (reply.read1(1) + reply.read(reply.chunk_left) for _chunk in range(2))
        return 200, re.findall("data: (.*)", first_batch.decode())


def test_every_operation_is_accounted_for_and_declares_what_it_is_listed_as():
    listed = {"everything": FOR_EVERYTHING, "cluster": FOR_A_CLUSTER, "pool": FOR_A_POOL - {"metrics"}}
    declared = {
        scope: {name for name, (*_, entry) in OPERATIONS.items() if entry.get("x-narrowest-token") == scope} - OPEN
        for scope in listed
    }
    assert declared == listed
    assert set(OPERATIONS) == OPEN | FOR_EVERYTHING | FOR_A_CLUSTER | FOR_A_POOL


def test_an_admin_sees_what_the_others_must_not(site):
    for operation in sorted(SHOW_OTHERS_TO_AN_ADMIN):
        status, reply = ask(site.leader, "root", operation, site.names["mine"])
        assert (operation, status, bool(site.leaks("team", reply))) == (operation, 200, True)
    site.leader.post("clusters/prod/checks/kubelet/unmute")
    site.leader.post("clusters/prod/checks/kubelet/mute", nodes=["mine01", "alien01"], duration=3600)


@pytest.mark.parametrize("door", ["leader", "front"])
@pytest.mark.parametrize("user", ["team", "newcomer", "tenant"])
def test_no_answer_tells_of_what_is_beyond_the_token(site, user, door):
    refused = FOR_EVERYTHING | (set() if user == "tenant" else FOR_A_CLUSTER)
    names = site.names["mine"] | (
        {"pool": "minf", "node": "minf01", "id": "0", "serial": "0"} if user == "newcomer" else {}
    )
    for operation in sorted(OPERATIONS.keys() - OPEN - ({"mute", "unmute"} if user == "tenant" else set())):
        status, reply = ask(getattr(site, door), user, operation, names, dry_run=True)
        assert (operation, site.leaks(user, reply)) == (operation, [])
        assert (status == 403) == (operation in refused), (operation, reply)
        assert status < 500, (operation, reply)
        if OPERATIONS[operation][0] == "GET" and user != "newcomer" and operation not in refused:
            assert status == 200, (operation, reply)


@pytest.mark.parametrize("door", ["leader", "front"])
@pytest.mark.parametrize(("user", "other"), [("team", "alien"), ("team", "hidden"), ("tenant", "hidden")])
def test_what_is_beyond_the_token_is_answered_as_what_does_not_exist_and_never_changes(site, user, other, door):
    own, theirs, before, asked = site.names["mine"], site.names[other], site.state(), 0
    keys = ("cluster", "id") if other == "hidden" else ("pool", "node", "rack", "id", "incident", "serial")
    aliases = {"nodes": "node", "parent": "id"}
    for operation in sorted(FOR_A_POOL | (FOR_A_CLUSTER if user == "tenant" else set())):
        _, template, entry = OPERATIONS[operation]
        in_path = [
            (key, key, True) for key in keys if f"{{{key}}}" in template or (operation, key) == ("apply", "cluster")
        ]
        in_input = [(field, aliases.get(field, field), False) for field in fields_of(entry)]
        for field, key, is_in_path in in_path + [
            each for each in in_input if each[1] in keys and "{node}" not in template
        ]:
            real, answers = theirs[key], []
            for name in (real, real + ("9" if key == "incident" else "x")):  # so close that it would be suggested
                names, given = (own | {key: name}, {}) if is_in_path else (own, {field: name})
                status, reply = ask(getattr(site, door), user, operation, names, **given)
                answers.append((status, json.dumps(reply).replace(name, "NAME")))
            (status, text), asked = answers[0], asked + 1
            assert answers[0] == answers[1], (operation, field)
            assert status in (403, 404) or text in ('{"items": [], "next": null}', "[]"), (operation, field, text)
    assert asked > 50
    assert site.state() == before


@pytest.mark.parametrize("door", ["leader", "front"])
def test_a_reporter_only_sets_checks(site, door):
    for operation in sorted(OPERATIONS.keys() - OPEN):
        status, reply = ask(getattr(site, door), "team-script", operation, site.names["mine"])
        assert (status == 403) == (operation not in FOR_A_REPORTER), (operation, reply)
        assert site.leaks("team", reply) == []
    assert ask(site.leader, "vera", "set_check", site.names["mine"])[0] == 403


def test_a_reporter_needs_no_list_of_clusters_and_removes_only_what_was_set(site, tmp_path):
    shell = Shell(tmp_path, NODEWARD_URL=site.front.url, NODEWARD_TOKEN="team-script-token")
    assert site.leader.get("whoami") == {"name": "root", "role": "admin"}
    shell.run("check", "set", "--rack", "mine-1", "psu", "--status", "warn")
    assert "psu" in str(site.leader.node("mine02")["checks"])
    assert site.leader.request("POST", "clusters/prod/nodes/mine02/checks/psu/unset", user="script")[0] == 200
    assert "psu" not in str(site.leader.node("mine02")["checks"])
    status, reply = site.leader.request("POST", "clusters/prod/nodes/mine2/checks/psu", {"status": "ok"}, user="script")
    assert (status, reply["detail"]) == (404, "there is no node 'mine2'")


def test_a_team_works_on_its_pool_and_cannot_touch_work_that_spans_pools(site):
    admin, team = site.leader, site.front
    cordon = team.post("clusters/prod/cordon", user="team", selector="rack", hold="ours")
    assert cordon["nodes"] == ["mine01", "mine02", "mine03"]
    admin.wait_for(cordon)
    assert cordon["id"] in str(team.request("GET", "operations", user="team")[1])
    assert "placed the hold ours on mine01" in str(
        first_events(team, "team", "/api/v1/clusters/prod/events/stream?after=0")
    )
    admin.wait_for(team.post("clusters/prod/uncordon", user="team", pool="mine", hold="ours"))

    muted = team.post("clusters/prod/checks/kernel/mute", user="team", duration=60)
    assert "kernel in pool mine" in [each["summary"] for each in muted["mutes"]]
    admin.post("clusters/prod/checks/kernel/mute", duration=60, code=13)
    left = team.post("clusters/prod/checks/kernel/unmute", user="team")
    assert [each["summary"] for each in left["mutes"] if each["check"] == "kernel"] == ["kernel with code 13"]

    roll = admin.post("clusters/prod/roll", nodes=["alien01", "mine01"], command="upgrade")
    status, reply = team.request("POST", "clusters/prod/roll", {"nodes": ["mine01"], "command": "upgrade"}, user="team")
    assert (status, reply["detail"]) == (403, "nothing was done, as it would change work that reaches beyond pool mine")
    assert team.request("POST", f"operations/{roll['id']}/cancel", user="team")[0] == 404
    assert admin.post(f"operations/{roll['id']}/cancel")["nodes"] == ["alien01", "mine01"]

    scale = team.post("clusters/prod/pools/mine/scale", user="team", count=4)
    admin.wait_for(scale)
    assert scale["id"] in str(team.request("GET", "clusters/prod/events", user="team")[1])


def test_a_token_is_made_for_a_pool_and_a_mistake_is_named(site, tmp_path):
    admin = site.leader
    for order, cause in (
        ({"only_cluster": "prd"}, "did you mean prod?"),
        ({"only_cluster": "prod", "only_pool": "alen"}, "did you mean alien?"),
        ({"only_pool": "mine"}, "it may be that of hidden, prod"),
        ({"only_pool": ""}, "only_pool"),
    ):
        status, reply = admin.request("POST", "tokens", {"name": "ann", "role": "viewer"} | order)
        assert (status in (400, 404), cause in reply["detail"]) == (True, True), reply
    secret = admin.cli("token", "create", "ann", "--only-pool", "alien", user="root").stdout.strip()
    headers = {"Authorization": f"Bearer {secret}"}
    whoami = eventually(lambda: site.front.request("GET", "whoami", headers=headers)[1].get("only_pool"), interval=0.5)
    assert whoami == "alien"
    listed = Shell(tmp_path, NODEWARD_URL=site.front.url, NODEWARD_TOKEN=secret).json("nodes")
    assert [each["name"] for each in listed["items"]] == ["alien01", "alien02", "alien03"]


@pytest.mark.slow
def test_the_cli_works_with_a_pools_token(site, tmp_path):
    shell = Shell(tmp_path, NODEWARD_URL=site.front.url, NODEWARD_TOKEN="team-token")
    for command in ("status", "explain mine03", "doctor", "report", "evidence mine03", "drain mine01 --dry-run"):
        assert site.leaks("team", shell.run(*command.split()).stdout) == []


@pytest.mark.slow
def test_the_dashboard_works_with_a_pools_token(site):
    with chromium() as browser, contextlib.closing(Tab(browser, site.front.url)) as tab:
        tab.go("token=team-token")
        expect(tab.page.locator(".me")).to_contain_text("only pool mine")
        for page in ("overview", "nodes", "node&node=mine03", "incidents", "operations", "activity", "tests", "report"):
            tab.go(f"cluster=prod&page={page}")
            tab.settle()
            assert site.leaks("team", tab.page.locator("main").inner_text()) == []
        tab.go("cluster=prod&page=node&node=mine01")
        tab.button("Cordon").click()
        tab.button("Cordon").click()
        eventually(lambda: [hold["actor"] for hold in site.leader.node("mine01")["holds"]] == ["team"])
