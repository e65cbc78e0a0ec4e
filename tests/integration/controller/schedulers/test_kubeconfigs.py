"""The controller's client and the real kubectl, on the same kubeconfig files. A stand-in records what each sends."""

import base64
import contextlib
import json
import os
import shutil
import subprocess
import tempfile
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest
import yaml
from yarl import URL

from nodeward_controller.schedulers.base import SchedulerError
from nodeward_controller.schedulers.kubernetes import exec_plugin, login
from nodeward_controller.schedulers.kubernetes.api import Api, ApiError
from nodeward_controller.schedulers.kubernetes.config import KubernetesConfig
from nodeward_controller.schedulers.kubernetes.proxies import proxy_from
from tests.rigs.agents import has_ended
from tests.rigs.kubernetes.witness import ADDRESS, NAME, ConnectProxy, Visit, Witness, make_keys
from tests.rigs.tools import need
from tests.rigs.waiting import eventually_async

V1, V1BETA1 = "client.authentication.k8s.io/v1", "client.authentication.k8s.io/v1beta1"
PLUGIN = """#!/bin/sh
cd "${0%/*}"
printf '%s\\n' "$# $*" "${TEAM-unset}" "$KUBERNETES_EXEC_INFO" >asked
echo >>runs
cat reply
"""
TOKEN = {"token": "s3cret"}
EXEC = {"apiVersion": V1, "command": "./login", "interactiveMode": "Never"}
ALICE = {"client-certificate": "alice.crt", "client-key": "alice.key"}
AS_SECRET = Visit("/version", "Bearer s3cret")


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    make_keys(folder := tmp_path_factory.mktemp("keys"))
    return folder


