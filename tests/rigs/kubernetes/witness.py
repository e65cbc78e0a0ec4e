"""A stand-in for the API server that records how a client logs in, and a proxy that records what it is asked for."""

import contextlib
import json
import select
import socket
import ssl
import subprocess
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Self
from urllib.parse import unquote, urlsplit

from tests.rigs.tools import need

NAME = "api.cluster.test"
ADDRESS = "10.78.0.1"
"""The server's certificate is good for these two and for 127.0.0.1."""


def make_keys(folder: Path) -> None:
    """`ca` signs `server`, `alice`, `bob` and `middle`, which signs `deep`, a second server. `other` is a stranger."""

    def certify(name: str, signer: str = "", *extensions: str) -> None:
        command = [need("openssl"), "req", "-x509", "-subj", f"/CN={name}", "-keyout", f"{name}.key", "-nodes"]
        command += ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-out", f"{name}.crt"]
        command += ["-CA", f"{signer}.crt", "-CAkey", f"{signer}.key"] if signer else []
        subprocess.run(
            [*command, *(f"-addext={each}" for each in extensions)], cwd=folder, check=True, capture_output=True
        )

    leaf, names = "basicConstraints=CA:FALSE", f"subjectAltName=IP:127.0.0.1,IP:{ADDRESS},DNS:{NAME}"
    certify("ca")
    certify("other")
    certify("middle", "ca")
    certify("server", "ca", leaf, names)
    certify("deep", "middle", leaf, names)
    certify("alice", "ca", leaf)
    certify("bob", "ca", leaf)


@dataclass(frozen=True)
class Visit:
    path: str
    authorization: str | None = None
    certificate: str | None = None
    server_name: str | None = None
    impersonation: tuple[tuple[str, str], ...] = ()
    compression: bool = True


class _Server(ThreadingHTTPServer):
    def __init__(self, keys: Path, certificate: str | None, host: str = "127.0.0.1") -> None:
        methods = {"do_GET": lambda handler: self.serve(handler), "log_message": lambda *_: None}
        super().__init__(
            (host, 0), type("Handler", (BaseHTTPRequestHandler,), methods | {"do_CONNECT": methods["do_GET"]})
        )
        self.url = f"{'https' if certificate else 'http'}://{host}:{self.server_port}"
        if certificate:
            tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            tls.load_cert_chain(keys / f"{certificate}.crt", keys / f"{certificate}.key")
            tls.load_verify_locations(keys / "ca.crt")
            tls.verify_mode = ssl.CERT_OPTIONAL
            tls.sni_callback = lambda connection, name, _context: setattr(connection, "asked_for", name)
            self.socket = tls.wrap_socket(self.socket, server_side=True)

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()

    def serve(self, handler: BaseHTTPRequestHandler) -> None:
        raise NotImplementedError


class Witness(_Server):
    """It answers every GET as /version does, with the code in `refusals` if that has the request's Authorization."""

    def __init__(self, keys: Path, certificate: str | None = "server", host: str = "127.0.0.1") -> None:
        super().__init__(keys, certificate, host)
        self.visits: list[Visit] = []
        self.refusals: dict[str, int] = {}

    def serve(self, handler: BaseHTTPRequestHandler) -> None:
        headers, connection = handler.headers, handler.connection
        peer = connection.getpeercert() if isinstance(connection, ssl.SSLSocket) else None
        impersonation = ((unquote(name).lower(), value) for name, value in headers.items())
        visit = Visit(
            urlsplit(handler.path).path,
            headers["Authorization"],
            peer["subject"][0][0][1] if peer else None,
            getattr(connection, "asked_for", None),
            tuple(sorted(each for each in impersonation if each[0].startswith("impersonate-"))),
            "gzip" in headers.get("Accept-Encoding", ""),
        )
        self.visits.append(visit)
        body = json.dumps({"major": "1", "minor": "34", "gitVersion": "v1.34.0"}).encode()
        handler.send_response(self.refusals.get(visit.authorization, 200))
        handler.send_header("Content-Length", str(len(body)))
        handler.end_headers()
        handler.wfile.write(body)


class ConnectProxy(_Server):
    """Whatever host it is asked for, it leads to `witness`."""

    def __init__(self, keys: Path, witness: Witness, certificate: str | None = None) -> None:
        super().__init__(keys, certificate)
        self.asked: list[tuple[str, str | None]] = []
        """Each CONNECT's target and Proxy-Authorization."""
        self.refuses = False
        self._witness = witness

    def serve(self, handler: BaseHTTPRequestHandler) -> None:
        self.asked.append((handler.path, handler.headers["Proxy-Authorization"]))
        handler.send_response(407 if self.refuses else 200)
        handler.end_headers()
        if self.refuses:
            return
        with socket.create_connection(self._witness.server_address) as far, contextlib.suppress(OSError):
            peers = {handler.connection: far, far: handler.connection}
            while (ready := select.select(peers, [], [], 10)[0]) and (data := ready[0].recv(65536)):
                peers[ready[0]].sendall(data)
