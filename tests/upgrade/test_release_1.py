"""The current programs take over from the first release. tests/data/release-1/README.md says what it left behind.

They are judged from outside: by their API, and by what the schedulers, the provider and the agents were asked.
"""

import contextlib
import json
import os
import shutil
import sqlite3
import subprocess

import pytest

from tests.rigs import slurm_releases
from tests.rigs.controller import CLUSTER
from tests.rigs.providers import Provider
from tests.rigs.site import Site, evictions, holds_annotation
from tests.rigs.tools import need
from tests.rigs.waiting import eventually
from tests.upgrade import scene
from tests.upgrade.scene import BUILT, DATA
from tests.upgrade.upgraded import MARKS, Upgraded, differences, fill_sqlite

pytestmark = pytest.mark.usefixtures("sandbox")

PROD = f"clusters/{CLUSTER}"
PHASES = {
    "draining": "diagnosing",
    "unanswered": "remediating",
    "failed-attempt": "diagnosing",
    "validating": "validating",
    "probation": "probation",
    "for-good": "failed",
    "not-for-good": "stalled",
    "returned": None,
    "asked-rung": "diagnosing",
    "train-gpu-1": "remediating",
}


@pytest.fixture(scope="module")
def kubernetes(_kubernetes):
    """Unlike the usual one, it is not reset before each test."""
    return _kubernetes


@pytest.fixture(scope="class")
def site(request, _sandbox, kubernetes, _slurm, tmp_path_factory):
    """One for all the tests of a class, since it takes seconds to set up."""
    _slurm.release = slurm_releases.DEFAULT  # an earlier test may have left another
    with contextlib.ExitStack() as stack:
        with _sandbox.network():
            site = Upgraded(request.param, _sandbox, kubernetes, _slurm, tmp_path_factory.mktemp("upgraded"), stack)
        yield site


def operations(answers, *, finished):
    found = {path: answer for path, answer in answers.items() if path.startswith("operations/")}
    return {path: each for path, each in found.items() if bool(each["finished_at"]) == finished}


def assert_history_is_whole(site):
    now = scene.read_api(site.controller)
    assert list(differences(operations(site.released, finished=True), now)) == []
    for path in (f"{PROD}/events", f"clusters/{BUILT}/events"):
        assert list(differences(site.released[path], now[path][: len(site.released[path])], path)) == []


def whoami(site, token):
    secret = (DATA / f"{token}.token").read_text().strip()
    return site.controller.request("GET", "whoami", user=None, headers={"Authorization": f"Bearer {secret}"})


def check(node, name):
    return next(each for each in node["checks"] if each["name"] == name)


def is_open_in_slurm(site, node):
    """It is NOT_RESPONDING for a moment after every UNDRAIN."""
    return (site.slurm.state(node) - {"NOT_RESPONDING"}, site.slurm.reason(node)) == ({"IDLE"}, "")


