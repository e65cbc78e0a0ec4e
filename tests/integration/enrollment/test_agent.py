"""A real agent that enrols by join token on real Slurm, through its certificate's whole life."""

import json
import shutil
from datetime import timedelta

from nodeward.pki.folder import open_folder
from nodeward_common.pki.validity import Validity
from tests.rigs.agents import agent_daemon, write_config
from tests.rigs.enrollment import JOIN_TOKEN, refusal
from tests.rigs.pki import use_credentials
from tests.rigs.waiting import eventually


def test_it_renews_by_itself_and_a_renewal_that_fails_is_warned_of(new_site, broker, tmp_path):
    held = tmp_path / "n1/state/enrollment/node.pem"
    with (
        new_site('lifetime = "12s"') as site,
        site.agent(tmp_path / "n1", "n1", urls=["https://127.0.0.1:9", site.url]),
    ):
        site.agent_is("n1", "reporting")
        first_key = held.read_text().partition("PRIVATE KEY")[2]
        site.join_token_file.write_text("another-token-of-enough-length")

        eventually(lambda: site.metrics()["node_certificates_expiring", "prod"] == 1, timeout=60)
        assert any("1 node whose certificate expires soon" in each for each in site.complaints())
        assert site.node("n1")["agent"]["state"] == "reporting"

        site.join_token_file.write_text(f"another-token-of-enough-length\r\n{JOIN_TOKEN}\r\n")
        eventually(lambda: site.metrics()["node_certificates_expiring", "prod"] == 0, timeout=90)
        assert held.read_text().partition("PRIVATE KEY")[2] != first_key
        assert "Reloading" not in broker.output()


def test_revoking_silences_it_and_after_reinstating_only_its_new_key_works(new_site, pki, broker, tmp_path):
    held = tmp_path / "n1/state/enrollment/node.pem"
    with new_site() as site, site.agent(tmp_path / "n1", "n1") as agent:
        site.agent_is("n1", "reporting")
        old = held.read_text()
        assert site.cli("certificate", "revoke", "n1,n11").returncode == 2
        assert site.request("POST", "clusters/prod/certificates/revoke", {"nodes": ["n1"]}, user="alice")[0] == 403
        assert site.cli("certificate", "revoke", "n1", "--reason=stolen").stdout == "revoked n1\n"

        site.agent_is("n1", "silent")
        assert site.dropped("revoked") > 0
        assert [(each["actor"], each["node"]) for each in site.events("node.revoked")] == [("root", "n1")]
        site.stop()
        site.start()
        assert refusal(site.enroll("n1")) == (403, "revoked")
        assert site.cli("certificate", "list").stdout.split()[4::2] == ["n1", "revoked"]
        assert site.cli("certificate", "reinstate", "n1").returncode == 3

        assert len(json.loads(site.cli("pki", "sync", f"--dir={pki.path}", "--json").stdout)["items"]) == 1
        broker.stop()
        broker.start()
        eventually(lambda: "cannot enrol" in agent.output() and "n1 is revoked" in agent.output(), timeout=90)
        assert site.cli("certificate", "reinstate", "n1", "--force").returncode == 0
        site.agent_is("n1", "reporting")
        assert held.read_text() != old
        assert [bool(each["revoked_at"]) for each in site.get("clusters/prod/certificates")["items"]] == [False, True]


def test_it_starts_without_the_controller_but_never_on_anothers_certificate(new_site, tmp_path):
    with new_site() as site:
        with site.agent(tmp_path / "n1", "n1"):
            site.agent_is("n1", "reporting")
        shutil.copytree(tmp_path / "n1/state", tmp_path / "clone/state")
        with site.agent(tmp_path / "clone", "n2"):
            site.agent_is("n2", "reporting")
        assert Validity.of_file(tmp_path / "clone/state/enrollment/node.pem").common_name == "prod/nodes/n2"
    with site.agent(tmp_path / "n1", "n1") as agent:
        eventually(lambda: agent.output().count("connected to the broker") == 2)


def test_each_certificate_made_by_hand_is_warned_of_until_it_is_renewed(new_site, pki, broker, tmp_path):
    def issue(days, *holders):
        with open_folder(pki.path) as folder:
            folder.issue([folder.ledger.entry(*each) for each in holders], timedelta(days))
        broker.stop()
        broker.start()

    issue(5, ("broker",), ("controller",), ("api",), ("n1", "prod"))
    config = write_config(tmp_path, broker=broker, top='cluster = "prod"')
    use_credentials(config, pki.node("n1"))
    with new_site() as site, agent_daemon(config):
        eventually(lambda: site.metrics()["node_certificates_expiring", "prod"] == 1, timeout=60)
        complaints = site.complaints()
        assert len(complaints) == 4
        assert all(words in "".join(complaints) for words in ("HTTPS", "the controller", "broker at", "1 node"))
        assert site.metrics()["certificates_expiring",] == 3

        issue(730, ("broker",), ("controller",))
        assert len(site.complaints()) == 2
        assert site.metrics()["certificates_expiring",] == 1
        assert site.metrics()["certificate_expiry_timestamp_seconds", "broker's CA"] > 0
