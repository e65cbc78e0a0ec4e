"""Detection and timing, and replies that the real daemons cannot be made to give."""

import asyncio
import contextlib
import errno
import socket
import sys

import pytest

from nodeward_agent import machine
from nodeward_agent.checks import daemons
from nodeward_agent.checks.daemons import BadReply, DaemonCheck, Detection, Down, Unmeasurable
from nodeward_agent.checks.kubelet import Kubelet, KubeletConfig
from nodeward_agent.checks.runtime import Runtime, RuntimeConfig
from nodeward_agent.state import StateDir
from tests.rigs.processes import Daemon, free_port, listening
from tests.rigs.results import assert_result


class Scripted(DaemonCheck):
    """Each reply is a delay or an error, and the last one repeats."""

    name, units, address = "slurmd", (), "here"

    def __init__(self, detection, *replies, configured=True):
        super().__init__(detection, configured=configured)
        self.replies = list(replies)

    async def probe(self):
        reply = self.replies.pop(0) if len(self.replies) > 1 else self.replies[0]
        if isinstance(reply, Exception):
            raise reply
        await asyncio.sleep(reply)

    async def find_process(self):
        return 1


@pytest.fixture
def detection(tmp_path, monkeypatch):
    monkeypatch.setattr(machine, "has_systemd", lambda: False)
    return Detection(StateDir(tmp_path))


@pytest.fixture(autouse=True)
def _on_a_real_clock_a_reply_may_take_long(request, monkeypatch):
    if not request.node.get_closest_marker("looptime"):
        for timeout in ("_REPLY_TIMEOUT", "_REPLY_TIMEOUT_AFTER_EXIT"):
            monkeypatch.setattr(daemons, timeout, 30)


@pytest.fixture
async def process_exit(monkeypatch):
    ended = asyncio.get_running_loop().create_future()
    unused = [ended]
    monkeypatch.setattr(daemons, "watch_exit", lambda _: unused.pop() if unused else asyncio.Future())
    return ended


@pytest.mark.looptime
@pytest.mark.parametrize("first", [1000, ConnectionResetError()])
async def test_one_slow_or_broken_reply_is_no_failure(detection, process_exit, first):
    assert_result(await Scripted(detection, first, 0).measure(), "ok", "here")


@pytest.mark.looptime
async def test_a_freeze_right_after_a_reply_fails_within_ten_seconds(detection, process_exit):
    check = Scripted(detection, 0, 1000)
    await check.measure()
    async with asyncio.timeout(9.5):
        await check.rest()
        assert_result(await check.measure(), "fail: no_answer", "slurmd", "here", "timed out")


@pytest.mark.looptime
@pytest.mark.parametrize(
    ("then", "shown"),
    [
        (Down("refused"), "fail: not_running"),
        (1000, "fail: no_answer"),
        (Unmeasurable("no conf"), "fail: not_running"),
        (0.5, "ok"),
    ],
)
async def test_an_exit_is_judged_within_two_seconds_and_a_handover_is_no_failure(detection, process_exit, then, shown):
    check = Scripted(detection, 0, then)
    await check.measure()
    asyncio.get_running_loop().call_later(0.1, process_exit.set_result, None)
    async with asyncio.timeout(1.5):
        await check.rest()
        assert_result(await check.measure(), shown)


@pytest.mark.looptime
async def test_a_daemon_whose_process_cannot_be_seen_is_polled_faster(detection):
    check = Scripted(detection, 0, Down("refused"))
    check.find_process = lambda: asyncio.sleep(0)
    await check.measure()
    async with asyncio.timeout(1.9):
        await check.rest()
        assert_result(await check.measure(), "fail: not_running")


@pytest.mark.parametrize("trouble", [Unmeasurable("no tool"), PermissionError(13, ""), OSError(24, "")])
async def test_trouble_on_our_side_is_unknown(detection, trouble):
    assert_result(await Scripted(detection, trouble).measure(), "unknown: unmeasurable", "slurmd", "here")


