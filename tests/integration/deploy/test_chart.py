"""What the Helm chart renders, and what an API server makes of it. tests/helm/live.py runs it with the real image."""

import json
import subprocess
import tomllib

import pytest
import yaml

from nodeward_agent.config import AgentConfig
from nodeward_common import __version__
from nodeward_common.config import load_config
from nodeward_controller.config import ControllerConfig
from tests.rigs import REPOSITORY
from tests.rigs.pki import Pki
from tests.rigs.tools import need
from tests.rigs.waiting import eventually

CHART = REPOSITORY / "deploy/helm/nodeward"
OUTSIDE = {
    "image": {"repository": "registry.example.com:5000/sre/nodeward", "tag": 20270101, "pullSecrets": ["pull"]},
    "cluster": "east.1",
    "controller": {"secrets": ["slack.hook"], "hosts": ["nodeward.example.com", "2001:db8::1"]},
    "volume": {"storageClass": "fast"},
    "service": {"type": "LoadBalancer", "annotations": {"internal": "true"}},
    "database": {"url": "postgresql://nodeward@db.example.com:5432/nodeward", "passwordSecret": "db"},
    "broker": {"url": "mqtts://broker.example.com:8883"},
    "ca": {"secret": "our-ca"},
    "rbac": dict.fromkeys(yaml.safe_load((CHART / "values.yaml").read_text())["rbac"], True),
}


def helm(*arguments, values=None):
    command = [need("helm"), *arguments, CHART, "--namespace=health", "--values=-"]
    return subprocess.run(command, input=yaml.safe_dump(values or {}), capture_output=True, text=True)


def render(**values):
    done = helm("template", "nodeward", values=values)
    assert done.returncode == 0, done.stderr
    return list(filter(None, yaml.load_all(done.stdout, yaml.CSafeLoader)))


def find(objects, kind, name):
    (found,) = (each for each in objects if (each["kind"], each["metadata"]["name"]) == (kind, name))
    return found


def config(objects, part):
    return find(objects, "ConfigMap", f"nodeward-{part}")["data"][f"{part}.toml"]


def pod(objects, part):
    kind = "DaemonSet" if part == "agent" else "Deployment"
    return find(objects, kind, f"nodeward-{part}")["spec"]["template"]


def test_the_chart_passes_helms_lint_and_names_this_versions_image():
    assert (done := helm("lint", "--strict")).returncode == 0, done.stdout
    assert pod(render(), "agent")["spec"]["containers"][0]["image"] == f"nodeward:{__version__}"


@pytest.mark.parametrize("values", [{}, OUTSIDE], ids=["default", "outside"])
def test_both_programs_take_their_configs_with_the_files_that_their_pods_have(tmp_path, values):
    objects = render(**values)
    Pki(tmp_path / "pki").run("init", "--api=nodeward.health.svc")
    for name in ("ca/ca.crt", "token/token"):
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_text((tmp_path / "pki/ca.crt").read_text())

    def load(part, model, folder):
        (path := tmp_path / f"{part}.toml").write_text(config(objects, part).replace(folder, str(tmp_path)))
        return load_config(path, model)

    agent = load("agent", AgentConfig, "/etc/nodeward")
    controller = load("controller", ControllerConfig, "/var/lib/nodeward")

    assert agent.broker.uses_tls
    assert agent.enroll.url == ("https://nodeward.health.svc:8470",)
    assert list(controller.clusters) == [agent.cluster]
    assert controller.clusters[agent.cluster].automation.mode == "observe"
    assert controller.enroll.service_account == f"health/{pod(objects, 'agent')['spec']['serviceAccountName']}"


def test_an_outside_broker_and_database_take_the_place_of_the_charts():
    objects = render(**OUTSIDE)

    spec, settings = pod(objects, "controller")["spec"], tomllib.loads(config(objects, "controller"))
    (container,) = spec["containers"]
    assert container["image"] == "registry.example.com:5000/sre/nodeward:20270101"
    assert (settings["broker"]["url"], settings["database"]) == (OUTSIDE["broker"]["url"], OUTSIDE["database"]["url"])
    assert "--broker=broker.example.com" in spec["initContainers"][0]["args"]
    assert [port["name"] for port in find(objects, "Service", "nodeward")["spec"]["ports"]] == ["https"]


