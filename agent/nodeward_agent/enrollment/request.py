"""One enrolment, as a program of its own: the libraries that it loads would stay in the agent's memory for good.

It reads a `Job` on standard input. If it fails, it prints why and exits 1.
"""

import contextlib
import http.client
import ssl
import sys
from pathlib import Path
from urllib.parse import urlsplit

from cryptography import x509
from cryptography.hazmat.primitives import hashes

from nodeward_agent.enrollment.keeper import CA, CREDENTIALS, Job
from nodeward_common.api.certificates import Enroll, Enrolled
from nodeward_common.api.resources import Problem
from nodeward_common.config import ConfigError, read_secret
from nodeward_common.pki.authority import PEM, dump_key, new_key
from nodeward_common.runtime.files import write_atomically
from nodeward_common.text import describe

_TIMEOUT = 20.0
_LONGEST_REPLY = 64 * 1024


class _Failed(Exception):
    pass


def enroll(job: Job) -> None:
    folder, key = _writable(job.folders), new_key()
    csr = x509.CertificateSigningRequestBuilder(x509.Name([])).sign(key, hashes.SHA256())
    enrolled = _post(job, Enroll(cluster=job.cluster, node=job.node, csr=csr.public_bytes(PEM).decode()))
    write_atomically(folder / CA, enrolled.ca.encode(), durable=True)
    # In one file, so that no crash leaves a key with another's certificate.
    write_atomically(folder / CREDENTIALS, enrolled.certificate.encode() + dump_key(key), mode=0o600, durable=True)


def _writable(folders: list[Path]) -> Path:
    """Found out first, as a certificate that cannot be kept still counts against the node's limit."""
    causes = []
    for folder in folders:
        try:
            write_atomically(probe := folder / "probe", bytes(16 * 1024), folder_mode=0o700, durable=True)
            probe.unlink()
        except OSError as error:
            causes.append(f"cannot write in {folder}: {error.strerror}")
        else:
            return folder
    raise _Failed("; ".join(causes))


def _post(job: Job, order: Enroll) -> Enrolled:
    """With no proxy and no redirect: a join token counts only from our own address, and is for the controller alone."""
    url, token = urlsplit(job.url), read_secret(job.token_file)
    if not (token.isascii() and token.isprintable()):
        raise _Failed(f"{job.token_file} must hold one token, on one line")
    tls = ssl.create_default_context(cafile=job.ca_file)
    headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
    with contextlib.closing(http.client.HTTPSConnection(url.netloc, timeout=_TIMEOUT, context=tls)) as connection:
        connection.request("POST", f"{url.path}/api/v1/enroll", order.model_dump_json(), headers)
        reply = connection.getresponse()
        body = reply.read(_LONGEST_REPLY)
    with contextlib.suppress(ValueError):
        if reply.status == http.HTTPStatus.OK:
            return Enrolled.model_validate_json(body)
        raise _Failed(Problem.model_validate_json(body).detail)
    raise _Failed(f"it answers {reply.status} {reply.reason}, and not as a controller does")


if __name__ == "__main__":
    try:
        enroll(Job.model_validate_json(sys.stdin.read()))
    except (_Failed, ConfigError, OSError, http.client.HTTPException) as error:
        sys.exit(describe(error))
