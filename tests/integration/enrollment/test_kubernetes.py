"""Enrolment against a real API server, with real Mosquitto over mutual TLS."""

import psutil
import pytest
import yaml

from tests.rigs import REPOSITORY
from tests.rigs.enrollment import SigningSite, refusal
from tests.rigs.kubernetes import manifests
from tests.rigs.postgres import Postgres
from tests.rigs.site import apply_rbac, cluster_table
from tests.rigs.waiting import eventually

ACCOUNT = 'service_account = "default/agent"'


@pytest.fixture
def tables(kubernetes):
    apply_rbac(kubernetes)
    for manifest in yaml.safe_load_all((REPOSITORY / "deploy/rbac-enroll.yaml").read_text()):
        kubernetes.create(manifest)
    kubernetes.kubectl("create", "serviceaccount", "agent")
    return cluster_table(kubernetes={"kubeconfig": kubernetes.nodeward_kubeconfig})


@pytest.fixture
def postgres(sandbox):
    with Postgres() as postgres:
        yield postgres


def token_of(kubernetes, pod=None, account="agent", audiences=("nodeward",)):
    """As a kubelet asks for one that it projects."""
    spec = {"audiences": audiences, "boundObjectRef": pod and {"kind": "Pod", "name": pod}}
    path = f"/api/v1/namespaces/default/serviceaccounts/{account}/token"
    return kubernetes.api("POST", path, {"spec": spec})["status"]["token"]


def test_a_pods_token_gets_its_own_nodes_certificate_and_no_other(kubernetes, pki, broker, tables, tmp_path):
    kubernetes.create(manifests.pod("ours", "n1", serviceAccountName="agent"))
    kubernetes.create(manifests.pod("job", "n1"))
    token = token_of(kubernetes, "ours")
    with SigningSite(tmp_path / "site", pki, broker, tables, ACCOUNT) as site:
        with site.agent(tmp_path / "n1", "n1", token) as agent:
            site.agent_is("n1", "reporting")
            assert not [each.path for each in psutil.Process(agent.pid).memory_maps() if "cryptography" in each.path]
        assert "Reloading" not in broker.output()
        assert (tmp_path / "n1/state/enrollment/node.pem").stat().st_mode & 0o777 == 0o600

        assert refusal(site.enroll("n2", token)) == (403, "other_node")
        assert refusal(site.enroll("n1", token, cluster="other")) == (401, "token_unknown")
        assert refusal(site.enroll("n1", token_of(kubernetes))) == (403, "no_pod")
        assert refusal(site.enroll("n1", token_of(kubernetes, "job", "default"))) == (403, "other_account")
        for other in (token_of(kubernetes, "ours", audiences=()), token[:-8] + "A" * 8, "root-token"):
            assert refusal(site.enroll("n1", other)) == (401, "token_unknown")
        assert site.request("GET", "clusters", headers={"Authorization": f"Bearer {token}"})[0] == 401
        review = kubernetes.api("POST", "/apis/authentication.k8s.io/v1/tokenreviews", {"spec": {"token": token}})
        assert not review["status"].get("authenticated"), "it must be no credential for Kubernetes"

        kubernetes.kubectl("delete", "pod", "ours", "--force")
        eventually(lambda: site.enroll("n1", token)[0] in (401, 403))
        assert token not in site.output() + agent.output()


def test_two_controllers_take_a_join_token_only_from_the_nodes_address_and_share_revocations(
    kubernetes, pki, broker, tables, postgres, tmp_path
):
    url, own, neighbours = postgres.new_database(), "192.0.2.1", "192.0.2.2"  # the rig's, on its own loopback
    with SigningSite(tmp_path / "leader", pki, broker, tables, postgres=url) as leader:
        leader.wait_until_ready()
        with SigningSite(tmp_path / "standby", pki, broker, tables, postgres=url) as standby:
            for site in (leader, standby):
                assert site.enroll("n1", source=own)[0] == 200
                assert refusal(site.enroll("n1", source=neighbours)) == (403, "other_address")
                claimed = {"X-Forwarded-For": own, "Forwarded": f"for={own}", "Nodeward-Relayed": "1"}
                assert refusal(site.enroll("n1", headers=claimed)) == (403, "other_address")
                assert refusal(site.enroll("n9", source=own)) == (403, "not_listed")
            assert [each["address"] for each in standby.get("clusters/prod/certificates")["items"]] == [own, own]

            standby.post("clusters/prod/certificates/revoke", nodes=["n1"])
            assert {refusal(site.enroll("n1", source=own)) for site in (leader, standby)} == {(403, "revoked")}
            assert standby.complaints() == []


def test_the_doctor_names_a_missing_right(kubernetes, pki, broker, tmp_path):
    apply_rbac(kubernetes)
    site = SigningSite(tmp_path, pki, broker, cluster_table(kubernetes={"kubeconfig": kubernetes.nodeward_kubeconfig}))
    site.config.write_text(site.config.read_text().replace('join_token_file = "join.token"', ""))
    with site:
        status, reply = site.enroll("n1", token_of(kubernetes, account="default"))
        assert (status, "nodeward doctor" in reply["detail"]) == (503, True)
        assert ["rbac-enroll.yaml" in each for each in site.complaints()] == [True]