@pytest.fixture(autouse=True)
def _no_proxy_of_this_machine(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.fixture
def site(keys, tmp_path):
    with Witness(keys) as witness:
        yield Files(shutil.copytree(keys, tmp_path / "kube"), witness)


class Files:
    """A kubeconfig with keys, a token file and a plugin beside it. Neither client runs in that folder."""

    def __init__(self, folder, witness):
        self.folder, self.witness, self.path = folder, witness, folder / "config"
        (folder / "token").write_text("from-file\n")
        (folder / "empty").touch()
        (folder / "login").write_text(PLUGIN)
        (folder / "login").chmod(0o755)
        self.plugin_gives(token="from-plugin")

    def plugin_gives(self, version=V1, **status):
        reply = {"apiVersion": version, "kind": "ExecCredential", "status": status}
        (self.folder / "reply").write_text(json.dumps(reply))

    def plugin_runs(self):
        return len((self.folder / "runs").read_text())

    def document(self, user=TOKEN, cluster=None):
        """A value `@NAME` is that file in base64, and `{server}` is the stand-in's URL."""

        def filled_in(keys):
            return {key: self._value(value) if isinstance(value, str) else value for key, value in keys.items()}

        cluster = {"server": "{server}", "certificate-authority": "ca.crt"} | (cluster or {})
        return {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "prod",
            "clusters": [{"name": "it", "cluster": filled_in(cluster)}],
            "users": [{"name": "me", "user": filled_in(user)}],
            "contexts": [{"name": "prod", "context": {"cluster": "it", "user": "me", "namespace": "elsewhere"}}],
        }

    def write(self, user=TOKEN, cluster=None):
        self.path.write_text(yaml.safe_dump(self.document(user, cluster)))

    def _value(self, text):
        if text.startswith("@"):
            return base64.b64encode((self.folder / text[1:]).read_bytes()).decode()
        return text.replace("{server}", self.witness.url)

    def kubectl(self, *arguments, paths=None, prefix=()):
        """What the server saw of it, or None if it failed."""
        env = os.environ | {"KUBECONFIG": str(paths or self.path), "HOME": str(self.folder.parent)}
        command = [*prefix, need("kubectl"), "version", *arguments]
        done = subprocess.run(command, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=60)
        print(done.stderr)
        return None if done.returncode else self.witness.visits.pop()

    def client(self, paths=None, **config):
        return Client(Api(KubernetesConfig(kubeconfig=paths or self.path, **config)), self.witness)

    async def ours(self, **config):
        async with self.client(**config) as client:
            return await client.visit()


class Client(contextlib.AbstractAsyncContextManager):
    def __init__(self, api, witness):
        self.api, self.witness = api, witness

    async def __aexit__(self, *_):
        await self.api.close()

    async def visit(self):
        await self.api.get("/version")
        return self.witness.visits.pop()

    async def comes_to_send(self, **fields):
        async def does():
            return replace(visit := await self.visit(), **fields) == visit

        await eventually_async(does)


IMPERSONATION = {
    "as": "zoë",
    "as-uid": "7",
    "as-groups": ["a", "b, c"],
    "as-user-extra": {"acme.com/project": ["w", "x"], "100%": ["z"]},
}
IMPERSONATED = (
    ("impersonate-extra-100%", "z"),
    ("impersonate-extra-acme.com/project", "w"),
    ("impersonate-extra-acme.com/project", "x"),
    ("impersonate-group", "a"),
    ("impersonate-group", "b, c"),
    ("impersonate-uid", "7"),
    ("impersonate-user", "zoë".encode().decode("latin-1")),
)
NO_CA = {"certificate-authority": None}
HONOURED = {
    "token": (TOKEN, {}, {}),
    "tokenFile": ({"tokenFile": "token"}, {}, {"authorization": "Bearer from-file"}),
    "tokenFile over token": (TOKEN | {"tokenFile": "token"}, {}, {"authorization": "Bearer from-file"}),
    "token over an empty tokenFile": (TOKEN | {"tokenFile": "empty"}, {}, {}),
    "basic auth": ({"username": "me", "password": "pä:ss"}, {}, {"authorization": "Basic bWU6cMOkOnNz"}),
    "client-certificate": (ALICE, {}, {"authorization": None, "certificate": "alice"}),
    "client-certificate-data and a token": (
        TOKEN | {"client-certificate-data": "@bob.crt", "client-key-data": "@bob.key"},
        {},
        {"certificate": "bob"},
    ),
    "impersonation": (TOKEN | IMPERSONATION, {}, {"impersonation": IMPERSONATED}),
    "exec with nulls": ({"exec": EXEC | {"args": None, "env": None}}, {}, {"authorization": "Bearer from-plugin"}),
    "token over exec": (TOKEN | {"exec": EXEC}, {}, {}),
    "client-certificate over exec": (ALICE | {"exec": EXEC}, {}, {"authorization": None, "certificate": "alice"}),
    "certificate-authority-data": (TOKEN, NO_CA | {"certificate-authority-data": "@ca.crt"}, {}),
    "the server's own certificate as the authority": (TOKEN, {"certificate-authority": "server.crt"}, {}),
    "insecure-skip-tls-verify": (TOKEN, NO_CA | {"insecure-skip-tls-verify": True}, {}),
    "tls-server-name": (TOKEN, {"tls-server-name": NAME}, {"server_name": NAME}),
    "a path": (TOKEN, {"server": "{server}/k8s/clusters/c-1/?x=1"}, {"path": "/k8s/clusters/c-1/version"}),
    "disable-compression": (TOKEN, {"disable-compression": True}, {"compression": False}),
    "empty and unknown keys": (TOKEN | {"as": "", "colour": 1}, {"proxy-url": "", "extensions": None}, {}),
}


@pytest.mark.parametrize("case", HONOURED)
async def test_a_key_has_the_effect_that_it_has_for_kubectl(site, case):
    user, cluster, effect = HONOURED[case]
    site.write(user, cluster)
    assert await site.ours() == replace(AS_SECRET, **effect) == site.kubectl()


BOTH_REFUSE = {
    "as-uid, as-groups and as-user-extra need as": (TOKEN | {"as-groups": ["a"]}, {}),
    "tokenFile: .*empty": ({"tokenFile": "empty"}, {}),
    "has no token": ({"token": ""}, {}),
    "token: must be one line": ({"token": "s3cret\nX-Other: 1"}, {}),
    "client-certificate needs client-key": ({"client-certificate": "alice.crt"}, {}),
    "client-certificate and client-key: are not a pair": (ALICE | {"client-key": "bob.key"}, {}),
    "client-key: cannot read": (ALICE | {"client-key": "absent"}, {}),
    "exec.interactiveMode: cannot be Always": ({"exec": EXEC | {"interactiveMode": "Always"}}, {}),
    "exec: no-such-plugin: not found. Ask IT": (
        {"exec": EXEC | {"command": "no-such-plugin", "installHint": "Ask IT"}},
        {},
    ),
    f"has the apiVersion {V1}, not {V1BETA1}": ({"exec": EXEC | {"apiVersion": V1BETA1}}, {}),
    "its output is not JSON": ({"exec": EXEC | {"command": "echo", "args": ["s3cret"]}}, {}),
    "insecure-skip-tls-verify cannot go with": (TOKEN, {"insecure-skip-tls-verify": True}),
    "certificate-authority: holds no certificate": (TOKEN, {"certificate-authority": "token"}),
    "CERTIFICATE_VERIFY_FAILED": (TOKEN, {"certificate-authority": "other.crt"}),
    "Hostname mismatch": (TOKEN, {"tls-server-name": "other.test"}),
}
WE_REFUSE = {
    "user me: auth-provider: is not supported": (
        {"auth-provider": {"name": "oidc", "config": {"id-token": "s3cret"}}},
        {},
    ),
    "cluster it: proxy-url: a SOCKS proxy": (TOKEN, {"proxy-url": "socks5://me:s3cret@127.0.0.1:1080"}),
    "cluster it: server: cannot hold a login": (TOKEN, {"server": "https://me:s3cret@127.0.0.1:6443"}),
    "cluster it: server: must look like": (TOKEN, {"server": "127.0.0.1:6443"}),
}


@pytest.mark.parametrize("cause", BOTH_REFUSE | WE_REFUSE)
async def test_a_refusal_names_the_key_and_shows_no_secret(site, cause):
    site.write(*(BOTH_REFUSE | WE_REFUSE)[cause])
    with pytest.raises(SchedulerError, match=cause) as refusal:
        await site.ours()
    assert "s3cret" not in str(refusal.value).replace(str(site.folder), "")
    assert site.witness.visits == []
    assert cause in WE_REFUSE or site.kubectl() is None


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "current-context: is not set"),
        ("- s3cret", "config: must be a mapping"),
        ("users:\n- user: {token: s3cret\n  name: [", "not valid YAML at line 3"),
        ("{current-context: prd, contexts: [{name: prod}]}", "contexts: none is named prd; did you mean prod?"),
        ("{current-context: a, contexts: [{name: a, context: {cluster: b, user: c}}]}", "users: none is named c"),
    ],
)
async def test_a_broken_file_is_refused_with_its_cause(site, text, cause):
    site.path.write_text(text)
    with pytest.raises(SchedulerError) as refusal:
        await site.ours()
    assert cause in str(refusal.value)
    assert "s3cret" not in str(refusal.value)