@pytest.mark.parametrize("site", ["sqlite", "postgres"], indirect=True, scope="class")
class TestInPlace:
    """Those that only look come first. Each of the others has nodes of its own, so any of them can run alone."""

    def test_clusters_pools_nodes_holds_mutes_and_tokens_are_as_the_release_showed_them(self, site):
        released = {path: each for path, each in site.released.items() if path.startswith(("clusters/", "tokens"))}
        released = {path: each for path, each in released.items() if not path.endswith(("/events", "/billing"))}

        def is_the_same():
            now = {path: site.controller.get(path) for path in released}
            for path, answer in released.items():  # a check's message is the agent's, and any other is made anew
                but = frozenset({"message"} if path.endswith("/automation") else ())
                assert list(differences(answer, now[path], path, but)) == []
            return True

        eventually(is_the_same, 15)

    def test_finished_operations_and_events_are_unchanged_to_the_word(self, site):
        assert_history_is_whole(site)

    def test_unfinished_operations_still_wait_for_the_same(self, site):
        def waits_for(operation):
            return sorted((each["node"], each["kind"], each["action"]) for each in operation["waiting_for"])

        def is_the_same():
            for path, released in operations(site.released, finished=False).items():
                now = site.controller.get(path)
                assert list(differences(released, now, path, frozenset({"message", "waiting_for"}))) == []
                assert waits_for(now) == waits_for(released)
            return True

        eventually(is_the_same, 15)

    def test_ages_and_expiries_go_on_from_where_the_release_stopped(self, site):
        def timers(get):
            holds = get(f"{PROD}/holds")["items"]
            expiring = (*holds, *get(f"{PROD}/automation")["mutes"])
            left = [each["expires_in_seconds"] for each in expiring if each["expires_in_seconds"]]
            return [hold["age_seconds"] for hold in holds] + [-seconds for seconds in left]

        passed = [now - then for then, now in zip(timers(site.released.get), timers(site.controller.get), strict=True)]
        assert 0 < min(passed) <= max(passed) < 300

    def test_node_hours_go_on_from_those_that_the_release_counted(self, site):
        def hours(get):
            return sum(each["node_hours"] for each in get(f"{PROD}/billing")["items"])

        assert hours(site.controller.get) > hours(site.released.get) > 0

    def test_no_mark_is_written_again_and_no_agent_or_provider_is_asked_to_act(self, site):
        """The one node that is under repair in Kubernetes only gains the annotations against scale-down."""
        assert (site.node_writes(), site.slurm_commands.updates()) == (["n3"], [])
        record = holds_annotation(site.kubernetes, "n3")
        assert [site.kubernetes.annotations("n3")[key] for key in record.pop("annotated")] == ["true", "true"]
        assert record == json.loads(MARKS["kubernetes"]["n3"]["annotations"]["nodeward/holds"])
        assert {node: agent.asked for node, agent in site.agents.items() if agent.asked} == {}
        assert {call["verb"] for call in site.provider.calls()} == {"list"}

    def test_a_token_is_accepted_and_a_revoked_one_is_not(self, site):
        status, identity = whoami(site, "ci")
        assert (status, identity["name"], identity["role"]) == (200, "ci", "operator")
        assert whoami(site, "revoked")[0] == 401

    def test_the_cli_finds_controller_token_and_cluster_in_its_context(self, site, tmp_path):
        shutil.copytree(DATA / "config", tmp_path / "config")
        context = tmp_path / "config/nodeward/contexts/east.toml"
        text = context.read_text().replace(scene.CONTEXT_URL, site.controller.url)
        context.write_text(text.replace(scene.CONTEXT_TOKEN_FILE, str(DATA / "ci.token")))
        env = {"PATH": os.defpath, "HOME": str(tmp_path), "XDG_CONFIG_HOME": str(tmp_path / "config")}

        shown = subprocess.run([need("nodeward"), "holds", "--json"], env=env, capture_output=True, timeout=60)
        assert shown.returncode == 0, shown.stderr
        assert list(differences(site.released[f"{PROD}/holds"], json.loads(shown.stdout))) == []

    def test_a_request_that_is_sent_again_with_its_key_gets_the_operation_that_it_began(self, site):
        for sent in json.loads((DATA / "keyed-requests.json").read_text()):
            how = {"user": sent["user"], "headers": {"Idempotency-Key": sent["key"]}}
            status, answer = site.controller.request("POST", sent["path"], sent["body"], **how)
            assert (status, answer.get("id")) == (202, sent["operation"]), answer
            assert site.controller.request("POST", sent["path"], sent["body"] | {"reason": "another"}, **how)[0] == 409

    def test_releasing_holds_takes_off_their_marks_and_leaves_the_cordon_that_was_there_before(self, site):
        kubernetes, released = site.kubernetes, json.loads(MARKS["kubernetes"]["n2"]["annotations"]["nodeward/holds"])
        site.controller.do("uncordon", "n2", hold="rma")
        assert list(differences(released | {"holds": released["holds"][1:]}, holds_annotation(kubernetes, "n2"))) == []
        assert site.slurm.reason("n2") == "nodeward: new fans, 4 h [burn-in]"

        site.controller.do("uncordon", "n2", hold="burn-in")
        assert (holds_annotation(kubernetes, "n2"), kubernetes.cordoned("n2")) == (None, True)
        assert is_open_in_slurm(site, "n2")

    def test_the_drain_finishes_once_its_pod_and_its_job_can_go(self, site):
        kubernetes, controller = site.kubernetes, site.controller
        assert (len(kubernetes.pods("n1")), site.slurm.job_state(site.job)) == (1, "RUNNING")
        kubernetes.api("DELETE", "/apis/policy/v1/namespaces/default/poddisruptionbudgets/web")
        site.slurm.run("scancel", str(site.job))

        assert controller.wait_for(site.under_way("drain"))["progress"] == {"done": 2, "total": 2}
        assert (kubernetes.pods("n1"), [call.code for call in evictions(kubernetes)].count(201)) == ([], 1)
        assert ("n1" in site.node_writes(), site.slurm_updates("n1"), site.slurm_updates("n4")) == (False, [], [])

        controller.wait_for(controller.post(f"{PROD}/uncordon", nodes=["n1", "n4"], user="alice"))
        assert (holds_annotation(kubernetes, "n1"), kubernetes.cordoned("n1")) == (None, False)
        assert (site.slurm_updates("n1"), site.slurm_updates("n4")) == (["UNDRAIN"], ["UNDRAIN"])

    def test_the_repair_finishes_after_the_reboot_that_the_release_asked_for(self, site):
        machine = site.machine("n5")
        machine.reboot()
        site.upgrade_agent(machine)

        site.controller.wait_for(site.under_way("repair"))
        assert (site.agents["n5"].asked, machine.actions) == ([], ["validate"])
        assert (site.controller.holds("n5"), site.slurm_updates("n5")) == ([], ["UNDRAIN"])
        assert site.controller.dropped("malformed") == 0  # the released agent has said goodbye

    def test_the_roll_finishes_with_released_agents_and_does_no_node_twice(self, site):
        site.agents["n7"].finish_action()

        assert site.controller.wait_for(site.under_way("roll"))["progress"] == {"done": 3, "total": 3}
        work = {node: [each for each in site.agents[node].asked if each != "measure"] for node in ("n6", "n7", "n8")}
        assert work == {"n6": [], "n7": ["validate"], "n8": ["site-upgrade", "validate"]}
        assert [site.agents[node].asked[-3:] for node in ("n7", "n8")] == [["measure", "validate", "measure"]] * 2
        assert [site.slurm_updates(node) for node in work] == [[], ["UNDRAIN"], ["DRAIN", "UNDRAIN"]]

    def test_a_released_agent_is_cleared_by_its_receipt_and_its_automatic_hold_ends(self, site):
        site.controller.do("clear", "n9")

        site.controller.node_shows("n9", status="running", health="ok", holds=[])
        assert site.agents["n9"].asked.count("clear") == 1
        eventually(lambda: is_open_in_slurm(site, "n9"))

    def test_the_current_agent_keeps_the_latch_and_the_node_stays_with_a_person_until_they_mend_it(self, site):
        controller, machine = site.controller, site.machine("n3", gpus=2)
        shutil.copytree(DATA / "agent", machine.state)  # its kernel log is empty, so only these tell of the Xid
        (machine.folder / "lustre.fails").touch()  # it is muted, and tells this agent's report from the released one's
        site.upgrade_agent(machine)
        latched = check(site.released[f"{PROD}/nodes/n3"], "kernel")
        assert (latched["fatal"], [finding["code"] for finding in latched["findings"]]) == (True, [48])

        def is_still_latched():
            node = controller.node("n3")
            assert list(differences(latched, check(node, "kernel"), but=frozenset({"message"}))) == []
            return check(node, "lustre")["status"] == "fail"

        eventually(is_still_latched)
        controller.do("clear", "n3")
        controller.node_shows("n3", health="ok")
        site.slurm_commands.wait_for_calls(more=7)  # longer than its probation
        assert (controller.holds("n3"), machine.actions, site.slurm_updates("n3")) == (["auto"], [], [])

        controller.do("repair", "n3")
        assert (site.agents["n3"].asked, machine.actions) == ([], ["validate"])
        assert (holds_annotation(site.kubernetes, "n3"), site.kubernetes.cordoned("n3")) == (None, False)
        assert is_open_in_slurm(site, "n3")

    def test_a_machine_that_the_release_had_made_is_still_ours_to_destroy(self, site):
        newest = site.released[f"clusters/{BUILT}/nodes/train-gpu-2"]
        site.controller.wait_for(site.controller.post(f"clusters/{BUILT}/pools/gpu/scale", count=1))

        assert [call["id"] for call in site.provider.calls("destroy")] == [newest["machine_id"]]
        assert (site.provider.nodes(), site.provider.calls("create")) == (["train-gpu-1"], [])


