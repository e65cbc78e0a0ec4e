"""The `host` check's judgement, over made-up mounts. The integration tests have real ones."""

import errno
import os

import psutil
import pytest

from nodeward_agent import machine
from nodeward_agent.checks.host import clock, mount_table
from nodeward_agent.checks.host.check import Host
from nodeward_agent.checks.host.config import HostConfig
from nodeward_agent.checks.host.filesystems import Filesystems
from nodeward_agent.checks.host.units import Units
from tests.rigs.results import assert_result


class Machine:
    def __init__(self):
        self.mounts, self.usages, self.files = {}, {}, {}
        self.filesystems = Filesystems()
        self.mount("/")

    def mount(self, path, kind="ext4", options="rw", *, view="rw", free=50, inodes=50, error=None):
        number = [*self.mounts, path].index(path)
        escaped = path.replace(" ", r"\040")
        self.mounts[path] = f"{number} 1 8:{number} / {escaped} {view} shared:1 - {kind} /dev/sda {options}\n"
        self.usages[path] = error or os.statvfs_result((4096, 4096, 100, free, free, 100, inodes, inodes, 0, 255))

    def statvfs(self, path):
        usage = self.usages.get(path, self.usages["/"])
        if isinstance(usage, int):
            raise OSError(usage, os.strerror(usage))
        return usage

    async def look(self, **settings):
        return await Host(HostConfig(**settings), self.filesystems, Units()).measure()


@pytest.fixture
def host(monkeypatch):
    host = Machine()
    monkeypatch.setattr(mount_table, "read_mounts", lambda: mount_table.parse_mountinfo("".join(host.mounts.values())))
    monkeypatch.setattr(mount_table, "_read", lambda path: host.files.get(path, ""))
    monkeypatch.setattr(os, "statvfs", host.statvfs)
    monkeypatch.setattr(machine, "has_systemd", lambda: False)
    return host


async def test_a_full_disk_warns_and_fails_only_against_a_configured_limit(host):
    host.mount("/local scratch", "xfs", free=4, inodes=1)
    facts = ("/local scratch", "5%") * 2
    assert_result(await host.look(), "warn: disk_space, disk_inodes", *facts)
    assert_result(await host.look(min_free_inodes_percent=5), "fail: disk_inodes, disk_space", *facts)
    assert_result(await host.look(min_free_space_percent=4, min_free_inodes_percent=0), "ok")


async def test_shared_storage_images_and_the_volumes_of_pods_are_not_this_nodes_disks(host):
    host.mount("/lustre", "lustre", free=0)
    host.mount("/snap/core/1", "squashfs", "ro", free=0)
    host.mount("/mnt/dataset", "ext4", "ro", free=0)
    host.mount("/home/user/remote", "fuse.sshfs", error=errno.EACCES)
    host.mount("/var/lib/kubelet/pods/1/volumes/data", free=0)
    host.mount("/var/lib/kubelet/pods/2/volumes/data", "nfs4", error=errno.ESTALE)
    assert_result(await host.look(), "ok")


@pytest.mark.parametrize("options", ["ro,errors=remount-ro", "rw,errors=remount-ro,emergency_ro"])
async def test_a_read_only_root_fails_with_no_config(host, options):
    host.mount("/", options=options)
    assert_result(await host.look(), "fail: read_only", "/")
    assert_result(await host.look(read_only_mounts=["/"]), "ok")


@pytest.mark.parametrize(
    ("root", "files"),
    [
        ({"view": "ro", "options": "rw,errors=remount-ro"}, {}),
        ({"kind": "squashfs", "options": "ro", "free": 0}, {}),
        ({"kind": "overlay", "options": "ro", "free": 0}, {}),
        ({"options": "ro"}, {"/sys/dev/block/8:0/ro": "1\n"}),
        ({"options": "ro"}, {"/etc/fstab": "# root\nLABEL=root / ext4 ro,noatime 0 1\n"}),
    ],
)
async def test_a_root_that_is_read_only_by_design_is_healthy(host, root, files):
    host.mount("/", **root)
    host.files = files
    assert_result(await host.look(), "ok")


async def test_a_disk_that_turns_read_only_warns_and_fails_if_required(host):
    host.mount("/data")
    assert_result(await host.look(), "ok")
    host.mount("/data", options="ro")
    for _ in range(2):
        assert_result(await host.look(), "warn: read_only", "/data")
    assert_result(await host.look(mounts=["/data/"]), "fail: read_only", "/data")


async def test_a_mount_that_is_missing_or_stale_fails_if_required(host):
    assert_result(await host.look(mounts=["/home"]), "fail: mount_missing", "/home")
    host.mount("/home", "autofs", error=errno.ENODEV)
    assert_result(await host.look(mounts=["/home"]), "fail: mount_error", "/home")
    host.mount("/home", "nfs4", error=errno.ESTALE)
    assert_result(await host.look(), "warn: mount_error", "/home", "Stale file handle")
    assert_result(await host.look(read_only_mounts=["/home"]), "fail: mount_error", "/home", "Stale file handle")
    host.mount("/home", "nfs4", error=errno.EACCES)
    assert_result(await host.look(mounts=["/home"]), "unknown: mount_error", "/home", "Permission denied")


async def test_low_memory_warns_and_fails_only_against_a_configured_limit(host, monkeypatch):
    memory = psutil.virtual_memory()._replace(total=100, available=1)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: memory)
    assert_result(await host.look(), "warn: memory", "2%")
    assert_result(await host.look(min_available_memory_percent=1.5), "fail: memory", "1.5%")


async def test_a_required_unit_is_unknown_without_systemd(host):
    assert_result(await host.look(units=["sssd"]), "unknown: unit", "systemd", "does not run here")


@pytest.mark.parametrize(
    ("required", "daemons", "uptime", "statuses"),
    [
        (None, [], 1000, []),
        (None, ["chrony.service"], 1000, ["warn"]),
        (False, ["chrony.service"], 1000, []),
        (True, [], 1000, ["fail"]),
        (True, [], 100, []),
    ],
)
def test_a_drifting_clock_matters_where_it_should_be_in_step(monkeypatch, required, daemons, uptime, statuses):
    monkeypatch.setattr(clock, "is_synchronised", lambda: False)
    monkeypatch.setattr(machine, "enabled_units", lambda *_: daemons)
    monkeypatch.setattr(machine, "uptime", lambda: uptime)
    assert [finding.status for finding in clock.inspect(required)] == statuses
