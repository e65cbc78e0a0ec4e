"""The Slurm client against releases that do not run here: stand-ins serve what 24.05 and 25.11 once replied."""

import os
import ssl
import subprocess
from datetime import UTC, datetime

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from nodeward_controller.model.plans import Reservation
from nodeward_controller.schedulers.slurm.access import SlurmAccess
from nodeward_controller.schedulers.slurm.client import SlurmError, SlurmJob, SlurmNode
from nodeward_controller.schedulers.slurm.factory import connect
from tests.rigs import REPOSITORY
from tests.rigs.tools import need

RECORDED = REPOSITORY / "tests/data/slurm"
WHEN_RECORDED = pytest.approx(1798194000, abs=300)
DRAINING_NODE = SlurmNode(
    "n1", "MIXED", frozenset({"DRAIN"}), "gpu: xid 79", ("main",), "", 0, "root", address="127.0.0.1"
)


class Commands:
    """A folder of stand-in commands, at the head of the PATH."""

    def __init__(self, folder):
        self.folder = folder

    def write(self, program, script):
        (self.folder / program).write_text(f"#!/bin/sh\n{script}\n")
        (self.folder / program).chmod(0o755)

    def install(self, release):
        self.write("squeue", f"cat '{RECORDED}/{release}-squeue.json'")
        self.write("sinfo", """echo '{"errors": [], "sinfo": []}'""")
        self.write(
            "scontrol",
            f"""case "$*" in
                --version) echo 'slurm {release}.7';;
                *--json*'show nodes') cat '{RECORDED}/{release}-scontrol.json';;
                *) exit 1;;
            esac""",
        )


class Slurmrestd:
    """Serves the recorded replies of its `versions`, except where `replies` has another for the end of a path."""

    def __init__(self):
        self.versions = ["v0.0.44"]
        self.replies = {}
        self.requests = []
        self.posts = []

    async def handle(self, request):
        self.requests.append(request)
        _, _, version, path = request.path.split("/", 3)
        if version not in self.versions:
            return web.Response(status=404, text="Unable find requested URL.")
        if request.method == "POST":
            self.posts.append((request.path, await request.json()))
        return self.replies.pop(path, None) or recorded(f"{version}-{path if request.method == 'GET' else 'updated'}")


def recorded(name, status=200):
    return web.Response(status=status, body=(RECORDED / f"{name}.json").read_bytes())


@pytest.fixture
def commands(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("SLURM_CONF", raising=False)
    return Commands(tmp_path)


@pytest.fixture
def token_file(tmp_path):
    (tmp_path / "token").write_text("SLURM_JWT=a.b.c\n")
    return tmp_path / "token"


@pytest.fixture
async def slurmrestd():
    stand_in = Slurmrestd()
    async with RawTestServer(stand_in.handle) as server:
        stand_in.url = str(server.make_url("/"))
        yield stand_in


@pytest.fixture
async def rest(slurmrestd, token_file):
    client = connect(SlurmAccess(rest_url=slurmrestd.url, user="slurm", token_file=token_file))
    yield client
    await client.close()


@pytest.mark.parametrize("release", ["24.05", "25.11"])
async def test_newer_commands_are_read(commands, release):
    commands.install(release)
    client = connect(SlurmAccess())
    assert await client.nodes() == [
        DRAINING_NODE,
        SlurmNode("n2", "IDLE", frozenset(), "", ("main",), "", 0, address="127.0.0.1"),
        SlurmNode("n3", "DOWN", frozenset(), "dead", ("main",), "", 0, "root", address="127.0.0.1"),
    ]
    assert await client.jobs() == [
        SlurmJob(2, "my job", "root", "RUNNING", frozenset({"n1"}), None, None, True, started_at=WHEN_RECORDED)
    ]


async def test_an_empty_queue_is_a_warning_to_slurm_and_no_error_to_us(commands):
    commands.write("squeue", f"cat '{RECORDED}/25.11-squeue-empty.json'")
    assert await connect(SlurmAccess()).jobs() == []


async def test_an_upgrade_of_the_commands_costs_one_read(commands):
    commands.write("scontrol", "echo slurm-wlm 22.05.8")
    commands.write("sinfo", """echo '{"errors": [], "nodes": []}'""")
    client = connect(SlurmAccess())
    assert await client.nodes() == []
    commands.install("24.05")
    with pytest.raises(SlurmError, match="unknown form"):
        await client.nodes()
    assert DRAINING_NODE in await client.nodes()


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("echo slurm 20.11.9", "22.05 or later is needed, and scontrol says that it is 'slurm 20.11.9'"),
        ("echo warning >&2; echo 'fatal: no conf' >&2; exit 1", "fatal: no conf"),
        ("exit 3", "scontrol exited with 3"),
        ("kill -KILL $$", "scontrol was ended by signal 9"),
    ],
)
async def test_a_failing_command_is_explained(commands, script, cause):
    commands.write("scontrol", script)
    with pytest.raises(SlurmError, match=f"^cannot read Slurm's nodes: .*{cause}$"):
        await connect(SlurmAccess()).nodes()


