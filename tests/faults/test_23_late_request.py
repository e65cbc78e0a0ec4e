"""A request that is stuck behind a partition is given up, so that it cannot arrive long after a takeover."""

import asyncio
import json
import socket
import sys
from pathlib import Path

import pytest

from nodeward_controller.schedulers.kubernetes.api import Api
from nodeward_controller.schedulers.kubernetes.config import KubernetesConfig
from tests.rigs.network_namespace import NetworkNamespace
from tests.rigs.processes import Daemon
from tests.rigs.waiting import eventually_async


def unsent_bytes(address: str) -> int:
    """Also of sockets that their program has closed."""
    peer = socket.inet_aton(address)[::-1].hex().upper()
    sockets = (line.split() for line in Path("/proc/thread-self/net/tcp").read_text().splitlines())
    return sum(int(fields[4].split(":")[0], 16) for fields in sockets if fields[2].startswith(peer))


@pytest.mark.slow
async def test_the_kernel_does_not_go_on_resending_a_write_that_was_cut_short(sandbox, tmp_path):
    with NetworkNamespace(sandbox) as netns:
        (tmp_path / "version").write_text("{}")
        serve = [sys.executable, "-um", "http.server", "-p", "HTTP/1.1", "-b", netns.address, "-d", tmp_path, "80"]
        kubeconfig = {
            "current-context": "it",
            "clusters": [{"name": "it", "cluster": {"server": f"http://{netns.address}"}}],
            "users": [{"name": "it", "user": {"token": "any"}}],
            "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
        }
        (tmp_path / "kubeconfig").write_text(json.dumps(kubeconfig))
        api = Api(KubernetesConfig(kubeconfig=tmp_path / "kubeconfig"))
        with Daemon(netns.inside(serve), tmp_path / "log", ready=lambda: "Serving" in (tmp_path / "log").read_text()):
            await api.get("/version")  # it leaves a connection open
            netns.cut()
            write = asyncio.create_task(api.post("/eviction", {}))
            await eventually_async(lambda: unsent_bytes(netns.address))
            write.cancel()
            await asyncio.wait([write])
            await eventually_async(lambda: not unsent_bytes(netns.address), timeout=25)
        await api.close()
