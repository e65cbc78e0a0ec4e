"""Finding NVIDIA's driver, following it through installs and upgrades, and leaving it free between passes."""

import os
import shutil
import signal

import psutil
import pytest

from tests.rigs import nvml as stand_in
from tests.rigs.nvml import pci, serial
from tests.rigs.nvml_node import found
from tests.rigs.results import assert_result
from tests.rigs.waiting import eventually_async

OLD, NEW = "570.86.15", "580.65.06"
MULTIARCH = f"usr/lib/{os.uname().machine}-linux-gnu"
HOST_FROM_A_POD = "proc/1/root"
READY = "run/nvidia/validations/.driver-ctr-ready"


@pytest.fixture
def nvml(node, make_nvml):
    for index in range(2):
        node.plug(f"{pci(index)}.0")
    return make_nvml(2)


async def test_one_probe_serves_every_pass_and_has_no_gpu_open_between_them(node, nvml):
    for degrees, status in ((41, "ok"), (99, "fail"), (41, "ok")):
        nvml.set(0, temperature=degrees)
        assert ((await node.gpu()).status, nvml.holders()) == (status, [])
    (probe,) = set(nvml.sessions())
    node.stop()
    await eventually_async(lambda: not psutil.pid_exists(probe))


@pytest.mark.parametrize("why", ["the library keeps a GPU open", "a GPU gives an error", "it is a one-off check"])
async def test_the_probe_has_ended_by_the_time_of_its_result_when(node, nvml, why):
    nvml.set(leaks=1 if "open" in why else None)
    nvml.set(1, serial="!14" if "error" in why else serial(1))
    node.start(one_off="one-off" in why)
    await node.gpu()
    assert len(node.hardware.gpus()) == 2
    assert not psutil.pid_exists(*nvml.sessions())


async def test_a_probe_that_dies_between_passes_or_hangs_in_a_later_one_is_replaced(node, nvml, monkeypatch):
    await node.gpu()
    os.kill(nvml.sessions()[0], signal.SIGKILL)
    assert await found(node) == []
    nvml.set(1, temperature=stand_in.HANG)
    with monkeypatch.context() as impatience:
        check = node.hardware.checks[0]
        impatience.setattr(check, "_config", check._config.model_copy(update={"timeout": 0.5}))
        assert_result(await node.gpu(), "fail: hang")
    await eventually_async(lambda: not nvml.holders())
    nvml.set(1, temperature=41)
    assert (await found(node), len(set(nvml.sessions()))) == ([], 3)


async def test_an_upgrade_between_two_passes_is_picked_up_by_the_next(node, nvml):
    nvml.install(nvml.library.parent, OLD)
    assert_result(await node.gpu(), "ok", OLD)
    nvml.install(nvml.library.parent, NEW)
    nvml.set(driver=NEW)
    assert_result(await node.gpu(), "ok", NEW)


async def test_a_new_library_over_the_old_module_fails_at_once_since_no_job_can_start(node, nvml):
    nvml.install(nvml.library.parent, OLD)
    await node.gpu()
    nvml.install(nvml.library.parent, NEW)
    assert_result(await node.gpu(), "fail: driver_mismatch")


@pytest.mark.parametrize(
    "folder",
    [
        f"run/nvidia/driver/{MULTIARCH}",
        f"{HOST_FROM_A_POD}/run/nvidia/driver/usr/lib64",
        f"{HOST_FROM_A_POD}/{MULTIARCH}",
        f"{HOST_FROM_A_POD}/home/kubernetes/bin/nvidia/lib64",
    ],
)
async def test_a_driver_in_another_root_is_found_and_nothing_else_is_loaded_from_there(node, nvml, folder):
    nvml.library.unlink()
    nvml.install(node.folder / folder, OLD)
    node.put(f"{folder}/libc.so.6", "another C library")
    node.gpu_table = {"expected": 2}
    assert_result(await node.gpu(), "ok", "2", OLD)


async def test_a_pod_falls_back_on_its_own_library_if_it_cannot_load_the_hosts(node, nvml):
    node.put(f"{HOST_FROM_A_POD}/usr/lib64/libnvidia-ml.so.1", "not for this container")
    assert_result(await node.gpu(), "ok", OLD)


