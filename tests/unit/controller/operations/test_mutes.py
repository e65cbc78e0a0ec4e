"""A mute covers just its scope, spares fatal findings unless it is told not to, and always shows."""

import pytest

from nodeward_common.protocol.health import CheckResult, Finding, Status
from nodeward_controller.model.errors import NotFound
from tests.rigs.causes import has
from tests.rigs.virtual.fleet import VirtualFleet

pytestmark = pytest.mark.looptime

FATAL_XIDS = (48, 79)


def log(fleet, node, *xids):
    found = [Finding(kind="xid", code=xid, status=Status.FAIL, message="", fatal=xid in FATAL_XIDS) for xid in xids]
    fatal = any(each.fatal for each in found)
    fleet.agents[node].checks["kernel"] = CheckResult(name="kernel", status=Status.FAIL, fatal=fatal, findings=found)


@pytest.mark.parametrize(
    ("mutes", "xids", "counts_as"),
    [
        ([{}], [13], "muted"),
        ([{}], [79], "fatal"),
        ([{}], [13, 79], "fatal"),
        ([{"fatal": True}], [13, 79], "muted"),
        ([{"code": 13}], [13], "muted"),
        ([{"code": 13}], [13, 31], "failing"),
        ([{"code": 13}, {"code": 31}], [13, 31], "muted"),
        ([{"code": 79}], [79], "fatal"),
        ([{"code": 79, "fatal": True}], [79], "muted"),
        ([{"code": 79, "fatal": True}], [79, 48], "fatal"),
        ([{"code": 79, "fatal": True}], [79, 13], "failing"),
        ([{"code": 13}], [], "failing"),
        ([{"nodes": ["n[0-1]"]}], [13], "muted"),
        ([{"nodes": ["n1"]}], [13], "failing"),
        ([{"pool": "gpu"}], [13], "muted"),
        ([{"pool": "cpu"}], [13], "failing"),
    ],
)
async def test_a_check_is_muted_only_if_every_finding_that_fails_it_is(mutes, xids, counts_as):
    async with VirtualFleet(2, mode="cordon") as fleet:
        fleet.bear("c0", "cpu")
        fleet.agents["n1"].checks["kernel"] = CheckResult(name="kernel", status=Status.OK)
        await fleet.wait(1)
        for scope in mutes:
            await fleet.mute("kernel", **scope)
        fleet.crash()
        log(fleet, "n0", *xids)
        await fleet.wait(10)
        node = fleet.node("n0")
        (check,) = (each for each in node.checks if each.name == "kernel")
        assert ("muted" if check.muted else "fatal" if check.fatal else "failing") == counts_as
        assert (node.schedulable, has(node.status_cause, "muted_check", check="kernel")) == (check.muted,) * 2
        assert len(fleet.cluster.mutes) == len(mutes)


async def test_each_mute_ends_by_itself_or_when_its_scope_or_its_whole_check_is_unmuted():
    async with VirtualFleet(2) as fleet:

        def shown():
            return [each.summary for each in fleet.cluster.mutes]

        await fleet.mute("kubelet", 5, nodes=["n0"])
        await fleet.mute("kubelet", 500, nodes=["n0"], fatal=True)
        await fleet.mute("kubelet", 5, pool="gpu", code=7)
        await fleet.mute("kubelet", nodes=["n1"])
        await fleet.mute("unreachable")
        assert shown()[:2] == ["kubelet on n0 (fatal findings too)", "kubelet with code 7 in pool gpu"]
        await fleet.wait(6)
        await fleet.unmute("kubelet", nodes=["n0"])
        with pytest.raises(NotFound, match="there is kubelet on n1"):
            await fleet.unmute("kubelet", pool="gpu")
        await fleet.unmute("kubelet")
        assert shown() == ["unreachable"]


@pytest.mark.parametrize("scope", [{"nodes": ["n7"]}, {"pool": "gpus"}])
async def test_a_scope_that_names_nothing_is_refused_and_does_not_mute_everything(scope):
    async with VirtualFleet(1) as fleet:
        with pytest.raises(NotFound):
            await fleet.mute("kubelet", **scope)
        assert fleet.cluster.mutes == []
