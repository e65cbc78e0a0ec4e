"""etcd, the API server, the controller manager and the scheduler, with their keys and users."""

import http.client
import json
import secrets
import ssl
from pathlib import Path
from typing import Any

from tests.rigs.kubernetes import audit
from tests.rigs.processes import listening
from tests.rigs.sandbox import Sandbox
from tests.rigs.tools import need

# The sandbox's network is ours alone, so ports can be fixed.
_ETCD_PORT, _ETCD_PEER_PORT, _API_PORT = 21379, 21380, 21443


class ControlPlane:
    url = f"https://127.0.0.1:{_API_PORT}"

    def __init__(self, sandbox: Sandbox, folder: Path, nodes: tuple[str, ...], *, durable: bool) -> None:
        self._sandbox = sandbox
        self._folder = folder
        self.ca_file = folder / "ca.crt"
        self.audit = audit.AuditLog(folder / "audit.log")
        self._make_keys()
        self._tls = ssl.create_default_context(cafile=self.ca_file)

        groups = {"admin": "system:masters", "control-plane": "system:masters", "nodeward": "users"}
        groups |= {f"system:node:{node}": "system:nodes" for node in nodes}
        self.tokens = {user: secrets.token_hex(16) for user in groups}
        (folder / "tokens.csv").write_text("".join(f"{self.tokens[u]},{u},{u},{groups[u]}\n" for u in groups))
        (folder / "audit-policy.json").write_text(json.dumps(audit.POLICY))

        self.daemons = {
            "etcd": sandbox.daemon("etcd", self._etcd(durable), ready=lambda: listening(_ETCD_PORT)),
            "apiserver": sandbox.daemon("apiserver", self._apiserver(), ready=self._is_ready),
            "controller-manager": sandbox.daemon("controller-manager", self._controller_manager()),
            "scheduler": sandbox.daemon("scheduler", self._component("kube-scheduler")),
        }

    def kubeconfig(self, user: str) -> Path:
        """Tokens are fixed when the server starts, so a node that joins later acts as itself by impersonation."""
        as_node = {"token": self.tokens["control-plane"], "as": user, "as-groups": ["system:nodes"]}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "test",
            "clusters": [{"name": "test", "cluster": {"server": self.url, "certificate-authority": str(self.ca_file)}}],
            "users": [{"name": user, "user": {"token": self.tokens[user]} if user in self.tokens else as_node}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": user}}],
        }
        path = self._folder / f"{user.rpartition(':')[2]}.kubeconfig"
        path.write_text(json.dumps(config))
        return path

    def request(self, method: str, path: str, body: Any = None) -> tuple[int, str]:
        """Call the API as `admin`. A PATCH is a merge patch."""
        headers = {
            "Authorization": f"Bearer {self.tokens['admin']}",
            "Content-Type": "application/merge-patch+json" if method == "PATCH" else "application/json",
        }
        connection = http.client.HTTPSConnection("127.0.0.1", _API_PORT, context=self._tls, timeout=60)
        try:
            connection.request(method, path, None if body is None else json.dumps(body), headers)
            reply = connection.getresponse()
            return reply.status, reply.read().decode()
        finally:
            connection.close()

    def _is_ready(self) -> bool:
        return listening(_API_PORT) and self.request("GET", "/readyz")[0] == 200

    def _make_keys(self) -> None:
        def certify(name: str, *options: str | Path) -> None:
            new_key = ("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes")
            files = ("-keyout", self._folder / f"{name}.key", "-out", self._folder / f"{name}.crt")
            self._sandbox.run(need("openssl"), "req", "-x509", "-subj", f"/CN={name}", *new_key, *files, *options)

        certify("ca", "-addext", "keyUsage=critical,keyCertSign")
        certify("accounts")  # signs the tokens of service accounts
        certify(
            "apiserver",
            *("-CA", self.ca_file, "-CAkey", self._folder / "ca.key"),
            *("-addext", "basicConstraints=CA:FALSE"),
            *("-addext", "subjectAltName=IP:127.0.0.1,DNS:localhost,IP:10.96.0.1"),  # the last is what pods call it
        )

    def _etcd(self, durable: bool) -> list[str]:
        return [
            need("etcd"),
            f"--data-dir={self._folder}/etcd",
            f"--unsafe-no-fsync={not durable}",
            f"--listen-client-urls=http://127.0.0.1:{_ETCD_PORT}",
            f"--advertise-client-urls=http://127.0.0.1:{_ETCD_PORT}",
            f"--listen-peer-urls=http://127.0.0.1:{_ETCD_PEER_PORT}",
            f"--initial-advertise-peer-urls=http://127.0.0.1:{_ETCD_PEER_PORT}",
            f"--initial-cluster=default=http://127.0.0.1:{_ETCD_PEER_PORT}",
        ]

    def _apiserver(self) -> list[str]:
        return [
            need("kube-apiserver"),
            f"--etcd-servers=http://127.0.0.1:{_ETCD_PORT}",
            "--bind-address=127.0.0.1",
            f"--secure-port={_API_PORT}",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",  # it would refuse a loopback address
            "--service-cluster-ip-range=10.96.0.0/24",
            f"--tls-cert-file={self._folder}/apiserver.crt",
            f"--tls-private-key-file={self._folder}/apiserver.key",
            f"--token-auth-file={self._folder}/tokens.csv",
            "--allow-privileged=true",  # as real clusters do, and as the agent's DaemonSet needs
            "--authorization-mode=Node,RBAC",
            "--enable-admission-plugins=NodeRestriction",
            f"--service-account-issuer={self.url}",
            f"--service-account-key-file={self._folder}/accounts.crt",
            f"--service-account-signing-key-file={self._folder}/accounts.key",
            f"--audit-policy-file={self._folder}/audit-policy.json",
            f"--audit-log-path={self.audit.path}",
            "--audit-log-maxsize=10000",  # megabytes: it must never be rotated
            "--feature-gates=WatchList=false",
        ]

    def _controller_manager(self) -> list[str]:
        return [
            *self._component("kube-controller-manager"),
            f"--service-account-private-key-file={self._folder}/accounts.key",
            f"--root-ca-file={self.ca_file}",
            f"--flex-volume-plugin-dir={self._folder}/flex",
            # A dead kubelet shows after 15 s, not the usual 50. With less, one that was only stalled would too.
            "--node-monitor-period=1s",
            "--node-monitor-grace-period=15s",
            "--kube-api-qps=200",
            "--kube-api-burst=400",
        ]

    def _component(self, program: str) -> list[str]:
        kubeconfig = self.kubeconfig("control-plane")
        return [need(program), f"--kubeconfig={kubeconfig}", "--secure-port=0", "--leader-elect=false"]
