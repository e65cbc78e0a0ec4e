"""Fatal lines from earlier in this boot, at a first install or a one-off `check`."""

import asyncio

import pytest

from tests.rigs import nvml as stand_in
from tests.rigs.agents import run_check, write_config
from tests.rigs.nvml import xid

NAMELESS = "NVRM: check failed: Reset required [NV_ERR_RESET_REQUIRED] (0x00000062)\n"


async def fatal(node):
    result, _ = await asyncio.gather(node.kernel(), node.gpu())
    return {found.code or found.kind: found.fatal for found in result.findings}


@pytest.mark.parametrize("one_off", [False, True])
async def test_an_old_line_only_warns_where_nvml_shows_its_gpu_to_be_sound(node, nvml, one_off):
    nvme = "nvme nvme0: Removing after probe failure status: -19\n"
    node.write(xid(0, 48), xid(1, 79), xid(2, 119), xid(7, 95), NAMELESS, nvme)
    nvml.set(1, handle=stand_in.LOST)
    nvml.set(2, recovery_action=1)
    node.start(one_off=one_off)
    assert await fatal(node) == {48: False, 79: True, 119: True, 95: True, "reset_required": True, "nvme_lost": True}


async def test_an_old_line_fails_where_nvml_cannot_start(node, nvml):
    node.write(xid(0, 48))
    nvml.set(init=stand_in.NOT_LOADED)
    assert await fatal(node) == {48: True}


async def test_a_line_that_nvml_has_excused_stays_a_warning_until_it_comes_again(node, nvml):
    node.write(xid(0, 48), NAMELESS)
    assert await fatal(node) == {48: False, "reset_required": False}
    nvml.set(init=stand_in.NOT_LOADED)
    node.start()
    await node.gpu()
    assert await fatal(node) == {48: False, "reset_required": False}
    node.write(xid(0, 48))
    assert (await fatal(node))[48]


async def test_a_crash_before_nvml_has_answered_excuses_nothing(node, nvml):
    node.write(xid(7, 48))
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(node.kernel(), 0.2)  # it waits for the gpu check, which is not run
    node.start()
    assert await fatal(node) == {48: True}


def test_check_agrees_with_scan_on_a_machine_whose_gpus_cannot_be_asked(tmp_path):
    (tmp_path / "kern.log").write_text(xid(0, 95) + xid(0, 119))
    code, seen = run_check(write_config(tmp_path, '[checks.kernel]\nsource = "kern.log"\n'))
    assert (code, seen["kernel"][:5]) == (1, "fail:")
