"""The one step of `check clear`: ask a node's agent to lift its latched faults."""

import functools
from collections.abc import Awaitable, Callable

from nodeward_common.health import Status
from nodeward_common.messages import Request
from nodeward_common.resources import AgentState
from nodeward_common.text import some
from nodeward_controller.fleet.gate import Authority, Gate
from nodeward_controller.model.errors import Refused
from nodeward_controller.operations.engine import Done, Failed, Run
from nodeward_controller.schedulers.base import Write

Send = Callable[[str, str, Request], Awaitable[None]]

DEADLINE = 120.0
_VALID_FOR = 30.0
_REPEAT_EVERY = 5.0


async def clear(gate: Gate, send: Send, run: Run) -> Done:
    clock, sent_at = run.cluster.clock, -_REPEAT_EVERY
    while not any(each.answered == run.id for each in run.node.presence.runs):
        node, now = run.node, clock.now()
        if node.verdict.conflict:
            raise Failed(f"two machines report as {node.name}, so it is not known which one is meant")
        if node.verdict.agent is not AgentState.REPORTING or not (agent := node.presence.latest):
            run.report("its agent is not reporting", blocked=True)
        elif now - sent_at >= _REPEAT_EVERY:
            # It expires by the node's own monotonic clock, and the agent carries out one id only once.
            request = Request(id=run.id, action="clear", run_id=agent.id, not_after=now - agent.offset + _VALID_FOR)
            perform = functools.partial(send, run.cluster.name, node.name, request)
            write = Write("requested", f"asked the agent of {node.name} to clear its latched faults", perform)
            try:
                await gate.perform(node, write, Authority(run.operation.actor))
            except Refused as error:
                raise Failed(str(error)) from None
            sent_at = now
            run.report("waiting for its agent")
        await run.pause()
    failing = [str(check) for check in run.node.verdict.checks if check.status is Status.FAIL]
    still = f", but it still fails {some(failing, 3, '; ')}" if failing else ""
    return Done(f"the latched faults of {run.node.name} are cleared{still}")
