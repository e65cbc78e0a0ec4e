"""Connections that are cut at chosen bytes or never answered, which takes a stand-in for the API server."""

import asyncio
import itertools
import json
import socket
import struct

import pytest
from aiohttp import web

from nodeward_controller.clock import Clock
from nodeward_controller.schedulers.base import SchedulerError
from nodeward_controller.schedulers.kubernetes.api import Api
from nodeward_controller.schedulers.kubernetes.config import KubernetesConfig
from nodeward_controller.schedulers.kubernetes.informer import Informer
from nodeward_controller.schedulers.kubernetes.pods import SlurmPods
from nodeward_controller.schedulers.kubernetes.scheduler import KubernetesScheduler
from tests.rigs.waiting import eventually_async


@pytest.fixture
async def serve(tmp_path):
    """Takes a handler for every request, and returns a client."""
    opened = []

    async def serve(handler):
        runner = web.ServerRunner(web.Server(handler, handler_cancellation=True), shutdown_timeout=0.1)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        kubeconfig = {
            "current-context": "it",
            "clusters": [{"name": "it", "cluster": {"server": f"http://127.0.0.1:{runner.addresses[0][1]}"}}],
            "users": [{"name": "it", "user": {}}],
            "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
        }
        (tmp_path / "kubeconfig").write_text(json.dumps(kubeconfig))
        opened.append((api := Api(KubernetesConfig(kubeconfig=tmp_path / "kubeconfig")), runner))
        return api

    yield serve
    for api, runner in opened:
        await api.close()
        await runner.cleanup()


def cut(request, how):
    if how == "RST":
        request.transport.get_extra_info("socket").setsockopt(
            socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0)
        )
    request.transport.close()


def added(name, version):
    event = {"type": "ADDED", "object": {"metadata": {"name": name, "resourceVersion": str(version)}}}
    return json.dumps(event).encode() + b"\n"


def empty_list():
    return web.json_response({"items": [], "metadata": {"resourceVersion": "1"}})


@pytest.mark.parametrize(
    ("how", "sent"), [("FIN", 0), ("RST", 0), ("FIN", 30), ("RST", 30), ("last chunk", 30)], ids=str
)
async def test_a_cut_watch_goes_on_from_its_last_whole_event(serve, how, sent):
    asked, told = [], []

    async def handle(request):
        asked.append(version := request.query.get("resourceVersion", "list"))
        if version == "list":
            return empty_list()
        await (reply := web.StreamResponse()).prepare(request)
        if version == "1":
            await reply.write(added("a", 2))
            await eventually_async(lambda: "a" in told)
            await reply.write(added("b", 3)[:sent])
            if how != "last chunk":
                cut(request, how)
            return reply
        await reply.write(added("b", 3))
        return await asyncio.Future()

    informer = Informer(await serve(handle), "/nodes", lambda raw: raw["metadata"]["name"])
    keeping = asyncio.create_task(informer.keep(lambda: told.append(None), told.append))
    await eventually_async(lambda: keeping.done() or "b" in told)
    assert keeping.cancel(), keeping.exception()
    assert (asked, told) == (["list", "1", "2"], [None, "a", "b"])


async def test_watches_that_are_all_cut_at_once_are_paced_and_then_an_error(serve):
    watched_at = []

    async def handle(request):
        if "watch" not in request.query:
            return empty_list()
        watched_at.append(asyncio.get_running_loop().time())
        await (reply := web.StreamResponse()).prepare(request)
        cut(request, "FIN")
        return reply

    informer = Informer(await serve(handle), "/nodes", dict)
    with pytest.raises(SchedulerError, match="3 watches of /nodes in a row ended at once"):
        await asyncio.wait_for(informer.keep(lambda: None), 30)
    assert not informer.synced, "its copy has stood still"
    assert [later - earlier >= 0.9 for earlier, later in itertools.pairwise(watched_at)] == [True, True]


@pytest.mark.parametrize("how", ["FIN", "RST"])
@pytest.mark.parametrize("method", ["get", "post", "patch", "delete"])
async def test_a_request_gets_past_any_number_of_connections_that_were_forgotten_while_idle(serve, how, method):
    used, together = set(), asyncio.Barrier(4)

    async def handle(request):
        if request.transport in used:
            cut(request, how)
        elif request.path == "/warm":
            used.add(request.transport)
            await together.wait()
        return web.json_response({"method": request.method})

    api = await serve(handle)
    await asyncio.gather(*(api.get("/warm") for _ in range(together.parties)))
    assert await getattr(api, method)("/nodes", {}) == {"method": method.upper()}


async def test_a_write_that_is_cut_on_a_new_connection_too_fails(serve):
    requests = []

    async def handle(request):
        requests.append(request)
        cut(request, "RST")
        return web.Response()

    with pytest.raises(SchedulerError, match="no answer from the API server"):
        await (await serve(handle)).post("/eviction", {})
    assert len(requests) == 2


async def test_the_read_before_a_cordon_is_tried_again_waits_behind_no_reads_of_drains(serve):
    async def handle(request):
        await (asyncio.sleep(0) if request.path.endswith("/faulty") else asyncio.Event().wait())
        return web.json_response({"metadata": {"name": "faulty"}})

    scheduler = KubernetesScheduler(await serve(handle), KubernetesConfig(), SlurmPods(), Clock())
    of_drains = asyncio.gather(*(scheduler.reread(f"n{number}") for number in range(200)))
    async with asyncio.timeout(10):
        await asyncio.create_task(scheduler.reread("faulty", for_write=True))
    assert not of_drains.done()
    of_drains.cancel()
    await asyncio.gather(of_drains, return_exceptions=True)