async def test_a_daemon_that_has_answered_is_required_ever_after(detection, process_exit, tmp_path):
    check = Scripted(detection, Down("refused"), 0, configured=False)
    assert_result(await check.measure(), "skipped: not_detected")
    assert_result(await check.measure(), "ok", "here")
    restarted = Scripted(Detection(StateDir(tmp_path)), Down("refused"), configured=False)
    assert_result(await restarted.measure(), "fail: not_running", "slurmd", "refused", "here")


@pytest.mark.looptime
@pytest.mark.parametrize(
    ("reply", "message"),
    [
        (0, "answers at here"),
        (ConnectionRefusedError(errno.ECONNREFUSED, ""), "slurmd is not running: connection refused at here"),
        (1000, "slurmd does not answer at here: timed out"),
        (BadReply("answered 404"), "slurmd at here answered 404"),
        (Unmeasurable("no tool"), "cannot ask slurmd at here: no tool"),
    ],
)
async def test_each_outcome_has_its_own_sentence(detection, process_exit, reply, message):
    assert (await Scripted(detection, reply).measure()).message == message


@pytest.mark.parametrize(
    ("kubelet_reply", "shown"), [(0.01, "fail: not_running"), (Down("refused"), "skipped: not_detected")]
)
async def test_the_runtime_is_detected_only_beside_a_kubelet(detection, process_exit, tmp_path, kubelet_reply, shown):
    (tmp_path / "dead.sock").touch()
    detection.remember("runtime", str(tmp_path / "dead.sock"))
    kubelet = Scripted(detection, kubelet_reply, configured=False)
    runtime, _ = await asyncio.gather(Runtime(None, detection, kubelet).measure(), kubelet.measure())
    assert_result(runtime, shown)


CRIO, CONTAINERD = "/run/crio/crio.sock", "/run/containerd/containerd.sock"
K0S, MICROK8S = "/run/k0s/containerd.sock", "/var/snap/microk8s/common/run/containerd.sock"


@pytest.fixture
def dead_sockets(monkeypatch):
    """The paths that exist. No socket is connected to."""

    async def refuse(_self):
        raise Down("refused")

    present = []
    monkeypatch.setattr("nodeward_agent.checks.runtime._exists", present.__contains__)
    monkeypatch.setattr(Runtime, "probe", refuse)
    return present


@pytest.mark.parametrize(
    ("present", "enabled", "known", "asked"),
    [
        ([CRIO, CONTAINERD], [], None, CRIO),
        ([CONTAINERD], [], None, CONTAINERD),
        ([], ["crio.service"], None, CRIO),
        ([], ["containerd.service"], None, CONTAINERD),
        ([K0S], [], None, K0S),
        ([MICROK8S, CONTAINERD], ["containerd.service"], None, MICROK8S),
        ([K0S, CONTAINERD], [], CONTAINERD, K0S),
        (["/run/k0s", CONTAINERD], [], K0S, K0S),
        ([CONTAINERD], [], K0S, CONTAINERD),
        (["/run", CONTAINERD], [], "/run/cri-dockerd.sock", CONTAINERD),
    ],
)
async def test_the_kubelets_own_runtime_is_asked_and_not_dockers(
    detection, dead_sockets, monkeypatch, present, enabled, known, asked
):
    dead_sockets += present
    if known:
        detection.remember("runtime", known)
    monkeypatch.setattr(machine, "enabled_units", lambda *units: [unit for unit in units if unit in enabled])
    assert_result(await Runtime(None, detection, Scripted(detection)).measure(), "fail: not_running", "runtime", asked)


async def test_a_kubelet_with_no_known_runtime_is_unknown(detection, dead_sockets):
    result = await Runtime(None, detection, Scripted(detection)).measure()
    assert_result(result, "unknown: unmeasurable", "checks.runtime.socket")


