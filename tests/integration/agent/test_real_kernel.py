"""The agent on a real kernel, with real drivers. The tests share one guest, and the last one reboots it."""

import json
import shlex

import pytest

from tests.rigs.agents import agent_command, write_config
from tests.rigs.guest import PATIENCE, Guest
from tests.rigs.nvml import xid
from tests.rigs.waiting import eventually

pytestmark = [pytest.mark.slow, pytest.mark.timeout(4 * PATIENCE)]

POD_MOUNT = "/run/kubelet/pods/5f1c/volumes/kubernetes.io~csi/data/mount"
INVALID_OPCODE, ENDLESS_LOOP = b"\x0f\x0b", b"\xeb\xfe"


class Agent:
    def __init__(self, guest):
        self._guest = guest
        config = write_config(guest.folder, '[checks.kernel]\n[checks.infiniband]\nboot_grace = "0s"\n')
        self._command = shlex.join(agent_command("run", config))

    def start(self):
        """Returns once it has read the log, which a report of an earlier run cannot feign."""
        (self._guest.folder / "state/report.json").unlink(missing_ok=True)
        self._guest.run(f"exec >>agent.log 2>&1; {self._command} & echo $! >agent.pid")
        self.until(lambda: not self.check("kernel")["pending"])

    def kill(self):
        self._guest.run("kill -9 $(cat agent.pid)")

    def report(self):
        """Read from outside, since each start of Python in the guest takes many seconds."""
        file = self._guest.folder / "state/report.json"
        assert file.exists(), (self._guest.folder / "agent.log").read_text()
        return json.loads(file.read_bytes())

    def check(self, name):
        return next(check for check in self.report()["checks"] if check["name"] == name)

    def findings(self, kind, saying=""):
        return [one for one in self.check("kernel")["findings"] if one["kind"] == kind and saying in one["message"]]

    def until(self, condition):
        return eventually(condition, PATIENCE, interval=0.2)

    def until_found(self, kind, saying=""):
        return self.until(lambda: self.findings(kind, saying))[0]


@pytest.fixture(scope="module")
def guest(tmp_path_factory):
    with Guest(tmp_path_factory.mktemp("guest")) as guest:
        guest.run("modprobe -a sd_mod crc32c_generic ext4; modprobe scsi_debug add_host=3 per_host_store=1")
        eventually(lambda: guest.run("ls /dev/sd? | wc -l") == "3\n", PATIENCE)
        guest.run("modprobe -a crc32_generic rdma_rxe dummy; ip link add roce type dummy; ip link set roce up")
        guest.run("rdma link add rxe0 type rxe netdev roce")
        yield guest


@pytest.fixture(scope="module")
def agent(guest):
    agent = Agent(guest)
    agent.start()
    return agent


def mount(guest, disk, path):
    guest.run(f"mkfs.ext4 -q /dev/{disk}; mkdir -p {path}; mount -o errors=remount-ro /dev/{disk} {path}")


def detach(guest, disk, path):
    """As a cloud does it by force: the disk leaves sysfs, and the file system finds out at its next writes."""
    guest.run(f"echo 1 >/sys/block/{disk}/device/delete; for n in 1 2 3; do touch {path}/$n && sync {path} || :; done")


def test_a_real_boot_has_no_fault(agent):
    # A guest that a busy machine starves of time sees that as its own lockup.
    assert {one["kind"] for one in agent.check("kernel")["findings"]} <= {"soft_lockup", "rcu_stall"}
    assert agent.check("kernel")["status"] in ("ok", "warn")


def test_a_medium_error_warns_and_a_line_that_a_program_wrote_is_nothing(guest, agent):
    guest.run(f"echo '<3>{xid(0, 79).strip()}' >/dev/kmsg; dmesg | grep Xid")
    options = "/sys/bus/pseudo/drivers/scsi_debug/opts"
    guest.run(f"echo 2 >{options}; ! dd if=/dev/sda of=/dev/null skip=4660 count=1 iflag=direct; echo 0 >{options}")
    assert agent.until_found("medium_error", "dev sda, sector 4660")["status"] == "warn"
    assert not agent.findings("xid")


def test_an_oops_warns(guest, agent):
    with guest.broken_function("__x64_sys_sethostname", INVALID_OPCODE):
        guest.run("! hostname other")
    assert agent.until_found("kernel_oops", "invalid opcode")["status"] == "warn"


def test_a_soft_lockup_warns(guest, agent):
    def lockups():
        return sum(one["count"] for one in agent.findings("soft_lockup"))

    before = lockups()
    guest.run("echo 1 >/proc/sys/kernel/watchdog_thresh")
    with guest.broken_function("__x64_sys_sethostname", ENDLESS_LOOP):
        guest.begin("hostname other")
        eventually(lambda: "s! [hostname:" in guest.console(), PATIENCE)
    guest.finish()
    guest.run("echo 10 >/proc/sys/kernel/watchdog_thresh")
    agent.until(lambda: lockups() > before)
    assert agent.check("kernel")["status"] == "warn"


def test_a_port_that_goes_down_fails_until_it_is_back(guest, agent):
    def until_infiniband(status):
        agent.until(lambda: agent.check("infiniband")["status"] == status)

    until_infiniband("ok")
    guest.run("ip link set roce down")
    until_infiniband("fail")
    assert "rxe0" in agent.check("infiniband")["message"]
    guest.run("ip link set roce up")
    agent.until(lambda: agent.check("infiniband")["status"] in ("ok", "warn"))


def test_a_pods_volume_that_is_detached_by_force_only_warns(guest, agent):
    mount(guest, "sdb", POD_MOUNT)
    detach(guest, "sdb", POD_MOUNT)
    assert agent.until_found("read_only", "sdb")["status"] == "warn"
    assert agent.check("kernel")["status"] == "warn"


def test_the_loss_of_the_nodes_own_disk_is_latched_across_a_crash_until_a_reboot(guest, agent):
    mount(guest, "sdc", "/run/scratch")
    detach(guest, "sdc", "/run/scratch")
    assert agent.until_found("read_only", "sdc")["status"] == "fail"
    agent.kill()
    agent.start()
    logged = int(guest.run("dmesg | grep -c '(sdc): Remounting filesystem read-only'"))
    assert [(one["status"], one["count"]) for one in agent.findings("read_only", "sdc")] == [("fail", logged)]

    boot_id = agent.report()["boot_id"]
    guest.reboot()
    agent.start()
    assert boot_id != agent.report()["boot_id"] == guest.run("cat /proc/sys/kernel/random/boot_id").strip()
    assert agent.check("kernel")["status"] != "fail"
    assert not agent.findings("read_only")
