"""The controller's reading of a pki folder, and when a certificate is warned of."""

import subprocess
from datetime import UTC, datetime, timedelta

import pytest

from nodeward_common.config import ConfigError
from nodeward_common.pki.authority import PEM, dump_key, new_key
from nodeward_common.pki.validity import Validity
from nodeward_controller.enrollment.config import EnrollConfig
from nodeward_controller.enrollment.signer import Signer
from tests.rigs.tools import need


@pytest.fixture
def folder(tmp_path):
    """With an RSA CA, as Helm makes, and a key identifier that is no hash of the key."""
    options = "req -x509 -nodes -newkey rsa:2048 -keyout ca.key -out ca.crt -subj /CN=ca -days 10"
    options += " -addext subjectKeyIdentifier=0102 -addext authorityKeyIdentifier=none"
    subprocess.run([need("openssl"), *options.split()], cwd=tmp_path, check=True, capture_output=True)
    return tmp_path


def test_another_tools_ca_signs_and_no_certificate_outlasts_it(folder):
    signed, ca = Signer(EnrollConfig(pki_dir=folder)).sign("prod", "n1.example.com", new_key().public_key())
    (folder / "node.crt").write_bytes(signed.public_bytes(PEM))
    subprocess.run([need("openssl"), "verify", "-CAfile", "ca.crt", "node.crt"], cwd=folder, check=True)
    validity = Validity.of_file(folder / "node.crt")
    assert (validity.common_name, validity.expires_at) == ("prod/nodes/n1~example~com", ca.not_valid_after_utc)


@pytest.mark.parametrize(
    ("file", "content", "cause"),
    [
        ("ca.key", dump_key(new_key()), "the key is not that of the certificate"),
        ("ca.crt", b"", "must be PEM"),
        ("ledger.json", b"{", "ledger.json is damaged"),
        ("join.token", b"\n", "needs 16 characters"),
        ("join.token", b"0123456789abcdef\nshort", "needs 16 characters"),
    ],
    ids=["other key", "empty CA", "ledger", "no token", "short token"],
)
def test_a_bad_file_is_named(folder, file, content, cause):
    (folder / "join.token").write_text("\ufeff0123456789abcdef\r\n")
    config = EnrollConfig(pki_dir=folder, join_token_file=folder / "join.token")
    assert Signer(config).join_tokens() == ["0123456789abcdef"]
    (folder / file).write_bytes(content)
    with pytest.raises(ConfigError, match=cause):
        Signer(config)


@pytest.mark.parametrize(
    ("lifetime", "renews_itself", "notice"), [(730, False, 30), (80, False, 20), (28, False, 14), (28, True, 7)]
)
def test_the_notice_before_an_expiry(lifetime, renews_itself, notice):
    end = datetime(2030, 1, 1, tzinfo=UTC)
    validity = Validity("n1", end - timedelta(lifetime), end)
    warned = [validity.is_expiring(end - timedelta(notice, s), renews_itself=renews_itself) for s in (1, -1)]
    assert warned == [False, True]
