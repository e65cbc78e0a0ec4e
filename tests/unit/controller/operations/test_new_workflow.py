"""The workflow that docs/architecture.md shows how to add works as it is printed there."""

import re
import types

import pytest

from nodeward_controller.operations import registry
from tests.rigs import REPOSITORY
from tests.rigs.causes import has
from tests.rigs.virtual.fleet import VirtualFleet


@pytest.mark.looptime
async def test_one_module_and_one_line_give_a_workflow_its_preview_its_child_and_its_survival_of_a_crash():
    source = re.search(r'```python\n(""".*?)```', (REPOSITORY / "docs/architecture.md").read_text(), re.DOTALL)[1]
    soak = types.ModuleType("soak")
    exec(source, vars(soak))
    registry.WORKFLOWS.append(soak.SOAK)
    try:
        async with VirtualFleet(1) as fleet:
            preview = await fleet.command(soak.submit, soak.Soak(nodes=["n0"], seconds=30, dry_run=True))
            assert has(preview.nodes[0].cause, "place_hold", hold="manual")
            assert [each.action for each in preview.nodes[0].workloads] == ["evict"] * 3
            operation = await fleet.command(soak.submit, soak.Soak(nodes=["n0"], seconds=30))
            await fleet.until(lambda: not fleet.pods("n0"))
            fleet.crash()
            await fleet.wait(25)
            assert fleet.scheduler().closed() == {"n0"}
            assert (await fleet.outcome(operation)).state == "succeeded"
            assert fleet.scheduler().closed() == set()
    finally:
        registry.WORKFLOWS.remove(soak.SOAK)
