"""`python record_repairs.py FILE`, with the release's Python and in its checkout, as `record.py` runs it.

It makes a database in which each node's repair is stopped at another point, on the release's own virtual clock. So
everything that it imports is the release's.
"""

# isort: skip_file

import asyncio
import sys
from pathlib import Path

import looptime
import sqlalchemy

from nodeward_controller.store.database import open_database
from tests.rigs.garage import Garage

_PATIENT = {
    "rungs": {rung: {"settle": 4, "deadline": 3600} for rung in ("restart-kubelet", "reset-gpu", "reboot")},
    "blocked_drain_deadline": 3600,
}
_OURS = "train-gpu-1"
_POINTS = {
    "draining": lambda repair: repair.drained and not repair.attempts,
    "unanswered": lambda repair: repair.attempts and repair.attempts[-1].ended_at is None,
    "failed-attempt": lambda repair: repair.drained and repair.attempts[-1].failure and not repair.given_up,
    "validating": lambda repair: repair.validation,
    "probation": lambda repair: repair.validated_at,
    "for-good": lambda repair: repair.given_up and repair.for_good,
    "not-for-good": lambda repair: repair.given_up and not repair.for_good,
    "returned": lambda repair: repair.returned_at and repair.attempts,
    "asked-rung": lambda repair: repair.drained and repair.first_rung,
    _OURS: lambda repair: [(each.rung, each.ended_at) for each in repair.attempts[1:]] == [("replace", None)],
}


class _Garage(Garage):
    def bear(self, node, pool, **options):
        machine = super().bear(node, pool, **options)
        if node not in _POINTS:  # so the replacement never joins
            self.agents[node].break_down("gpu")
        return machine

    async def reach(self, *nodes: str) -> None:
        def is_there(node: str) -> bool:
            repair = self.steward.cluster.node(node).intent.repair
            return repair and _POINTS[node](repair)

        await self.until(lambda: all(map(is_there, nodes)))

    def lose_requests(self, node: str, action: str) -> None:
        receive = self.agents[node].receive
        self.agents[node].receive = lambda request: request.action == action or receive(request)


async def migrate(file: Path) -> None:
    async with open_database(file):
        pass


async def stop_each_repair(file: Path) -> None:
    garage = _Garage(size=0, repair=_PATIENT, probation=60)
    garage._database = sqlalchemy.create_engine(f"sqlite:///{file}")
    for name in sorted(_POINTS.keys() - {_OURS}):
        garage.bear(name, "adopted")
    agents = garage.agents

    async with garage:
        await garage.succeeds(garage.add_pool("gpu", 1))
        garage.scheduler().guarded |= {"draining", "failed-attempt", "asked-rung"}

        agents["returned"].break_down("kubelet", "reboot")
        agents["for-good"].break_down("kubelet")
        agents["not-for-good"].offers = ("validate",)
        agents["not-for-good"].break_down("gpu")
        await garage.reach("returned", "for-good", "not-for-good")

        agents[_OURS].break_down("kernel", xid=79)
        agents["failed-attempt"].break_down("kubelet")
        agents["probation"].break_down("kernel", "reboot", xid=79)
        await garage.reach(_OURS, "failed-attempt", "probation")

        garage.lose_requests("validating", "validate")
        garage.lose_requests("unanswered", "reboot")
        agents["validating"].break_down("kernel", "reset-gpu", xid=48)
        agents["unanswered"].break_down("kernel", xid=79)
        agents["draining"].break_down("kernel", xid=79)
        await garage.repair("asked-rung", rung="reboot")
        await garage.reach(*_POINTS)


if __name__ == "__main__":
    database = Path(sys.argv[1])
    asyncio.run(migrate(database))
    with asyncio.Runner(loop_factory=lambda: looptime.new_event_loop(noop_cycles=0)) as runner:
        runner.run(stop_each_repair(database))
