"""Putting the demo together."""

import asyncio
import contextlib
import functools
import json
import logging
import re
import socket
import tempfile
from pathlib import Path

from nodeward.api.client import Client
from nodeward.demo import control
from nodeward.demo.faults import FAILURES, WHAT_FOLLOWS, FaultKind
from nodeward.demo.provider import SimulatedProvider
from nodeward.demo.welcome import welcome
from nodeward_agent.agent import run_agent
from nodeward_agent.config import AgentConfig
from nodeward_common import hostlist
from nodeward_common.api.orders import AddPool
from nodeward_common.mqtt.link import BrokerConfig
from nodeward_common.runtime.local import ADMIN_TOKEN, state_folder
from nodeward_common.runtime.logs import set_up_logging
from nodeward_common.runtime.service import until_signalled
from nodeward_controller.config import ControllerConfig
from nodeward_controller.daemon import run_controller
from nodeward_controller.ingest.embedded_broker import embedded_broker
from nodeward_controller.manager.cluster_manager import ClusterManager
from nodeward_controller.manager.cluster_registry import ClusterRegistry
from nodeward_controller.model.nodes.observations import Listing
from nodeward_controller.operations.workflows import pool_add
from nodeward_controller.web.config_file import ConfigFile

_CLUSTER = "demo"
_POOLS = (AddPool(name="h100", instance_type="gd-8xh100", count=16), AddPool(name="cpu", instance_type="cpu", count=8))
_HEARTBEAT = 2.0
_AUTOMATION = {
    "mode": "repair",
    "confirm_after": "5s",
    "evict_after": "20s",  # a restart of the kubelet has ended by then
    "probation": "15s",
    "max_new": 8,
    "max_held": "25%",
    "repair": {"rungs": {rung: {"settle": "3s"} for rung in ("restart-kubelet", "reset-gpu", "reboot")}},
}


def run_demo(port: int, *, as_json: bool) -> None:
    set_up_logging(logging.ERROR)
    with tempfile.TemporaryDirectory(prefix="nodeward-demo-") as folder:
        asyncio.run(until_signalled(_run(port, Path(folder), as_json=as_json)))


async def _run(port: int, folder: Path, *, as_json: bool) -> None:
    async with embedded_broker(_free_port()) as broker:
        config = ControllerConfig.model_validate(
            {
                "listen": f"127.0.0.1:{port}",
                "database": f"sqlite:///{folder}/state.db",
                "broker": broker,
                "clusters": {_CLUSTER: {"automation": _AUTOMATION}},
            }
        )
        provider = SimulatedProvider(broker, _HEARTBEAT)
        await run_controller(
            ConfigFile(config), functools.partial(_Stage(port, folder, broker, provider).run, as_json=as_json), provider
        )


class _Stage:
    def __init__(self, port: int, folder: Path, broker: BrokerConfig, provider: SimulatedProvider) -> None:
        self._port = port
        self._provider = provider
        self._agent = AgentConfig(cluster=_CLUSTER, state_dir=folder / "agent", broker=broker, heartbeat=_HEARTBEAT)
        if re.fullmatch(r"[cg]pu\d\d", self._agent.node):
            self._agent = self._agent.model_copy(update={"node": f"{self._agent.node}-real"})
        self._scheduler = provider.scheduler(_CLUSTER)
        self._scheduler.add(self._agent.node, Listing(pool="local"))
        self._scheduler.answering.clear()  # so that the cluster is not ready before it has its pools

    async def run(self, registry: ClusterRegistry, *, as_json: bool) -> None:
        server = await asyncio.start_unix_server(self._serve, control.address(self._port))
        async with server, asyncio.TaskGroup() as tasks:
            tasks.create_task(run_agent(self._agent))
            tasks.create_task(self._provider.run())
            await self._add_pools(registry.managers[_CLUSTER])
            url = f"http://127.0.0.1:{self._port}"
            dashboard = f"{url}/#token={await asyncio.to_thread(_new_token, url)}"
            where = {"url": url, "dashboard": dashboard, "cluster": _CLUSTER}
            print(json.dumps(where) if as_json else welcome(self._port, dashboard, self._agent.node), flush=True)

    async def _add_pools(self, manager: ClusterManager) -> None:
        for order in _POOLS:
            await manager.submit(functools.partial(pool_add.submit, order=order, actor="demo"), order)
        self._scheduler.answering.set()
        for operation_id in list(manager.cluster.operations):
            await manager.engine.wait_for_end(operation_id, timeout=30)

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer), contextlib.suppress(ValueError):
            reply = self._inject(control.Injection.model_validate_json(await reader.readline()))
            writer.write(reply.model_dump_json().encode() + b"\n")

    def _inject(self, injection: control.Injection) -> control.Reply:
        name, kind = injection.node, injection.fault
        machines = self._provider.simulated(_CLUSTER)
        if (machine := machines.get(name)) is None:
            return control.Reply(done=False, message=f"{name} is not one of {hostlist.compress(machines)}")
        if kind in (FaultKind.XID, FaultKind.HEAT) and not machine.gpus:
            return control.Reply(done=False, message=f"{name} has no GPU; try the fault kubelet or power")
        if kind is None:
            machine.mend()
            self._scheduler.set_ready(name, ready=True)
            return control.Reply(done=True, message=f"{name} is mended and rebooted; see `nodeward explain {name}`")
        if kind is FaultKind.POWER:
            machine.power(on=False)
            self._scheduler.set_ready(name, ready=False)
        else:
            machine.fail(FAILURES[kind])
        message = f"{name} now has the fault {kind}: {WHAT_FOLLOWS[kind]}; see `nodeward explain {name}`"
        return control.Reply(done=True, message=message)


def _new_token(url: str) -> str:
    """One that ends with the demo. The local admin token outlives it, so it is not for a link."""
    admin = (state_folder() / ADMIN_TOKEN).read_text().strip()
    return Client(url=url, token=admin).create_token("dashboard", "admin").secret


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port: int = probe.getsockname()[1]
        return port