@pytest.mark.parametrize("form", ["JSON with tabs", "a date as a name", "two documents"])
async def test_every_form_of_file_is_read(site, form):
    document = site.document()
    document["users"].append({"name": "unused", "user": {"auth-provider": {"name": "gcp"}}})
    text = yaml.safe_dump(document)
    forms = {
        "JSON with tabs": json.dumps(document, indent="\t"),
        "a date as a name": text.replace("prod", "2026-03-01"),
        "two documents": f"---\n{text}---\ncurrent-context: other\n",
    }
    site.path.write_text(forms[form])
    assert await site.ours() == AS_SECRET == site.kubectl()


async def test_files_are_merged_and_each_ones_paths_start_at_its_own_folder(site):
    site.write({"token": "shadowed"})
    (first := site.folder / "mine/config").parent.mkdir()
    first.with_name("token").write_text("mine")
    users = [{"name": "me", "user": {"tokenFile": "token"}}, {"name": "root", "user": TOKEN}]
    first.write_text(
        json.dumps({"users": users, "contexts": [{"name": "admin", "context": {"cluster": "it", "user": "root"}}]})
    )
    paths = f"{first}:{site.path}"
    assert await site.ours(paths=paths) == Visit("/version", "Bearer mine") == site.kubectl(paths=paths)
    assert await site.ours(paths=paths, context="admin") == AS_SECRET == site.kubectl("--context=admin", paths=paths)


async def test_an_authority_need_not_be_a_root(site):
    with Witness(site.folder, "deep") as site.witness:
        site.write(cluster={"certificate-authority": "middle.crt"})
        assert await site.ours() == AS_SECRET == site.kubectl()


