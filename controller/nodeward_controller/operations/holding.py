"""The steps of cordon and uncordon. The hold is already stored; they wait for the schedulers to show it."""

import asyncio
from collections.abc import Callable
from dataclasses import replace

from nodeward_common.api.orders import Uncordon
from nodeward_common.text import some
from nodeward_controller.fleet.editor import Draft, Editor
from nodeward_controller.fleet.reconciler import Reconciler
from nodeward_controller.operations.engine import Done, Failed, Run
from nodeward_controller.schedulers.base import SchedulerError
from nodeward_controller.store.database import StoreError

_BLOCKED_AFTER = 5.0
_RETRY_AFTER = 2.0


async def wait_until_clear(run: Run, obstacles: Callable[[], list[str]]) -> None:
    began = run.cluster.clock.now()
    while found := obstacles():
        run.report("; ".join(found), blocked=run.cluster.clock.now() - began > _BLOCKED_AFTER)
        await run.pause()


async def pause_after(error: Exception) -> None:
    await asyncio.sleep(max(_RETRY_AFTER, error.retry_after if isinstance(error, SchedulerError) else 0))


async def close(reconciler: Reconciler, run: Run) -> None:
    await wait_until_clear(run, lambda: reconciler.obstacles(run.node))
    require_listed(run)


def require_listed(run: Run) -> None:
    if not run.node.listings:
        raise Failed(f"no scheduler lists {run.node.name}; its hold is stored, and is written when one does")


async def confirm_cordon(reconciler: Reconciler, run: Run) -> Done:
    await close(reconciler, run)
    node = run.node
    return Done(
        "; ".join([f"{node.name} is cordoned in {' and '.join(sorted(node.listings))}", *reconciler.remarks(node)])
    )


async def name_outside_cordons(editor: Editor, run: Run) -> None:
    """For `--external`: store just which cordons are to be lifted, from a fresh read."""

    def store(draft: Draft) -> None:
        intent = replace(draft.intent(node), lifting=node.outside_cordons, changed_by=run.operation.actor)
        draft.set_intent(node, intent)

    if not Uncordon.model_validate(run.operation.order).external:
        return
    while True:
        node = run.node
        try:
            for scheduler in run.cluster.schedulers:
                if scheduler.name in node.listings:
                    await scheduler.reread(node.name)
            await editor.edit(store)
            return
        except (SchedulerError, StoreError) as error:
            run.report(str(error), blocked=True)
            await pause_after(error)


async def confirm_release(reconciler: Reconciler, run: Run) -> Done:
    await wait_until_clear(run, lambda: reconciler.obstacles(run.node))
    node = run.node
    holders = [f"hold {hold}" for hold in node.intent.holds] + list(node.outside_cordons.values())
    if holders:
        return Done(f"{node.name} stays closed: {some(holders, 5, '; ')}", {node.name: holders})
    return Done("; ".join([f"{node.name} is schedulable", *reconciler.remarks(node)]))
