"""Turning a kubeconfig's context into what each request needs, and renewing that when it ends or is refused."""

import asyncio
import base64
import contextlib
import math
import os
import ssl
import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from urllib.parse import quote

from yarl import URL

from nodeward_common.config import ConfigError, read_secret
from nodeward_common.runtime.processes import Slot, memfd_create
from nodeward_common.runtime.threads import in_thread
from nodeward_common.text import describe, one_line
from nodeward_controller.schedulers.base import SchedulerError
from nodeward_controller.schedulers.kubernetes.config import KubernetesConfig
from nodeward_controller.schedulers.kubernetes.exec_plugin import run_plugin
from nodeward_controller.schedulers.kubernetes.kubeconfig import (
    ClusterEntry,
    Context,
    Kubeconfig,
    User,
    check_header,
    service_account,
)
from nodeward_controller.schedulers.kubernetes.proxies import parse_proxy, proxy_from

_TIMEOUT = 40.0  # for files on a hung mount; a plugin has a shorter one of its own
_REREAD_FILES_EVERY = 60.0
_SHORTEST_LIFE = 1.0


@dataclass(frozen=True, slots=True)
class Login:
    context: Context
    server: str
    proxy: URL | None
    tls: ssl.SSLContext | bool
    headers: tuple[tuple[str, str], ...] = field(repr=False)
    renew_at: float
    """On the event loop's clock."""

    def __str__(self) -> str:
        return self.server + (f" through the proxy {self.proxy.origin()}" if self.proxy else "")


@dataclass(frozen=True, slots=True, repr=False)
class _Identity:
    authorization: str = ""
    certificate: bytes = b""
    key: bytes = b""
    lasts: float = math.inf


class Logins:
    def __init__(self, config: KubernetesConfig) -> None:
        self._config = config
        self._context_name = ""
        self._login: Login | None = None
        self._doubted = False
        self._lock = asyncio.Lock()
        self._plugin = Slot()

    async def current(self) -> Login:
        async with self._lock:
            login = self._login
            if login is None:
                login = await self._log_in(None, reread=True)
            elif self._doubted or _now() >= login.renew_at:
                try:
                    login = await self._log_in(login, reread=self._doubted)
                except SchedulerError:  # a file may be half written; the old login serves until the server refuses it
                    login = replace(login, renew_at=_now() + _REREAD_FILES_EVERY)
            self._login, self._doubted = login, False
            return login

    def forget(self, login: Login) -> None:
        """It was refused, so read every file again, and run the plugin again."""
        if self._login is login:
            self._login = None

    def doubt(self, login: Login) -> None:
        """It has failed in a way that a changed kubeconfig may mend."""
        self._doubted |= self._login is login

    async def _log_in(self, old: Login | None, *, reread: bool) -> Login:
        try:
            async with asyncio.timeout(_TIMEOUT):
                context = old.context if old and not reread else await in_thread(self._read_context)
                if old and context == old.context and _now() < old.renew_at:
                    return old
                return await self._log_in_to(context)
        except (ConfigError, ValueError, OSError) as error:
            source = self._config.kubeconfig or "the pod's service account, as there is no kubeconfig"
            raise SchedulerError(f"cannot log in with {source}: {one_line(describe(error), 400)}") from None

    def _read_context(self) -> Context:
        if not self._config.kubeconfig:
            return service_account()
        kubeconfig = Kubeconfig(self._config.kubeconfig_files)
        # A person's `kubectl config use-context` must not turn a running controller on another cluster.
        if not (self._context_name and kubeconfig.has_context(self._context_name)):
            self._context_name = self._config.context or kubeconfig.current_context
        return kubeconfig.context(self._context_name)

    async def _log_in_to(self, context: Context) -> Login:
        cluster, server = context.cluster, URL(context.cluster.server)
        proxy = parse_proxy(cluster.proxy_url) if cluster.proxy_url else proxy_from(os.environ, server)
        identity, tls = _Identity(), None
        if server.scheme == "https":  # as kubectl, send no credential in the clear
            authority = await in_thread(partial(_authority, cluster))
            identity = await self._identity(context, authority)
            tls = await in_thread(partial(_tls, cluster, authority, identity))
        headers = tuple((name, value) for name, value in _headers(context, identity) if value)
        base = str(server.with_query(None).with_fragment(None)).rstrip("/")
        return Login(context, base, proxy, tls or True, headers, _now() + max(identity.lasts, _SHORTEST_LIFE))

    async def _identity(self, context: Context, authority: bytes) -> _Identity:
        identity = await in_thread(partial(_written_identity, context.user))
        if identity.authorization or identity.certificate:
            return identity
        if not context.user.exec:  # kubectl would ask for a password
            raise ConfigError("the user has no token, tokenFile, client-certificate, exec or username")
        given = await run_plugin(self._plugin, context.user.exec, context.cluster, authority)
        lasts = given.expires.timestamp() - time.time() if given.expires else math.inf
        return _Identity(given.token and f"Bearer {given.token}", given.certificate.encode(), given.key.encode(), lasts)