async def test_no_credential_is_sent_over_plain_http(site):
    with Witness(site.folder, None) as site.witness:
        site.write(TOKEN | {"as": "bob"})
        assert await site.ours() == Visit("/version", impersonation=(("impersonate-user", "bob"),)) == site.kubectl()


@pytest.mark.parametrize(("version", "with_cluster"), [(V1, True), (V1BETA1, False)])
async def test_a_plugin_is_told_what_kubectl_tells_it(site, version, with_cluster):
    plugin = {"apiVersion": version, "command": "./login", "args": ["a b", ""], "provideClusterInfo": with_cluster}
    plugin |= {"env": [{"name": "TEAM", "value": ""}]} | ({"interactiveMode": "IfAvailable"} if version == V1 else {})
    extension = {"name": "client.authentication.k8s.io/exec", "extension": {"audience": "prod", "empty": ""}}
    site.write({"exec": plugin}, {"tls-server-name": NAME, "disable-compression": True, "extensions": [extension]})
    site.plugin_gives(version, token="s3cret")

    def asked():
        *rest, info = (site.folder / "asked").read_text().split("\n", 2)
        return json.loads(info), rest

    visit, ours = await site.ours(), asked()
    assert (visit, ours) == (site.kubectl(), asked())
    assert ours[0]["spec"].get("cluster", {}).get("server") == (site.witness.url if with_cluster else None)
    assert ours[1] == ["2 a b ", ""]


def certificate_of(site, name):
    texts = ((site.folder / f"{name}.{kind}").read_text() for kind in ("crt", "key"))
    return dict(zip(("clientCertificateData", "clientKeyData"), texts, strict=True))


