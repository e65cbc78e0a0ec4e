"""Runs before the controller: makes the CA if the volume has none, and publishes its certificate to the agents.

The arguments go to `nodeward pki init`, which never replaces a CA.
"""

import json
import os
import shutil
import ssl
import subprocess
import sys
import urllib.request
from pathlib import Path

PKI = Path("/var/lib/nodeward/pki")
GIVEN = Path("/etc/nodeward/given-ca")
ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")


def adopt(given: Path, pki: Path) -> None:
    if pki.exists():
        if (pki / "ca.crt").read_bytes() != (given / "ca.crt").read_bytes():
            sys.exit(f"{pki} has another CA than the Secret in ca.secret, and a CA is never replaced; unset ca.secret")
        return
    draft = pki.with_suffix(".partial")
    draft.mkdir(mode=0o700, exist_ok=True)
    for name in ("ca.crt", "ca.key", "ledger.json"):
        if not (given / name).exists():
            sys.exit(f"the Secret in ca.secret has no {name}")
        shutil.copyfile(given / name, draft / name)
    (draft / "ca.key").chmod(0o600)
    os.sync()
    draft.rename(pki)


def publish(certificate: str) -> None:
    host, port = os.environ["KUBERNETES_SERVICE_HOST"], os.environ["KUBERNETES_SERVICE_PORT"]
    server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    path = f"/api/v1/namespaces/{(ACCOUNT / 'namespace').read_text()}/configmaps/nodeward-ca"
    body = {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": "nodeward-ca"},
        "data": {"ca.crt": certificate},
    }
    headers = {
        "Authorization": f"Bearer {(ACCOUNT / 'token').read_text()}",
        "Content-Type": "application/apply-patch+yaml",  # which creates it or changes it
    }
    url = f"{server}{path}?fieldManager=nodeward&force=true"
    request = urllib.request.Request(url, json.dumps(body).encode(), headers, method="PATCH")
    urllib.request.urlopen(request, timeout=30, context=ssl.create_default_context(cafile=ACCOUNT / "ca.crt")).close()


def main() -> None:
    if GIVEN.exists():
        adopt(GIVEN, PKI)
    # These keys lie beside the CA's, so a shorter life than its own would protect nothing.
    if status := subprocess.call(["nodeward", "pki", "init", f"--dir={PKI}", "--days=7300", *sys.argv[1:]]):
        sys.exit(status)
    try:
        publish((PKI / "ca.crt").read_text())
    except OSError as error:
        sys.exit(f"cannot write the ConfigMap nodeward-ca: {error}")


if __name__ == "__main__":
    main()
