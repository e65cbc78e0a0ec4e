"""`nodeward pki`, as far as its files show. Fault 8 tries them on a real broker."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from typer.testing import CliRunner

from nodeward.commands.pki import app
from nodeward_common.pki.ledger import Holder, Issued
from tests.rigs.pki import Pki
from tests.rigs.tools import need


@pytest.fixture
def pki(tmp_path):
    return Pki(tmp_path / "pki")


def issued(pki, *arguments):
    return [item["name"] for item in json.loads(pki.run(*arguments, "--json").stdout)["items"]]


def test_a_second_run_adds_what_is_missing_and_replaces_nothing(pki):
    assert issued(pki, "issue", "n[1-3]", "--cluster=prod") == ["n1", "n2", "n3"]
    before = {path: path.read_bytes() for path in pki.path.rglob("*") if path.suffix in (".key", ".crt", ".pem")}
    assert {path.stat().st_mode & 0o777 for path in before if path.suffix == ".key"} == {0o600}
    (lost := pki.node("n2")["cert_file"]).unlink()

    assert issued(pki, "init", "--broker=127.0.0.1") == []
    assert issued(pki, "issue", "n[1-4]", "--cluster=prod") == ["n2", "n4"]
    assert [path for path, content in before.items() if path.read_bytes() != content] == [lost]

    assert issued(pki, "init", "--api=nodeward.example.com") == ["api"]
    verify = [need("openssl"), "verify", "-x509_strict", "-CAfile", pki.path / "ca.crt"]
    as_server = [*verify, "-purpose", "sslserver"]
    subprocess.run(
        [*as_server, "-verify_hostname", "nodeward.example.com", pki.path / "controller/api.crt"], check=True
    )
    subprocess.run([*verify, "-purpose", "sslclient", lost], check=True)
    assert subprocess.run([*as_server, lost], capture_output=True).returncode != 0


def test_nodes_can_come_from_standard_input(pki):
    def piped(verb, names):
        arguments = [verb, "-", "--cluster=prod", "--json", "--dir", str(pki.path)]
        done = CliRunner().invoke(app, arguments, input=names, catch_exceptions=False)
        return [(item["name"], item["state"]) for item in json.loads(done.stdout)["items"]]

    assert piped("issue", "n[1-2]\nlogin\n") == [("n1", "valid"), ("n2", "valid"), ("login", "valid")]
    assert piped("revoke", "n2\n") == [("n2", "revoked")]


def test_revoking_reaches_renewed_certificates_and_only_reinstating_undoes_it(pki):
    def serial():
        return x509.load_pem_x509_certificate(pki.node("n1")["cert_file"].read_bytes()).serial_number

    serials = set()
    for _ in range(2):
        pki.run("issue", "n[1-2]", "--cluster=prod", "--renew")
        serials.add(serial())
    key = pki.node("n1")["key_file"].read_bytes()
    assert "nothing was revoked" in pki.run("revoke", "n2,n9", "--cluster=prod", exits=2).stderr
    pki.run("revoke", "n1", "--cluster=prod")

    assert "left out n1: revoked" in pki.run("issue", "n[1-2]", "--cluster=prod", "--renew").stderr
    entries = (pki.path / "broker/acl").read_text().split("\n\n")
    assert [entry for entry in entries if "n1" in entry] == ["user prod/nodes/n1\ntopic deny #"]
    assert issued(pki, "issue", "n[1-2]", "--cluster=prod", "--reinstate") == ["n1"]
    assert pki.node("n1")["key_file"].read_bytes() != key
    revoked = x509.load_pem_x509_crl((pki.path / "broker/crl.pem").read_bytes())
    assert ({entry.serial_number for entry in revoked}, len(serials)) == (serials, 2)


def test_commands_at_once_lose_no_node(pki):
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda rack: pki.run("issue", f"{rack}[1-100]", "--cluster=prod"), "abc"))
    assert (pki.path / "broker/acl").read_text().count("@prod") == 300


def test_bad_input_and_a_damaged_folder_change_nothing(pki):
    assert "is not a name" in pki.run("issue", "n1,../../x", "--cluster=prod", exits=2).stderr
    assert "scheme or port" in pki.run("init", "--broker=mqtts://b:8883", exits=2).stderr
    assert not (pki.path / "nodes").exists()
    key = (pki.path / "ca.key").read_bytes()
    (pki.path / "ca.crt").unlink()
    assert "ca.crt is missing" in pki.run("init", "--broker=b", exits=2).stderr
    assert (pki.path / "ca.key").read_bytes() == key


@pytest.mark.parametrize(("day", "state"), [(59, "valid"), (61, "due"), (90, "expired")])
def test_a_certificate_is_due_in_the_last_third_of_its_life(day, state):
    start = datetime(2030, 1, 1, tzinfo=UTC)
    holder = Holder(name="n1", certificates=[Issued(serial="1", issued_at=start, expires_at=start + timedelta(90))])
    assert holder.state(start + timedelta(day)) == state
