"""What lasts is left out of garbage collections, and what then leaks is still freed in the end."""

import asyncio
import gc
import sys
import weakref

import pytest

from nodeward_common.api import orders
from nodeward_common.config import ConfigError
from nodeward_controller import daemon, garbage_collection
from nodeward_controller.config import ControllerConfig
from nodeward_controller.operations.context import OperationContext
from nodeward_controller.operations.workflows import cordon, drain
from nodeward_controller.store.database import Deposed, StoreError, with_retries
from nodeward_controller.web.config_file import ConfigFile
from tests.rigs.store import running
from tests.rigs.virtual.active_tests import FleetWithTests

pytestmark = pytest.mark.looptime


class Cycle:
    def __init__(self):
        self.itself = self


@pytest.fixture(autouse=True)
def only_our_collections():
    gc.disable()
    gc.freeze()
    yield
    gc.unfreeze()
    gc.enable()


async def test_a_collection_walks_no_more_objects_as_a_fleet_grows_or_is_replaced(monkeypatch):
    def at_two_microseconds_each(generation):
        walked.append(sum(len(gc.get_objects(each)) for each in range(generation + 1)))
        gc.collect(generation)
        return walked[-1] * 2e-6

    walked, fleet = [], {}
    monkeypatch.setattr(garbage_collection, "_seconds_to_collect", at_two_microseconds_each)
    async with running(garbage_collection.keep_collections_short()):
        for step in range(100):
            fleet[step % 50] = [[] for _ in range(2000)]
            garbage = weakref.ref(Cycle())
            await asyncio.sleep(0.3)
            assert garbage() is None
    assert 10_000 < max(walked) < 25_000


async def test_frozen_garbage_is_collected_once_memory_has_outgrown_the_fleet_for_a_while(monkeypatch):
    async def survives(minutes, **state):
        now.update(state)
        leaked = weakref.ref(Cycle())
        gc.freeze()
        await asyncio.sleep(60 * minutes)
        return leaked() is not None

    now = {}
    monkeypatch.setattr(sys, "getallocatedblocks", lambda: now["blocks"])
    async with running(garbage_collection.collect_leaks(lambda: now["nodes"])):
        assert await survives(65, blocks=600_000, nodes=0)
        assert await survives(60, blocks=5_000_000, nodes=100_000)
        assert await survives(20, blocks=9_000_000)
        assert await survives(60, blocks=6_000_000)
        assert not await survives(30, blocks=9_000_000)
        assert await survives(600)


async def test_a_term_that_has_ended_is_collected_before_the_next_begins(monkeypatch):
    async def term(_config, while_serving, _simulation, _on_migration):
        if fleets:
            raise ConfigError(f"fleets left: {sum(each() is not None for each in fleets)}")
        fleets.append(weakref.ref(fleet := Cycle()))
        gc.freeze()
        await while_serving(fleet)
        raise Deposed("evicted")

    fleets = []
    monkeypatch.setattr(daemon, "_one_term", term)
    with pytest.raises(ConfigError, match="fleets left: 0"):
        await daemon.run_controller(ConfigFile(ControllerConfig()), lambda _: asyncio.sleep(0))


async def test_a_call_that_was_retried_leaves_its_arguments_in_no_cycle():
    class Rows:
        failures = 1

    async def store(rows):
        if rows.failures:
            rows.failures -= 1
            raise StoreError("away")

    left = weakref.ref(rows := Rows())
    await with_retries(store)(rows)
    assert rows.failures == 0
    del rows
    assert left() is None


WORK = {
    "cordon": lambda fleet: fleet.command(cordon.submit, orders.Cordon(pool="gpu")),
    "drain": lambda fleet: fleet.command(drain.submit, orders.Drain(pool="gpu")),
    "drain that times out": lambda fleet: fleet.command(drain.submit, orders.Drain(pool="gpu", deadline=1)),
    "repair": lambda fleet: fleet.repair("n0"),
    "roll": lambda fleet: fleet.roll(),
    "test": lambda fleet: fleet.run("burn"),
    "scale-up": lambda fleet: fleet.scale("made", 4),
    "scale-down": lambda fleet: fleet.scale("made", 0),
    "scale-down that fails": lambda fleet: fleet.fail("destroy") or fleet.scale("made", 0),
    "scale-up that fails": lambda fleet: fleet.fail("create") or fleet.scale("made", 4),
}


@pytest.mark.parametrize("cancelled_after", [None, 0.05, 2.0])
@pytest.mark.parametrize("work", WORK)
async def test_an_operation_leaves_nothing_that_only_a_collection_would_free(monkeypatch, work, cancelled_after):
    def watched(ctx, *arguments):
        contexts.append(weakref.ref(ctx))
        init(ctx, *arguments)

    contexts, init = [], OperationContext.__init__
    async with FleetWithTests(2, mode="observe") as fleet:
        await fleet.succeeds(fleet.add_pool("made", 2))
        monkeypatch.setattr(OperationContext, "__init__", watched)
        operation = await WORK[work](fleet)
        await fleet.wait(cancelled_after or 0.01)
        if cancelled_after and operation.id in fleet.manager.cluster.operations:
            await fleet.cancel(operation)
        await fleet.outcome(operation, 3600)
        await fleet.wait(300)
        assert (len(contexts) > 0, [each() for each in contexts if each()]) == (True, [])
