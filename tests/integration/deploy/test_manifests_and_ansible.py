"""What is under deploy/: the manifests on a real API server, and the Ansible role on a real systemd."""

import contextlib
import json
import re
import shutil
import subprocess

import pytest
import yaml

from nodeward_agent.config import AgentConfig
from nodeward_common.config import load_config
from nodeward_controller.config import ControllerConfig
from tests.rigs import REPOSITORY
from tests.rigs.pki import Pki
from tests.rigs.systemd import Systemd
from tests.rigs.tools import need
from tests.rigs.waiting import eventually

DEPLOY = REPOSITORY / "deploy"


@pytest.mark.parametrize(("part", "model"), [("agent", AgentConfig), ("controller", ControllerConfig)])
def test_a_manifests_config_is_valid_with_the_files_that_pki_makes(tmp_path, part, model):
    pki = Pki(tmp_path / "pki")
    pki.run("init", "--api=nodeward.nodeward.svc")
    pki.run("issue", "n1", "--cluster=prod")
    shutil.copytree(pki.path / "nodes/prod/n1", pki.path / "node")
    (pki.path / "controller/admin.token").write_text("secret")
    manifests = yaml.safe_load_all((DEPLOY / f"kubernetes/{part}.yaml").read_text())
    (text,) = (each["data"][f"{part}.toml"] for each in manifests if each["kind"] == "ConfigMap")
    (config := tmp_path / "config.toml").write_text(text.replace("/etc/nodeward", str(pki.path)))

    assert load_config(config, model).broker.uses_tls


@pytest.mark.slow
def test_kubernetes_takes_the_manifests_and_puts_an_agent_on_every_node(kubernetes):
    kubernetes.patch_node("n1", {"spec": {"unschedulable": True, "taints": [{"key": "any", "effect": "NoExecute"}]}})
    kubernetes.kubectl("apply", "--validate=strict", "--warnings-as-errors", "-k", DEPLOY)

    def pods(name):
        return [pod for pod in kubernetes.pods() if pod["metadata"]["name"].startswith(name)]

    eventually(lambda: {pod["spec"].get("nodeName") for pod in pods("nodeward-agent")} == {"n1", "n2", "n3"})
    (controller,) = eventually(lambda: pods("nodeward-controller"))

    account = f"--as=system:serviceaccount:nodeward:{controller['spec']['serviceAccountName']}"
    questions = ["patch nodes", "create pods --subresource=eviction", "create events.events.k8s.io", "delete pods"]
    answers = [kubernetes.kubectl("auth", "can-i", account, *each.split(), check=False).strip() for each in questions]
    assert answers == ["yes", "yes", "yes", "no"]

    strict = {"name": "strict", "labels": {"pod-security.kubernetes.io/enforce": "restricted"}}
    kubernetes.create({"apiVersion": "v1", "kind": "Namespace", "metadata": strict})
    kubernetes.kubectl("create", "serviceaccount", "nodeward-controller", "--namespace=strict")
    kubernetes.create(
        controller | {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "c", "namespace": "strict"}}
    )


def test_the_playbook_and_the_example_inventory_parse():
    command = [need("ansible-playbook"), "--syntax-check", "--inventory=inventory.example.yml", "site.yml"]
    done = subprocess.run(command, cwd=DEPLOY / "ansible", stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.slow
@pytest.mark.parametrize("enroll", [False, True], ids=["issued", "enrolling"])
def test_the_role_starts_an_agent_that_has_its_own_key(tmp_path, enroll):
    """The rig lends this checkout in place of the wheels."""
    variables = {
        "nodeward_cluster": "prod",
        "nodeward_broker_urls": ["mqtts://127.0.0.1:1", "mqtts://127.0.0.1:2"],
        "nodeward_agent_config": "heartbeat = 1\n[checks.kernel]\nenabled = false",
        "nodeward_enroll": enroll,
        "ansible_connection": "local",
        "ansible_become": False,
        "ansible_pipelining": True,
        "ansible_python_interpreter": "/usr/bin/python3",
        "ansible_remote_tmp": "/tmp/ansible",
    }
    (pki := Pki(tmp_path / "pki")).run("issue", "n1.example.com", "--cluster=prod")
    playbook = [need("ansible-playbook"), "/opt/nodeward/source/deploy/ansible/site.yml", "--skip-tags=packages"]
    with contextlib.closing(Systemd()) as host:
        for file in pki.node("n1.example.com").values():
            host.write(f"/tmp/site/{file.relative_to(tmp_path)}", file.read_text())
        host.write("/tmp/site/pki/ca.crt", (pki.path / "ca.crt").read_text())
        groups = {"nodeward_nodes": {"n1.example.com": variables}, "nodeward_controller": {"127.0.0.1": None}}
        host.write("/tmp/site/hosts.json", json.dumps({name: {"hosts": hosts} for name, hosts in groups.items()}))
        environment = ["env", "-i", "HOME=/tmp", "LANG=C.UTF-8", "PATH=/usr/sbin:/usr/bin:/sbin:/bin"]

        host.run(*environment, *playbook, "--inventory=/tmp/site/hosts.json", "--limit=nodeward_nodes")

        assert host.show("nodeward-agent", "UnitFileState") == "enabled"
        secret = "join.token" if enroll else "node.key"
        assert host.run("stat", "--format=%a %U", f"/etc/nodeward/node/{secret}") == "600 root\n"
        reports = ("reporting as node n1.example.com of cluster prod", *variables["nodeward_broker_urls"])
        for words in ("cannot enrol at https://127.0.0.1:8470", "Connection refused") if enroll else reports:
            eventually(lambda words=words: words in host.journal("--unit=nodeward-agent"))


def test_the_runbook_has_a_section_for_each_alert():
    groups = yaml.safe_load((DEPLOY / "monitoring/alerts.yaml").read_text())["groups"]
    sections = re.findall(r"^### (Nodeward\w+)$", (REPOSITORY / "docs/runbook.md").read_text(), re.MULTILINE)
    links = {rule["alert"]: rule["annotations"]["runbook"] for group in groups for rule in group["rules"]}
    assert links == {section: f"docs/runbook.md#{section.lower()}" for section in sections}
