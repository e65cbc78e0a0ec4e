"""Putting the demo together, and telling the user what to try."""

import asyncio
import contextlib
import logging
import socket
import tempfile
from collections.abc import Callable
from pathlib import Path

from nodeward.demo import control
from nodeward.demo.faults import FaultKind, failure
from nodeward.demo.machines import SimulatedMachine
from nodeward.demo.scheduler import SimulatedScheduler
from nodeward_agent.agent import run_agent
from nodeward_agent.config import AgentConfig
from nodeward_common import hostlist
from nodeward_common.link import BrokerConfig
from nodeward_common.local import DEFAULT_PORT
from nodeward_common.logs import set_up_logging
from nodeward_common.service import until_signalled
from nodeward_controller.config import ControllerConfig
from nodeward_controller.daemon import run_controller
from nodeward_controller.ingest.embedded_broker import embedded_broker
from nodeward_controller.model.observations import Listing

_CLUSTER = "demo"
_POOLS = {"h100": ("gpu[01-16]", 8), "cpu": ("cpu[01-08]", 0)}
_HEARTBEAT = 2.0
_AUTOMATION = {"mode": "drain", "confirm_after": "5s", "probation": "15s", "max_new": 8, "max_held": "25%"}

_WELCOME = """\
The Nodeward demo is running on {url}. Ctrl-C ends it, and it keeps no data.

  Real       the controller, the MQTT broker and protocol, and an agent that checks this machine ({host})
  Simulated  the machines gpu[01-16] and cpu[01-08], and the scheduler with its pods: nothing real is cordoned
  Sped up    heartbeats every 2s; automation drains after 5s of failure, and probation is 15s

Try, in another terminal:
{export}
  nodeward status
  nodeward nodes
  nodeward drain gpu03 --reason "new fan"
  nodeward uncordon gpu03
  nodeward demo fault gpu07 xid{port}      # or heat, kubelet, power
  nodeward explain gpu07
  nodeward demo heal gpu07{port}
  nodeward events
"""


def run_demo(port: int) -> None:
    set_up_logging(logging.ERROR)
    with tempfile.TemporaryDirectory(prefix="nodeward-demo-") as folder:
        asyncio.run(until_signalled(_run(port, Path(folder))))


async def _run(port: int, folder: Path) -> None:
    async with embedded_broker(_free_port()) as broker:
        config = ControllerConfig.model_validate(
            {
                "listen": f"127.0.0.1:{port}",
                "database": f"sqlite:///{folder}/state.db",
                "broker": broker,
                "clusters": {_CLUSTER: {"automation": _AUTOMATION}},
            }
        )
        stage = _Stage(port, folder, broker)
        await run_controller(config, stage.run, simulated={_CLUSTER: [stage.scheduler]})


class _Stage:
    def __init__(self, port: int, folder: Path, broker: BrokerConfig) -> None:
        self._port = port
        self._agent = AgentConfig(cluster=_CLUSTER, state_dir=folder / "agent", broker=broker, heartbeat=_HEARTBEAT)
        self._machines: dict[str, SimulatedMachine] = {}
        listings = {}
        for pool, (names, gpus) in _POOLS.items():
            for number, name in enumerate(hostlist.expand(names)):
                self._machines[name] = SimulatedMachine(_CLUSTER, name, gpus, broker, _HEARTBEAT)
                listings[name] = Listing(pool=pool, gpus=gpus, labels={"rack": f"{pool}-{number // 4 + 1}"})
        if self._agent.node in self._machines:
            self._agent = self._agent.model_copy(update={"node": f"{self._agent.node}-real"})
        self.scheduler = SimulatedScheduler(listings | {self._agent.node: Listing(pool="cpu")})

    async def run(self, _status: Callable[[], str]) -> None:
        server = await asyncio.start_unix_server(self._serve, control.address(self._port))
        async with server, asyncio.TaskGroup() as tasks:
            tasks.create_task(run_agent(self._agent))
            for machine in self._machines.values():
                tasks.create_task(machine.run())
            url, usual = f"http://127.0.0.1:{self._port}", self._port == DEFAULT_PORT
            export, port = ("", "") if usual else (f"\n  export NODEWARD_URL={url}", f" --port {self._port}")
            print(_WELCOME.format(url=url, host=self._agent.node, export=export, port=port), flush=True)

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer), contextlib.suppress(ValueError):
            reply = self._inject(control.Injection.model_validate_json(await reader.readline()))
            writer.write(reply.model_dump_json().encode() + b"\n")

    def _inject(self, injection: control.Injection) -> control.Reply:
        name, kind = injection.node, injection.fault
        if (machine := self._machines.get(name)) is None:
            return control.Reply(done=False, message=f"{name} is not one of {hostlist.compress(self._machines)}")
        if kind in (FaultKind.XID, FaultKind.HEAT) and not machine.gpus:
            return control.Reply(done=False, message=f"{name} has no GPU; try the fault kubelet or power")
        if kind and (result := failure(kind)):
            machine.fail(result)
        else:
            machine.power(on=kind is None)
            self.scheduler.set_ready(name, ready=kind is None)
        what = f"now has the fault {kind}" if kind else "is mended and rebooted"
        return control.Reply(done=True, message=f"{name} {what}; see `nodeward explain {name}`")


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port: int = probe.getsockname()[1]
        return port
