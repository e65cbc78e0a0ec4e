"""A scheduler that cannot say what runs on a node never lets its machine be destroyed."""

import pytest

from nodeward_controller.schedulers.base import SchedulerError
from tests.rigs.causes import has
from tests.rigs.virtual.controller import document, gpu, in_lab


@pytest.mark.looptime
@in_lab
async def test_a_pool_shrinks_only_on_a_good_read(lab):
    async def forbidden(_node, _options):
        raise SchedulerError("403: pods is forbidden")

    await lab.succeeds(lab.apply(document(gpu=2)))
    for node in lab.nodes:
        lab.scheduler().empty(node)  # so that nothing but the failed read is in the way
    lab.scheduler().workloads = forbidden

    outcome = await lab.outcome(await lab.scale("gpu", 1), timeout=900)
    assert (outcome.state, lab.nodes) == ("failed", gpu(1, 2))
    assert has(outcome.cause, "cannot_follow", error="403: pods is forbidden")

    del lab.scheduler().workloads
    await lab.succeeds(lab.scale("gpu", 1))
    assert len(lab.nodes) == 1