@pytest.mark.parametrize("site", ["backup"], indirect=True, scope="class")
class TestAsABackup:
    def test_history_and_tokens_are_restored(self, site):
        assert_history_is_whole(site)
        assert (whoami(site, "ci")[0], whoami(site, "revoked")[0]) == (200, 401)

    def test_what_was_under_way_is_cancelled_and_automation_only_observes(self, site):
        states = {site.controller.get(path)["state"] for path in operations(site.released, finished=False)}
        assert (states, site.controller.get(f"{PROD}/automation")["mode"]) == ({"cancelled"}, "observe")

    def test_every_hold_stays_for_good_and_nothing_is_opened_or_destroyed(self, site):
        released, now = site.released[f"{PROD}/holds"]["items"], site.controller.get(f"{PROD}/holds")["items"]
        for before, after in zip(released, now, strict=True):
            but = {"expires_in_seconds"} | ({"reason"} if before["node"] == "n5" else set())  # it now needs a person
            assert (list(differences(before, after, but=frozenset(but))), after["expires_in_seconds"]) == ([], None)
        assert [node for node in MARKS["slurm"] if "DRAIN" not in site.slurm.state(node)] == []
        assert [node for node in MARKS["kubernetes"] if not site.kubernetes.cordoned(node)] == []
        path = f"clusters/{BUILT}/pools"
        assert list(differences(site.released[path], site.controller.get(path))) == []
        assert {call["verb"] for call in site.provider.calls()} == {"list"}