async def test_an_absolute_link_to_the_library_is_followed_within_its_root(node, nvml):
    nvml.library.unlink()
    host = node.folder / HOST_FROM_A_POD
    nvml.install(host / "opt/current", OLD)
    (host / MULTIARCH).mkdir(parents=True)
    (host / MULTIARCH / "libnvidia-ml.so.1").symlink_to("/opt/current/libnvidia-ml.so.1")
    assert_result(await node.gpu(), "ok", OLD)


async def test_a_pod_leaves_the_driver_alone_while_the_operator_upgrades_it_and_then_takes_the_new_one(node, nvml):
    nvml.install(nvml.library.parent, OLD)  # lent to the pod when it started
    container = node.folder / HOST_FROM_A_POD / "run/nvidia/driver"
    nvml.install(container / MULTIARCH, OLD)
    ready = node.put(f"{HOST_FROM_A_POD}/{READY}")
    assert_result(await node.gpu(), "ok", OLD)

    ready.unlink()
    assert_result(await node.gpu(), "warn: driver_missing")
    shutil.rmtree(container)
    node.uptime += 300
    node.start()
    assert_result(await node.gpu(), "warn: driver_missing")
    assert len(nvml.sessions()) == 1

    nvml.set(driver=NEW)
    nvml.install(container / MULTIARCH, NEW)
    ready.touch()
    assert_result(await node.gpu(), "ok", NEW)


async def test_a_container_that_never_gets_ready_again_hides_the_gpus_only_for_the_grace(node, nvml):
    ready = node.put(READY)
    await node.gpu()
    ready.unlink()
    assert await found(node) == [(None, "driver_missing", "warn")]
    nvml.set(1, handle=stand_in.LOST)
    node.uptime += 600
    assert await found(node) == [(1, "lost", "fatal")]


@pytest.mark.parametrize(
    ("init", "kind"),
    [("!12", "driver_missing"), (stand_in.NOT_LOADED, "driver_missing"), (stand_in.MISMATCH, "driver_mismatch")],
)
async def test_a_driver_that_is_still_being_installed_warns_until_the_boot_grace_ends(node, nvml, init, kind):
    nvml.set(init=init)
    for node.uptime, status in ((60, "warn"), (600, "fail")):
        assert await found(node) == [(None, kind, status)]


async def test_amds_driver_has_the_same_grace_and_takes_its_gpus_one_at_a_time(node, make_nvml):
    make_nvml(0).set(init="!12")
    for index in range(2):
        node.plug(f"{pci(index)}.0", vendor="0x1002", kind="0x120000", driver="")
    node.uptime = 60
    assert_result(await node.gpu(), "warn: driver_missing", "amdgpu")
    node.plug(f"{pci(0)}.0", vendor="0x1002", kind="0x120000", driver="amdgpu")
    node.put("sys/module/amdgpu/initstate", "coming")
    assert await found(node) == [(None, "driver_missing", "warn")]
    node.uptime = 600
    assert await found(node) == [(None, "driver_missing", "fail")]


async def test_an_unloaded_driver_gets_one_grace_which_a_restart_neither_ends_nor_renews(node, nvml):
    await node.gpu()
    nvml.set(init=stand_in.NOT_LOADED)
    node.start(one_off=True)
    assert await found(node) == [(None, "driver_missing", "fail")]
    for later, status in ((0, "warn"), (599, "warn"), (1, "fail")):
        node.uptime += later
        node.start()
        assert await found(node) == [(None, "driver_missing", status)]


async def test_links_may_train_after_an_upgrade_as_after_a_boot(node, nvml):
    await node.gpu()
    nvml.set(init=stand_in.NOT_LOADED)
    await node.gpu()
    nvml.set(init=0)
    nvml.set(1, nvlinks_up=0)
    assert await found(node) == [(1, "links_training", "warn")]
    node.uptime += 600
    assert await found(node) == [(1, "nvlink_down", "fail")]


@pytest.mark.parametrize("gone", [[1], [0, 1]])
async def test_the_grace_hides_no_gpu_that_fell_off_the_bus_before_the_reboot(node, nvml, gone):
    await node.gpu()
    for index in gone:
        shutil.rmtree(node.sysfs / f"bus/pci/devices/{pci(index)}.0")
    nvml.set(init=stand_in.NOT_LOADED)
    node.uptime = 60
    node.reboot()
    missing = [(index, "missing", "fail") for index in gone]
    assert await found(node) == [(None, "count", "fail"), *missing, (None, "driver_missing", "warn")]