def test_a_sites_config_comes_through_as_it_was_written():
    script = {"name": "fs", "command": ["sh", "-c", 'test -d "/a b" && echo <é> \\ 😀\n'], "env": {"A.B": "1"}}
    checks = {"gpu": {"expected": 8, "max_corrected_errors": 20_000_000, "timeout": 2.5}, "scripts": [script]}

    written = tomllib.loads(config(render(agent={"config": {"checks": checks}}), "agent"))["checks"]

    assert json.dumps({key: written[key] for key in checks}, sort_keys=True) == json.dumps(checks, sort_keys=True)
    assert written["host"] == {"enabled": False}


def test_a_patch_merges_into_a_pod():
    limits = {"name": "agent", "resources": {"limits": {"memory": "1Gi"}}}
    tolerations = [{"key": "nvidia.com/gpu", "operator": "Exists"}]
    patch = {"containers": [limits], "tolerations": tolerations, "hostPID": False, "priorityClassName": None}

    spec, usual = pod(render(agent={"pod": patch}), "agent")["spec"], pod(render(), "agent")["spec"]

    usual["containers"][0]["resources"]["limits"]["memory"] = "1Gi"
    del usual["priorityClassName"]
    assert spec == usual | {"tolerations": tolerations, "hostPID": False}


def test_a_change_restarts_only_the_pods_that_it_concerns_and_a_second_rendering_none():
    first, changed = render(), render(mode="cordon")

    assert render() == first
    assert [pod(first, part) == pod(changed, part) for part in ("agent", "controller")] == [True, False]


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"mode": "fix"}, "mode"),
        ({"modes": "drain"}, "modes"),
        ({"cluster": "east/1"}, "cluster"),
        ({"image": {"repository": "example.com/nodeward:1"}}, "repository"),
        ({"image": {"tag": 1.10}}, "tag"),
        ({"broker": {"url": "mqtt://broker:1883"}}, "url"),
        ({"controller": {"hosts": ["https://example.com"]}}, "hosts"),
        ({"agent": {"config": {"node": "n1"}}}, "node"),
        ({"database": {"url": "mysql://db/nodeward"}}, "url"),
        ({"database": {"url": "postgresql://nodeward:hunter2@db/nodeward"}}, "passwordSecret"),
        ({"database": {"url": "postgresql://db/nodeward?user=nodeward&password=hunter2"}}, "passwordSecret"),
    ],
)
def test_a_bad_value_is_refused_by_its_name(values, named):
    done = helm("template", "nodeward", values=values)

    assert (done.returncode, done.stdout) == (1, "")
    assert named in done.stderr


def test_the_rights_are_those_of_the_rbac_files_and_the_optional_ones_are_off():
    files = (REPOSITORY / "deploy").glob("rbac*.yaml")
    roles = [each for file in files for each in yaml.safe_load_all(file.read_text()) if "rules" in each]
    everything, usual = render(rbac=OUTSIDE["rbac"]), render()

    for role in roles:
        assert role["rules"] in [each.get("rules") for each in everything]
    granted = {verb for each in usual for rule in each.get("rules", ()) for verb in rule["verbs"]}
    assert "delete" not in granted
    assert not any("sunk" in each["metadata"]["name"] for each in usual)
    subjects = [subject for each in everything for subject in each.get("subjects", ())]
    account = {"kind": "ServiceAccount", "name": "nodeward-controller", "namespace": "health"}
    assert subjects == [account] * len(subjects)


def test_kubernetes_takes_the_chart_and_its_volume_outlasts_it(kubernetes):
    """Its pods cannot start here, as they have no image."""
    kubernetes.kubectl("create", "namespace", "health")
    for values in ({}, OUTSIDE):
        objects = [each for each in render(**values) if each["metadata"].get("namespace") != "nodeward-tests"]
        dry_run = ("apply", "--dry-run=server", "--validate=strict", "--warnings-as-errors", "--filename=-")
        kubernetes.kubectl(*dry_run, stdin=yaml.safe_dump_all(objects))

    kubernetes.helm("install", "nodeward", CHART, "--namespace=health", "--set=image.pullPolicy=Never")
    eventually(lambda: len(kubernetes.pods()) == 4, timeout=90)

    strict = {"name": "strict", "labels": {"pod-security.kubernetes.io/enforce": "restricted"}}
    kubernetes.create({"apiVersion": "v1", "kind": "Namespace", "metadata": strict})
    kubernetes.kubectl("create", "serviceaccount", "nodeward-controller", "--namespace=strict")
    controller = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "c", "namespace": "strict"}}
    kubernetes.create(controller | {"spec": pod(render(), "controller")["spec"]})

    kubernetes.helm("uninstall", "nodeward", "--namespace=health")
    claim = kubernetes.api("GET", "/api/v1/namespaces/health/persistentvolumeclaims/nodeward-controller")
    assert "deletionTimestamp" not in claim["metadata"]
