import yaml

from nodeward_common import __version__
from nodeward_controller.schedulers.kubernetes.rights import RIGHTS, TO_TELL_OWNERS, Right
from tests.rigs import REPOSITORY
from tests.rigs.controller import Controller
from tests.rigs.fleet import Fleet
from tests.rigs.waiting import eventually


def troubles(controller):
    return [(each["area"], each["message"]) for each in controller.get("doctor")["items"] if each["status"] != "ok"]


def test_the_rights_that_are_asked_about_are_those_that_are_deployed():
    deployed = {
        Right(verb, resource, group, manifest["metadata"].get("namespace", ""))
        for manifest in yaml.safe_load_all((REPOSITORY / "deploy/rbac.yaml").read_text())
        for rule in manifest.get("rules", ())
        for group in rule["apiGroups"]
        for resource in rule["resources"]
        for verb in rule["verbs"]
    }
    assert {*RIGHTS, *TO_TELL_OWNERS} == deployed


def test_the_doctor_names_a_missing_agent_a_missing_right_and_a_dead_broker(cluster, broker, start_controller):
    controller = start_controller()
    with Fleet(broker.url, ["n1", "n2"]):
        eventually(lambda: troubles(controller) == [("agents", "1 node with no agent: n3")], interval=0.5)
        with Fleet(broker.url, ["n3"]):
            eventually(lambda: troubles(controller) == [], interval=0.5)
            areas = [each["area"] for each in controller.get("doctor")["items"]]
            assert areas == ["broker", "database", "api", "config", "kubernetes", "slurm", "agents"]
            cluster.kubernetes.forbid_events()
            lack = ("kubernetes", "the controller may not create events in default; apply deploy/rbac.yaml")
            eventually(lambda: troubles(controller) == [lack], interval=0.5)
    broker.kill()
    eventually(lambda: broker.url in dict(troubles(controller)).get("broker", ""), interval=0.5)


def test_the_doctor_names_twins_old_agents_and_what_does_not_answer(broker, tmp_path, monkeypatch):
    monkeypatch.setattr("nodeward_agent.reporter.__version__", "0.0.1")
    (tmp_path / "token").write_text("x")
    tables = f"""
        [providers.lab]
        kind = "exec"
        command = ["sh", "-c", "echo no quota >&2; exit 1"]
        [clusters.prod]
        provider = "lab"
        slurm = {{rest_url = "http://127.0.0.1:{broker.port}", user = "slurm", token_file = "token"}}
    """
    with (
        Controller(tmp_path, broker.url, tables) as controller,
        Fleet(broker.url, ["n1"]),
        Fleet(broker.url, ["n1"]),
    ):
        eventually(lambda: controller.request("GET", "clusters/prod/nodes/n1")[1].get("agent", {}).get("conflict"))
        found = troubles(controller)
    assert ("agents", "1 node whose name two machines report under: n1") in found
    assert ("agents", f"1 node with agent 0.0.1, while the controller is {__version__}: n1") in found
    assert "no quota" in dict(found)["provider"]
    assert str(broker.port) in dict(found)["slurm"]