def test_a_repair_that_was_stopped_at_any_point_keeps_its_hold_and_its_operation(
    slurm, slurm_commands, broker, tmp_path
):
    """Slurm lists none of its nodes, and no agent reports, so nothing moves on."""
    with Provider(tmp_path) as provider:
        tables = f'{provider.table()}[clusters.{BUILT}]\nprovider = "lab"\n'
        tables += f'slurm = {{conf = "{slurm.conf}", poll_interval = "300ms"}}\nautomation.mode = "repair"\n'
        controller = Site(tmp_path, broker.url, tables, slurm_commands.env)
        scene.keep_history(controller)
        fill_sqlite(controller.database, (DATA / "repairs.sql").read_text())
        with contextlib.closing(sqlite3.connect(controller.database)) as database:
            intents = {
                node: json.loads(text) for node, text in database.execute("SELECT node, document FROM node_intents")
            }
            finished = dict(database.execute("SELECT id, finished FROM operations WHERE parent IS NULL"))

        with controller:
            slurm_commands.wait_for_calls(more=5)
            for node, intent in intents.items():
                holds = [(hold["name"], hold["reason"]) for hold in controller.node(node, BUILT)["holds"]]
                assert holds == [(hold["name"], hold["reason"]) for hold in intent["holds"]]
            assert {each["id"]: bool(each["finished_at"]) for each in controller.get("operations")["items"]} == finished
            assert {node: controller.node(node, BUILT)["repair_phase"] for node in PHASES} == PHASES
