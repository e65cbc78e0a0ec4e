"""Whose a block device is, on a made-up sysfs. tests/integration/agent/test_real_kernel.py detaches real ones."""

import shutil

import pytest

from nodeward_agent.checks.kernel.volumes import Volumes

POD = "/var/lib/kubelet/pods/5f1c/volumes/kubernetes.io~csi/data/mount"
STAGED = "/var/lib/kubelet/plugins/kubernetes.io/csi/x/globalmount"
LOCAL, ISCSI = "pci0000:00/ata1/host0/block", "platform/host7/session2/target7:0:0/block"


class Disks:
    def __init__(self, folder):
        self._sysfs = folder
        self._numbers = {}
        self.host, self.own = folder / "host's mountinfo", folder / "own mountinfo"
        self.unmount_all()
        self.volumes = Volumes(folder, [folder / "hidden", self.host, self.own])

    def attach(self, name, bus=LOCAL, members=()):
        device = self._sysfs / "devices" / bus / name
        (device / "slaves").mkdir(parents=True)
        for member in members:
            (device / "slaves" / member.name).symlink_to(member)
        self._numbers[name] = f"8:{len(self._numbers)}"
        for link in (self._sysfs / "class/block" / name, self._sysfs / "dev/block" / self._numbers[name]):
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(device)
        return device

    def detach_all(self):
        for folder in ("devices", "class", "dev"):
            shutil.rmtree(self._sysfs / folder)

    def mount(self, name, *paths):
        with self.host.open("a") as table:
            table.writelines(f"30 1 {self._numbers[name]} / {path} rw - ext4 /dev/{name} rw\n" for path in paths)

    def unmount_all(self):
        self.host.write_text("")
        self.own.write_text("20 1 0:40 / / rw - overlay overlay rw\n")


@pytest.fixture
def disks(tmp_path):
    disks = Disks(tmp_path)
    yield disks
    disks.volumes.close()


mountings = pytest.mark.parametrize(
    ("bus", "mounts", "foreign"),
    [
        (LOCAL, [POD, STAGED], True),
        (LOCAL, ["/scratch", POD], False),
        (LOCAL, ["/var/lib/kubelet"], False),
        (LOCAL, [], False),
        (ISCSI, ["/data"], True),
        (ISCSI, ["/"], False),
    ],
)


@mountings
@pytest.mark.parametrize("mapped", [False, True])
def test_a_volume_is_foreign_if_it_is_remote_or_only_pods_mount_it(disks, bus, mounts, foreign, mapped):
    device = disks.attach("sdf", bus)
    if mapped:
        device = disks.attach("dm-3", "virtual/block", [device])
    disks.mount(device.name, *mounts)
    assert [disks.volumes.is_foreign(name) for name in (device.name, "sdf")] == [foreign, foreign]


@mountings
@pytest.mark.parametrize("unmounted", [False, True])
def test_a_device_that_has_gone_is_judged_as_it_was(disks, bus, mounts, foreign, unmounted):
    disks.attach("sdf", bus)
    disks.mount("sdf", *mounts)
    disks.volumes.refresh()
    disks.detach_all()
    if unmounted:
        disks.unmount_all()
    assert disks.volumes.is_foreign("sdf") is foreign


def test_a_device_that_went_unseen_is_judged_by_the_mounts_that_it_left(disks):
    for name, path in (("sdb", POD), ("sdc", "/scratch")):
        disks.attach(name)
        disks.mount(name, path)
    disks.detach_all()
    assert [disks.volumes.is_foreign(name) for name in ("sdb", "sdc")] == [True, False]


def test_a_device_that_left_no_trace_is_a_pods_only_where_pods_run(disks):
    assert not disks.volumes.is_foreign("sdb")
    disks.host.write_text(f"30 1 0:50 / {POD} rw - tmpfs tmpfs rw\n")
    assert [disks.volumes.is_foreign(name) for name in ("sdb", "nvme1")] == [True, False]


def test_a_name_that_is_given_out_again_is_judged_anew(disks):
    disks.attach("sdb")
    disks.mount("sdb", POD)
    assert disks.volumes.is_foreign("sdb")
    disks.unmount_all()
    disks.mount("sdb", "/scratch")
    assert not disks.volumes.is_foreign("sdb")


def test_an_nvme_controller_is_foreign_if_all_that_it_holds_is(disks):
    for name, path in (("nvme0n1", "/scratch"), ("nvme0n2", STAGED), ("nvme1n1", POD)):
        disks.attach(name)
        disks.mount(name, path)
    raw = "/var/lib/kubelet/plugins/kubernetes.io/csi/volumeDevices/publish/pv/5f1c"
    disks.own.write_text(f"40 1 0:5 /nvme2n1//deleted {raw} rw - devtmpfs udev rw\n")
    assert [disks.volumes.is_foreign(f"nvme{number}") for number in range(4)] == [False, True, True, False]
