"""The `host` check's judgement, over made-up mounts. test_agent_host.py has real ones."""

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

HEALTHY = "ok: no problem found"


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
        result = await Host(HostConfig(**settings), self.filesystems, Units()).measure()
        return f"{result.status}: {result.message}"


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
    space, inodes = (f"/local scratch has less than 5% of its {what} free" for what in ("space", "inodes"))
    assert await host.look() == f"warn: {space}; {inodes}"
    assert await host.look(min_free_inodes_percent=5) == f"fail: {inodes}; {space}"
    assert await host.look(min_free_space_percent=4, min_free_inodes_percent=0) == HEALTHY


async def test_shared_storage_images_and_the_volumes_of_pods_are_not_this_nodes_disks(host):
    host.mount("/lustre", "lustre", free=0)
    host.mount("/snap/core/1", "squashfs", "ro", free=0)
    host.mount("/mnt/dataset", "ext4", "ro", free=0)
    host.mount("/home/user/remote", "fuse.sshfs", error=errno.EACCES)
    host.mount("/var/lib/kubelet/pods/1/volumes/data", free=0)
    host.mount("/var/lib/kubelet/pods/2/volumes/data", "nfs4", error=errno.ESTALE)
    assert await host.look() == HEALTHY


@pytest.mark.parametrize("options", ["ro,errors=remount-ro", "rw,errors=remount-ro,emergency_ro"])
async def test_a_read_only_root_fails_with_no_config(host, options):
    host.mount("/", options=options)
    assert await host.look() == "fail: / is read-only"
    assert await host.look(read_only_mounts=["/"]) == HEALTHY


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
    assert await host.look() == HEALTHY


async def test_a_disk_that_turns_read_only_warns_and_fails_if_required(host):
    host.mount("/data")
    assert await host.look() == HEALTHY
    host.mount("/data", options="ro")
    assert [await host.look(), await host.look()] == ["warn: /data is read-only"] * 2
    assert await host.look(mounts=["/data/"]) == "fail: /data is read-only"


async def test_a_mount_that_is_missing_or_stale_fails_if_required(host):
    assert await host.look(mounts=["/home"]) == "fail: /home is not mounted"
    host.mount("/home", "autofs", error=errno.ENODEV)
    assert (await host.look(mounts=["/home"])).startswith("fail: /home ")
    host.mount("/home", "nfs4", error=errno.ESTALE)
    assert await host.look() == "warn: /home cannot be read: Stale file handle"
    assert await host.look(read_only_mounts=["/home"]) == "fail: /home cannot be read: Stale file handle"
    host.mount("/home", "nfs4", error=errno.EACCES)
    assert await host.look(mounts=["/home"]) == "unknown: /home cannot be read: Permission denied"


async def test_low_memory_warns_and_fails_only_against_a_configured_limit(host, monkeypatch):
    memory = psutil.virtual_memory()._replace(total=100, available=1)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: memory)
    assert await host.look() == "warn: less than 2% of memory is available"
    assert await host.look(min_available_memory_percent=1.5) == "fail: less than 1.5% of memory is available"


async def test_a_required_unit_is_unknown_without_systemd(host):
    assert await host.look(units=["sssd"]) == "unknown: cannot ask systemd: it does not run here"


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