async def test_missing_commands_are_explained(commands, monkeypatch):
    monkeypatch.setenv("PATH", str(commands.folder))
    with pytest.raises(SlurmError, match="squeue is not on the PATH"):
        await connect(SlurmAccess()).jobs()


@pytest.mark.parametrize("version", [f"v0.0.{number}" for number in range(39, 45)])
async def test_each_version_of_the_api_is_found_read_and_written(slurmrestd, rest, version):
    slurmrestd.versions = ["v0.0.38", version]
    assert (await rest.nodes())[0] == DRAINING_NODE
    slurmrestd.requests.clear()
    assert await rest.jobs() == [
        SlurmJob(3, "wrap", "root", "RUNNING", frozenset({"n1"}), None, None, True, started_at=WHEN_RECORDED)
    ]
    await rest.update(["n2"], "DRAIN", 'via "rest" \N{SNOWMAN}')
    await rest.update(["n2"], "UNDRAIN")
    assert slurmrestd.posts == [
        (f"/slurm/{version}/node/n2", {"state": ["DRAIN"], "reason": 'via "rest" \N{SNOWMAN}'}),
        (f"/slurm/{version}/node/n2", {"state": ["UNDRAIN"]}),
    ]
    credentials = [(r.headers["X-SLURM-USER-NAME"], r.headers["X-SLURM-USER-TOKEN"]) for r in slurmrestd.requests]
    assert credentials == [("slurm", "a.b.c")] * 3


async def test_an_upgrade_of_slurmrestd_costs_no_read(slurmrestd, rest):
    for version in ("v0.0.39", "v0.0.43"):
        slurmrestd.versions = [version]
        assert DRAINING_NODE in await rest.nodes()


async def test_a_configured_version_is_the_only_one_tried(slurmrestd, token_file):
    client = connect(SlurmAccess(rest_url=slurmrestd.url, user="slurm", token_file=token_file, rest_version="v0.0.40"))
    with pytest.raises(SlurmError, match=r"does not serve v0\.0\.40"):
        await client.nodes()
    await client.close()


async def test_one_refused_update_is_reported_and_holds_back_no_other(slurmrestd, rest):
    slurmrestd.replies["node/n1"] = recorded("update-refused", 500)
    with pytest.raises(SlurmError, match=r"cannot resume n1 in Slurm: .*Invalid node state"):
        await rest.update(["n1", "n2", "n3"], "RESUME")
    assert sorted(path[-2:] for path, _ in slurmrestd.posts) == ["n1", "n2", "n3"]