async def test_a_plugins_certificate_is_used_until_it_expires_and_touches_no_disk(site, tmp_path, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    site.write({"exec": EXEC}, NO_CA | {"certificate-authority-data": "@ca.crt"})
    soon = (datetime.now(UTC) + timedelta(seconds=1)).isoformat()
    site.plugin_gives(token="s3cret", expirationTimestamp=soon, **certificate_of(site, "alice"))
    async with site.client() as client:
        assert await client.visit() == replace(AS_SECRET, certificate="alice") == site.kubectl()
        site.plugin_gives(expirationTimestamp="2999-01-01T00:00:00Z", **certificate_of(site, "bob"))
        await client.comes_to_send(certificate="bob", authorization=None)
        runs = site.plugin_runs()
        await client.visit()
    assert site.plugin_runs() == runs
    assert list(scratch.iterdir()) == []
    assert [link for link in os.scandir("/proc/self/fd") if "memfd:pem" in os.path.realpath(link)] == []


async def test_a_plugin_that_hangs_is_ended_with_its_children(site, monkeypatch):
    monkeypatch.setattr(exec_plugin, "_TIMEOUT", 1.0)
    (site.folder / "login").write_text(f"#!/bin/sh\nsleep 100 &\necho $$ $! >{site.folder}/pids\nwait\n")
    site.write({"exec": EXEC})
    with pytest.raises(SchedulerError, match="login: was killed after 1 s"):
        await site.ours()

    plugin, child = map(int, (site.folder / "pids").read_text().split())
    await eventually_async(lambda: has_ended(plugin) and has_ended(child))


async def test_a_token_file_is_read_again_and_a_moment_of_emptiness_costs_nothing(site, monkeypatch):
    monkeypatch.setattr(login, "_REREAD_FILES_EVERY", 0.0)
    monkeypatch.setattr(login, "_SHORTEST_LIFE", 0.0)
    site.write({"tokenFile": "token"})
    async with site.client() as client:
        for content, sent in (("first", "first"), ("", "first"), ("second", "second")):
            (site.folder / "token").write_text(content)
            assert (await client.visit()).authorization == f"Bearer {sent}"

        site.witness.refusals["Bearer second"] = 401
        (site.folder / "token").write_text("")
        with pytest.raises(SchedulerError, match=r"tokenFile: .* is empty"):
            await client.visit()
        (site.folder / "token").write_text("third")
        assert (await client.visit()).authorization == "Bearer third"
    assert all(visit.authorization for visit in site.witness.visits)


async def test_a_kubeconfig_that_is_mended_needs_no_restart(site):
    site.witness.refusals["Bearer from-plugin"] = 403
    with Witness(site.folder) as gone:
        site.write({"exec": EXEC}, {"server": gone.url})
    async with site.client() as client:
        with pytest.raises(SchedulerError, match="no answer"):
            await client.visit()
        site.write({"exec": EXEC})
        for _ in range(3):
            with pytest.raises(ApiError, match="403"):
                await client.visit()
        assert site.plugin_runs() == 2, "once for each kubeconfig, and not for each failure"
        site.write(TOKEN)
        assert await client.visit() == AS_SECRET


async def test_use_context_does_not_turn_a_running_controller_on_another_cluster(site):
    site.write({"token": "old"})
    async with site.client() as client:
        await client.visit()
        document = site.document() | {"current-context": "lab"}
        document["clusters"].append(site.document(cluster={"server": "{server}/lab"})["clusters"][0] | {"name": "lab"})
        document["contexts"].append({"name": "lab", "context": {"cluster": "lab", "user": "me"}})
        site.path.write_text(json.dumps(document))
        site.witness.refusals["Bearer old"] = 401
        assert await client.visit() == AS_SECRET


@pytest.mark.parametrize("certificate", [None, "server"], ids=["http", "https"])
async def test_proxy_url_is_used_with_its_login_whatever_the_variables_say(site, certificate, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "*")
    with ConnectProxy(site.folder, site.witness, certificate) as proxy:
        site.write(cluster={"server": f"https://{NAME}:6443", "proxy-url": proxy.url.replace("//", "//me:hunter%402@")})
        assert await site.ours() == replace(AS_SECRET, server_name=NAME) == site.kubectl()
        assert proxy.asked == [(f"{NAME}:6443", "Basic " + base64.b64encode(b"me:hunter@2").decode())] * 2

        proxy.refuses = True
        with pytest.raises(SchedulerError, match=f"through the proxy {proxy.url}: 407") as refusal:
            await site.ours()
        assert "hunter" not in str(refusal.value)


NO_PROXY = [
    (ADDRESS, "", True),
    (ADDRESS, "example.test, 10.78.0.0/16", False),
    (ADDRESS, "10.79.0.0/16,0.1,{host}:1", True),
    (ADDRESS, "{host}:{port}", False),
    (ADDRESS, "*", False),
    (NAME, "CLUSTER.test", False),
    (NAME, "*.cluster.test:{port}", False),
    (NAME, f"luster.test,.{NAME},{ADDRESS},", True),
]


async def test_the_proxy_variables_are_read_as_kubectl_reads_them(sandbox, site, monkeypatch):
    sandbox.run(need("ip"), "address", "replace", f"{ADDRESS}/32", "dev", "lo")
    (hosts := site.folder / "hosts").write_text(f"{ADDRESS} {NAME}\n")
    knowing_the_name = [need("unshare"), "--mount", "sh", "-c", 'mount --bind "$0" /etc/hosts && exec "$@"', hosts]
    with ConnectProxy(site.folder, site.witness) as proxy:
        monkeypatch.setenv("https_proxy", proxy.url.removeprefix("http://"))
        site.write()
        assert (await site.ours(), site.kubectl(), proxy.asked) == (AS_SECRET, AS_SECRET, []), "loopback is exempt"

    with Witness(site.folder, host=ADDRESS) as site.witness, ConnectProxy(site.folder, site.witness) as proxy:
        monkeypatch.setenv("HTTPS_PROXY", proxy.url)
        for host, exempt, proxied in NO_PROXY:
            monkeypatch.setenv("no_proxy", exempt.format(host=host, port=site.witness.server_port))
            site.write(cluster={"server": (server := site.witness.url.replace(ADDRESS, host))})
            proxy.asked.clear()
            assert site.kubectl(prefix=knowing_the_name)
            assert bool(proxy.asked) == proxied == bool(proxy_from(os.environ, URL(server))), (host, exempt)
            if host == ADDRESS:  # this process cannot resolve the name
                assert (await site.ours(), len(proxy.asked)) == (AS_SECRET, 2 * proxied)

        monkeypatch.setenv("HTTPS_PROXY", "socks5://127.0.0.1:1080")
        with pytest.raises(SchedulerError, match="HTTPS_PROXY: a SOCKS proxy is not supported"):
            await site.ours()