def _now() -> float:
    return asyncio.get_running_loop().time()


def _headers(context: Context, identity: _Identity) -> Iterator[tuple[str, str]]:
    user = context.user
    yield "User-Agent", "nodeward"
    yield "Accept-Encoding", "identity" if context.cluster.disable_compression else "gzip"
    yield "Authorization", identity.authorization
    yield "Impersonate-User", user.as_user
    yield "Impersonate-Uid", user.as_uid
    yield from (("Impersonate-Group", group) for group in user.as_groups)
    for key, values in user.as_user_extra.items():
        yield from ((f"Impersonate-Extra-{quote(key, safe='')}", value) for value in values)


def _written_identity(user: User) -> _Identity:
    authorization = ""
    if token := _token(user):
        authorization = f"Bearer {token}"
    elif user.username:
        authorization = "Basic " + base64.b64encode(f"{user.username}:{user.password}".encode()).decode()
    certificate = user.client_certificate_data or _read("client-certificate", user.client_certificate)
    key = (user.client_key_data or _read("client-key", user.client_key)) if certificate else b""
    in_files = user.token_file or user.client_certificate
    return _Identity(authorization, certificate, key, _REREAD_FILES_EVERY if in_files else math.inf)


def _token(user: User) -> str:
    """The file comes first, and `token` stands in for one that cannot be read."""
    try:
        return check_header(read_secret(user.token_file)) if user.token_file else user.token
    except (ConfigError, ValueError) as error:
        if user.token:
            return user.token
        raise ConfigError(f"tokenFile: {error}") from None


def _authority(cluster: ClusterEntry) -> bytes:
    return cluster.certificate_authority_data or _read("certificate-authority", cluster.certificate_authority)


def _read(key: str, path: Path | None) -> bytes:
    try:
        content = path.read_bytes() if path else b""
    except OSError as error:
        raise ConfigError(f"{key}: cannot read {path}: {error.strerror}") from None
    if path and not content:
        raise ConfigError(f"{key}: {path} is empty")
    return content


def _tls(cluster: ClusterEntry, authority: bytes, identity: _Identity) -> ssl.SSLContext:
    with _loading("certificate-authority: holds no certificate in PEM", authority) as file:
        tls = ssl.create_default_context(cafile=file if authority else None)
    # As in Go, the authority need not be a root, and those of older clusters need not pass the strict checks.
    tls.verify_flags = (tls.verify_flags | ssl.VERIFY_X509_PARTIAL_CHAIN) & ~ssl.VERIFY_X509_STRICT
    if cluster.insecure_skip_tls_verify:
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    if identity.certificate:
        mistake = "client-certificate and client-key: are not a pair in PEM, with no passphrase"
        with _loading(mistake, identity.certificate + b"\n" + identity.key) as file:
            tls.load_cert_chain(file, password="")  # or OpenSSL would ask on the terminal
    return tls


@contextlib.contextmanager
def _loading(mistake: str, pem: bytes) -> Iterator[str]:
    """Python loads a key only by a path. This one leads to memory, so the key never touches a disk."""
    with os.fdopen(memfd_create("pem"), "wb") as file:
        file.write(pem)
        file.flush()
        try:
            yield f"/proc/self/fd/{file.fileno()}"
        except ssl.SSLError as error:
            raise ConfigError(f"{mistake} ({error.reason or error})") from None