async def test_errors_under_http_200_fail_reads_and_writes(slurmrestd, rest):
    await rest.nodes()
    slurmrestd.replies = {path: recorded("error-numbered-0") for path in ("nodes", "jobs", "node/n1")}
    for call in (rest.nodes, rest.jobs, lambda: rest.update(["n1"], "UNDRAIN")):
        with pytest.raises(SlurmError, match="Failure to query"):
            await call()


async def test_all_is_never_sent(slurmrestd, rest):
    with pytest.raises(SlurmError, match="not the plain name"):
        await rest.update(["ALL"], "DRAIN", "test")
    assert slurmrestd.requests == []


@pytest.mark.parametrize(
    ("status", "cause"),
    [
        (200, "not JSON"),
        (302, "HTTP 302"),
        (401, "refused the token in"),
        (511, "refused the token"),
        (502, "HTTP 502"),
    ],
)
async def test_a_reply_that_is_not_slurms_json_is_an_error(slurmrestd, rest, status, cause):
    slurmrestd.replies["nodes"] = web.Response(status=status, text="<html>", headers={"Location": "jobs"})
    with pytest.raises(SlurmError, match=cause):
        await rest.nodes()
    assert len(slurmrestd.requests) == 1


@pytest.mark.parametrize(("content", "cause"), [("", "is empty"), ("s3cret\ns3cret", "must hold one token")])
async def test_a_bad_token_file_is_named_and_not_quoted(rest, token_file, content, cause):
    token_file.write_text(content)
    with pytest.raises(SlurmError, match=f"{token_file}.* {cause}") as failure:
        await rest.nodes()
    assert "s3cret" not in str(failure.value).replace(str(token_file), "")


async def test_https_is_verified_against_the_configured_authority(tmp_path, token_file):
    certificate, key = tmp_path / "slurm.crt", tmp_path / "slurm.key"
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=slurm"
    options = ["-addext", "subjectAltName=IP:127.0.0.1", "-out", certificate, "-keyout", key]
    subprocess.run([need("openssl"), *request.split(), *options], check=True, capture_output=True)
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(certificate, key)
    server = RawTestServer(Slurmrestd().handle)
    await server.start_server(ssl=tls)

    async def read(ca_file):
        access = SlurmAccess(rest_url=str(server.make_url("/")), user="slurm", token_file=token_file, ca_file=ca_file)
        client = connect(access)
        try:
            return await client.nodes()
        finally:
            await client.close()

    assert DRAINING_NODE in await read(certificate)
    with pytest.raises(SlurmError, match="certificate verify failed"):
        await read(None)
    with pytest.raises(SlurmError, match="holds no readable certificate"):
        await read(token_file)
    await server.close()


async def test_a_reservation_is_written_as_the_source_of_25_05_reads_it(rest, slurmrestd):
    slurmrestd.versions = ["v0.0.43"]
    start, end = (datetime.fromtimestamp(seconds, UTC) for seconds in (1800000000, 1800003600))
    await rest.nodes()
    assert rest.can_reserve
    await rest.reserve("nodeward-1", Reservation(frozenset({"n2", "n1"}), start, end))
    await rest.set_reserved_nodes("nodeward-1", ["n2"])
    await rest.delete_reservation("nodeward-1")
    times = {"start_time": {"set": True, "number": 1800000000}, "end_time": {"set": True, "number": 1800003600}}
    terms = {"users": ["root"], "flags": ["MAINT", "IGNORE_JOBS"], **times}
    assert slurmrestd.posts == [
        ("/slurm/v0.0.43/reservation", {"name": "nodeward-1", "node_list": ["n1", "n2"], **terms}),
        ("/slurm/v0.0.43/reservation", {"name": "nodeward-1", "node_list": ["n2"]}),
    ]
    last = slurmrestd.requests[-1]
    assert (last.method, last.path) == ("DELETE", "/slurm/v0.0.43/reservation/nodeward-1")
    with pytest.raises(SlurmError, match="plain name"):
        await rest.set_reserved_nodes("nodeward-1", ["ALL"])
