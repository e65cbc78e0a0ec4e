"""How `nodeward demo fault` reaches a running demo: one line each way on a local socket, apart from the real API."""

import os
import socket

from nodeward.demo.faults import FaultKind
from nodeward.terminal.exits import Exit, Stop
from nodeward_common.protocol.health import Record
from nodeward_common.protocol.messages import encode


class Injection(Record):
    node: str
    fault: FaultKind | None = None
    """None mends the node."""


class Reply(Record):
    done: bool
    message: str


def address(port: int) -> str:
    return f"\0nodeward-demo-{os.getuid()}-{port}"  # abstract, so that no file is left behind


def send(port: int, injection: Injection) -> Reply:
    try:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(10)
            connection.connect(address(port))
            connection.sendall(encode(injection) + b"\n")
            reply = Reply.model_validate_json(connection.makefile("rb").readline())
    except OSError:
        raise Stop(Exit.UNREACHABLE, f"no demo of yours runs on port {port}; start one with `nodeward demo`") from None
    if not reply.done:
        raise Stop(Exit.BAD_INPUT, reply.message)
    return reply
