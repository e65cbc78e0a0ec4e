"""A site whose nodes enrol: a pki folder, Mosquitto on its config, and controllers that sign."""

import http.client
import json
import os
import ssl
import subprocess
import unittest.mock
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes

from nodeward_common.pki.authority import PEM, dump_key, new_key
from tests.rigs.agents import agent_daemon, write_config
from tests.rigs.mosquitto import Mosquitto
from tests.rigs.pki import Pki, use_credentials
from tests.rigs.processes import Daemon
from tests.rigs.site import Site
from tests.rigs.waiting import eventually

JOIN_TOKEN = "0123456789abcdef-join"


def refusal(answer: tuple[int, dict]) -> tuple[int, str | None]:
    return answer[0], answer[1].get("cause", {}).get("code")


class SigningSite(Site):
    """A controller with [tls] and [enroll]. The folder needs a certificate for the API at 127.0.0.1."""

    def __init__(self, folder: Path, pki: Pki, broker: Mosquitto, tables: str, enroll: str = "", **options) -> None:
        tls = f'cert_file = "{pki.path}/controller/api.crt"\nkey_file = "{pki.path}/controller/api.key"'
        tables += f'\n[tls]\n{tls}\nca_file = "{pki.path}/ca.crt"\n'
        tables += f'[enroll]\npki_dir = "{pki.path}"\njoin_token_file = "join.token"\n{enroll}\n'
        super().__init__(folder, broker.url, tables, **options)
        self.join_token_file = folder / "join.token"
        self.join_token_file.write_text(f"{JOIN_TOKEN}\n")
        use_credentials(self.config, pki.controller())
        self.ca_file = pki.path / "ca.crt"
        self.url = self.url.replace("http", "https")
        self.source = "127.0.0.1"
        """The address from which requests come."""
        self._broker = broker

    def connect(self) -> http.client.HTTPConnection:
        tls = ssl.create_default_context(cafile=self.ca_file)
        return http.client.HTTPSConnection(
            self.host, self.port, timeout=90, context=tls, source_address=(self.source, 0)
        )

    def enroll(self, node: str, token: str = JOIN_TOKEN, *, source="127.0.0.1", cluster="prod", headers=None, **body):
        """The status and the reply, which with a 200 also has `files` for a `[broker]` table."""
        key, self.source = new_key(), source
        asked = x509.CertificateSigningRequestBuilder(x509.Name.from_rfc4514_string("CN=nodeward-controller"))
        asked = asked.add_extension(x509.BasicConstraints(ca=True, path_length=None), critical=True)
        order = {"cluster": cluster, "node": node, "csr": asked.sign(key, hashes.SHA256()).public_bytes(PEM).decode()}
        headers = {"Authorization": f"Bearer {token}"} | (headers or {})
        status, reply = self.request("POST", "enroll", order | body, user=None, headers=headers)
        self.source = "127.0.0.1"
        if status == 200:
            serial = x509.load_pem_x509_certificate(reply["certificate"].encode()).serial_number
            (file := self.config.with_name(f"{serial:x}.pem")).write_bytes(
                reply["certificate"].encode() + dump_key(key)
            )
            reply["files"] = {"ca_file": self.ca_file, "cert_file": file}
        return status, reply

    def cli(self, *arguments: str, user: str = "root", timeout: float = 120) -> subprocess.CompletedProcess:
        with unittest.mock.patch.dict(os.environ, NODEWARD_CA_FILE=str(self.ca_file)):
            return super().cli(*arguments, user=user, timeout=timeout)

    def complaints(self) -> list[str]:
        """The doctor's, about certificates."""
        found = self.get("doctor")["items"]
        return [each["message"] for each in found if each["area"] in ("api", "certificates") and each["status"] != "ok"]

    def agent_is(self, node: str, state: str) -> None:
        eventually(lambda: self.node(node)["agent"]["state"] == state, timeout=60)

    def agent(self, folder: Path, node: str, token: str = JOIN_TOKEN, urls: list[str] | None = None) -> Daemon:
        folder.mkdir(exist_ok=True)
        (folder / "token").write_text(token)
        table = f'[enroll]\nurl = {json.dumps(urls or self.url)}\nca_file = "{self.ca_file}"\ntoken_file = "token"\n'
        config = write_config(folder, table, broker=self._broker, top='cluster = "prod"\nheartbeat = 1', node=node)
        return agent_daemon(config)