async def test_the_socket_on_the_kubelets_command_line_comes_first(detection, dead_sockets, tmp_path):
    port, named = free_port(), str(tmp_path / "cri.sock")
    dead_sockets += [CONTAINERD, named]
    listen = f"import socket, signal; server = socket.create_server(('127.0.0.1', {port})); signal.pause()"
    command = [sys.executable, "-c", listen, f"--container-runtime-endpoint=unix://{named}", "--v=2"]
    kubelet = Kubelet(KubeletConfig(url=f"http://127.0.0.1:{port}"), detection)
    with Daemon(command, tmp_path / "kubelet", ready=lambda: listening(port)):
        await kubelet.find_process()
    assert_result(await Runtime(None, detection, kubelet).measure(), "fail: not_running", named)


@pytest.mark.parametrize("unit", ["k3s-agent.service", "k0sworker.service", "snap.microk8s.daemon-kubelite.service"])
def test_a_distributions_own_unit_requires_the_kubelet(detection, monkeypatch, unit):
    monkeypatch.setattr(machine, "enabled_units", lambda *units: [each for each in units if each == unit])
    assert Kubelet(None, detection).is_required()


def replying(reply):
    async def serve(reader, writer):
        await reader.read(1000)
        writer.write(reply)
        writer.close()

    return serve


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (b"HTTP/1.0 500 Oops\r\n\r\n[+]ping ok\n[-]syncloop failed\n", "answered 500: [-]syncloop failed"),
        (b"HTTP/1.1 404 Not Found\r\n\r\n", "answered 404"),
        (b"SSH-2.0\r\n", "does not speak HTTP"),
        (b"", "closed the connection without a reply"),
    ],
)
async def test_a_kubelet_that_answers_badly_fails(detection, reply, cause):
    async with await asyncio.start_server(replying(reply), "127.0.0.1") as server:
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/healthz"
        result = await Kubelet(KubeletConfig(url=url), detection).measure()
    assert_result(result, "fail: bad_reply", "kubelet", url, cause)
    assert result.message.endswith(cause)


async def test_a_dead_kubelet_fails_though_its_name_has_two_addresses(detection, monkeypatch):
    with socket.socket() as one, socket.socket() as other:  # bound and not listening, so each refuses
        for each in (one, other):
            each.bind(("127.0.0.1", 0))
        addresses = [(socket.AF_INET, socket.SOCK_STREAM, 0, "", each.getsockname()) for each in (one, other)]
        monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: addresses)
        url = f"http://localhost:{one.getsockname()[1]}/healthz"
        result = await Kubelet(KubeletConfig(url=url), detection).measure()
    assert_result(result, "fail: not_running", "kubelet", "connection refused", url)


async def test_a_socket_that_is_no_grpc_server_fails(detection, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # socket paths are short
    check = Runtime(RuntimeConfig(socket="s"), detection, None)
    assert_result(await check.measure(), "fail: not_running", "no such file or directory", "s")
    with socket.socket(socket.AF_UNIX) as frozen, monkeypatch.context() as patch:
        patch.setattr(daemons, "_REPLY_TIMEOUT", 0.05)
        frozen.bind("s")
        frozen.listen(0)
        for _ in range(2):  # the second time its backlog is full
            assert_result(await check.measure(), "fail: no_answer", "runtime")
    async with await asyncio.start_unix_server(replying(b"HTTP/1.1 400 Bad Request\r\n\r\n"), "s"):
        assert_result(await check.measure(), "fail: bad_reply", "s", "gRPC")


async def test_the_owner_of_the_kubelets_port_is_watched(detection, tmp_path, monkeypatch):
    for pace in ("_INTERVAL", "_INTERVAL_UNWATCHED"):
        monkeypatch.setattr(daemons, pace, 1000)
    port = free_port()
    command = [sys.executable, "-m", "http.server", "--bind=127.0.0.1", f"--directory={tmp_path}", port]
    with (
        Daemon(command, tmp_path / "healthz", ready=lambda: listening(port)) as server,
        contextlib.closing(Kubelet(KubeletConfig(url=f"http://127.0.0.1:{port}"), detection)) as check,
    ):
        for _ in range(2):
            server.start()
            assert (await check.measure()).status == "ok"
            server.kill()
            await asyncio.wait_for(check.rest(), 30)
            assert_result(await check.measure(), "fail: not_running", "kubelet", "connection refused")
