"""Bare calls to the real API server: the baselines, and the one watch that times both them and Nodeward."""

import asyncio
import json
import ssl
import time
from collections.abc import Awaitable, Callable, Iterable

import aiohttp

from tests.rigs.kubernetes import Kubernetes

NODES = "/api/v1/nodes"
AT_ONCE = 16


class BareClient:
    def __init__(self, kubernetes: Kubernetes) -> None:
        headers = {"Authorization": f"Bearer {kubernetes.tokens['admin']}"}
        connector = aiohttp.TCPConnector(ssl=ssl.create_default_context(cafile=kubernetes.ca_file))
        timeout = aiohttp.ClientTimeout()
        self.session = aiohttp.ClientSession(kubernetes.url, connector=connector, headers=headers, timeout=timeout)

    async def call(self, method: str, path: str, body: object = None) -> bytes:
        headers = {"Content-Type": "application/merge-patch+json"} if method == "PATCH" else {}
        async with self.session.request(method, path, json=body, headers=headers, raise_for_status=True) as reply:
            return await reply.read()

    async def set_cordon(self, node: str, closed: bool = True) -> None:
        await self.call("PATCH", f"{NODES}/{node}", {"spec": {"unschedulable": closed or None}})

    async def list_nodes(self) -> list[dict]:
        nodes, token = [], ""
        while True:
            page = json.loads(await self.call("GET", f"{NODES}?limit=500&continue={token}"))
            nodes += page["items"]
            if not (token := page["metadata"].get("continue")):
                return nodes

    async def seconds_until(
        self, path: str, names: Iterable[str], shows: Callable[[str, dict], bool], act: Callable[[], Awaitable[object]]
    ) -> float:
        """From the start of `act` until a watch has shown each of the objects so."""
        pending = set(names)
        version = json.loads(await self.call("GET", f"{path}?limit=1"))["metadata"]["resourceVersion"]
        async with self.session.get(f"{path}?watch=true&resourceVersion={version}", read_bufsize=2**22) as watch:
            await asyncio.sleep(0.2)
            began, acting = time.perf_counter(), asyncio.ensure_future(act())
            async with asyncio.timeout(300):
                while pending:
                    event = json.loads(await watch.content.readline())
                    if shows(event["type"], event["object"]):
                        pending.discard(event["object"]["metadata"]["name"])
            seconds = time.perf_counter() - began
        await acting
        return seconds

    async def seconds_until_cordoned(self, nodes: Iterable[str], act: Callable[[], Awaitable[object]]) -> float:
        return await self.seconds_until(NODES, nodes, lambda _, node: node["spec"].get("unschedulable", False), act)


async def for_each(items: Iterable[str], call: Callable[[str], Awaitable[object]]) -> None:
    queue = iter(items)

    async def work() -> None:
        for item in queue:
            await call(item)

    await asyncio.gather(*(work() for _ in range(AT_ONCE)))


def plain_node(name: str) -> dict:
    return {"metadata": {"name": name}, "status": {"conditions": [{"type": "Ready", "status": "True"}]}}


def full_size_node(name: str) -> dict:
    """About 15 KB, as a GPU node is with its feature labels and its list of images."""
    node = plain_node(name)
    node["metadata"]["labels"] = {f"feature.node.kubernetes.io/cpu-cpuid.F{number}": "true" for number in range(80)}
    images = (f"registry.example/team/image-{number}" for number in range(45))
    node["status"] |= {
        "capacity": {"cpu": "128", "memory": "2113411136Ki", "nvidia.com/gpu": "8", "pods": "110"},
        "images": [{"names": [f"{image}@sha256:{'0' * 64}", f"{image}:v1"], "sizeBytes": 10**9} for image in images],
    }
    return node
