"""The one step of scaling a pool that a SunkCluster owns. CoreWeave does the rest, and the pool's status follows it."""

import asyncio

from nodeward_common.api.orders import Scale
from nodeward_common.text import count
from nodeward_controller.fleet.gate import Authority, Gate
from nodeward_controller.fleet.sunk import SunkWatch
from nodeward_controller.model.errors import Refused
from nodeward_controller.operations import holding
from nodeward_controller.operations.engine import Done, Failed, Run
from nodeward_controller.operations.lifecycle.tools import LOOK_EVERY
from nodeward_controller.schedulers.base import SchedulerError


async def scale(sunk: SunkWatch, gate: Gate, run: Run) -> Done:
    pool, wanted = run.operation.pool or "", Scale.model_validate(run.operation.order).count
    sent = False
    # Until our own view shows it, so that the cluster is not ready in between.
    while not (
        run.cluster.sunk and any(each.name == pool and each.count == wanted for each in run.cluster.sunk.groups)
    ):
        try:
            if not sent:
                await gate.perform_for_cluster(sunk.resource.scaling(pool, wanted), Authority(run.operation.actor))
            sent = True
            await asyncio.sleep(LOOK_EVERY)
        except Refused as error:
            raise Failed(str(error)) from None
        except SchedulerError as error:
            run.report(str(error), blocked=True)
            await holding.pause_after(error)
    return Done(
        f"the SunkCluster now asks for {count(wanted, 'node')} in {pool}; `nodeward wait --ready` waits for them"
    )
