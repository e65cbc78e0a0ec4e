"""Credentials that expire. The tokens are real ones of service accounts, and end when their account is deleted."""

import json
import shutil
import sys
from datetime import UTC, datetime
from urllib.parse import urlsplit

import pytest

from tests.rigs.site import cluster_table
from tests.rigs.tools import need
from tests.rigs.waiting import eventually

ACCOUNTS = "/api/v1/namespaces/default/serviceaccounts"
MOUNT_SECRETS = """
mount -t tmpfs tmpfs /var/run/ && mkdir -p /var/run/secrets/kubernetes.io || exit
ln -s "$0" /var/run/secrets/kubernetes.io/serviceaccount && exec "$@"
"""
PLUGIN = """
import json, pathlib, sys
token = pathlib.Path(sys.argv[1]).read_text() or sys.exit("the login service is down")
version = "client.authentication.k8s.io/v1"
print(json.dumps({"apiVersion": version, "kind": "ExecCredential", "status": {"token": token}}))
"""


def new_token(kubernetes, account):
    kubernetes.create({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": account}})
    kubernetes.grant("nodeward", f"system:serviceaccount:default:{account}")
    return kubernetes.api("POST", f"{ACCOUNTS}/{account}/token", {"spec": {}})["status"]["token"]


def kubeconfig(kubernetes, token_file, kind):
    plugin = {
        "apiVersion": "client.authentication.k8s.io/v1",
        "command": sys.executable,
        "args": ["-c", PLUGIN, str(token_file)],
        "interactiveMode": "Never",
    }
    config = json.loads(kubernetes.nodeward_kubeconfig.read_text())
    config["users"][0]["user"] = {"exec": plugin} if kind == "exec" else {"tokenFile": str(token_file)}
    path = token_file.with_name("kubeconfig")
    path.write_text(json.dumps(config))
    return path


def move_into_a_pod(controller, kubernetes, secrets):
    """Restart it with no kubeconfig, but with the files and variables that a pod gets."""
    controller.kill()
    shutil.copy(kubernetes.ca_file, secrets / "ca.crt")
    server = urlsplit(kubernetes.url)
    controller.env |= {"KUBERNETES_SERVICE_HOST": server.hostname, "KUBERNETES_SERVICE_PORT": str(server.port)}
    controller.command[:0] = [need("unshare"), "--mount", "sh", "-c", MOUNT_SECRETS, str(secrets)]
    controller.configure(cluster_table(kubernetes={}))
    controller.start().wait_until_ready()


@pytest.mark.parametrize("kind", ["exec", *(pytest.param(kind, marks=pytest.mark.slow) for kind in ("file", "pod"))])
def test_a_token_that_has_ended_is_renewed(kubernetes, start_controller, tmp_path, kind):
    token_file = tmp_path / "token"
    token_file.write_text(old := new_token(kubernetes, "old"))
    controller = start_controller(kubernetes={"kubeconfig": kubeconfig(kubernetes, token_file, kind)})
    if kind == "pod":
        move_into_a_pod(controller, kubernetes, tmp_path)

    started = datetime.now(UTC)  # a slow start is a warning too
    token_file.write_text(new_token(kubernetes, "new"))
    kubernetes.api("DELETE", f"{ACCOUNTS}/old")
    ask = (f"--token={old}", "get", "--raw=/api")
    eventually(lambda: not kubernetes.kubectl(*ask, check=False))  # the server remembers a token for ten seconds

    controller.do("cordon", "n1")
    assert kubernetes.cordoned("n1")
    assert kubernetes.audit.writes("system:serviceaccount:default:new")[0].name == "n1"
    statuses = controller.events("cluster.status", since=started)
    assert [event for event in statuses if event["data"]["cluster_status"] == "warning"] == []


@pytest.mark.slow
def test_a_plugin_that_fails_is_named_and_run_again(kubernetes, start_controller, tmp_path):
    token_file = tmp_path / "token"
    token_file.write_text("")
    controller = start_controller(kubernetes={"kubeconfig": kubeconfig(kubernetes, token_file, "exec")}, ready=False)
    controller.cluster_shows("kubernetes", quoting="the login service is down", status="warning")

    token_file.write_text(kubernetes.tokens["nodeward"])
    controller.wait_until_ready()


def test_a_controller_acts_as_the_user_that_its_kubeconfig_impersonates(kubernetes, start_controller, tmp_path):
    config = json.loads(kubernetes.admin_kubeconfig.read_text())
    config["users"][0]["user"] |= {
        "as": "nodeward",
        "as-uid": "7",
        "as-groups": ["sre", "on call"],
        "as-user-extra": {"acme.com/team": ["a", "b"]},
    }
    (path := tmp_path / "kubeconfig").write_text(json.dumps(config))
    began = kubernetes.audit.mark()
    start_controller(kubernetes={"kubeconfig": path}).do("cordon", "n1")
    kubernetes.kubectl(f"--kubeconfig={path}", "cordon", "n2")

    def acted_as(node):
        lines = kubernetes.audit.path.read_bytes()[began:].split(b"\n")[1:-1]
        patches = (event for event in map(json.loads, lines) if event["verb"] == "patch")
        return next((each.get("impersonatedUser") for each in patches if each["objectRef"]["name"] == node), None)

    assert eventually(lambda: acted_as("n1")) == eventually(lambda: acted_as("n2"))
    assert acted_as("n1")["extra"] == {"acme.com/team": ["a", "b"]}
