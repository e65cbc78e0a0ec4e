"""The kernel tells `Volumes` of new mounts, here in a mount namespace of the test's own."""

import contextlib
import subprocess
from pathlib import Path

from nodeward_agent.checks.kernel.volumes import Volumes
from tests.rigs.processes import Daemon
from tests.rigs.tools import need_root
from tests.rigs.waiting import eventually


def test_a_disk_that_was_mounted_only_for_a_while_is_remembered(tmp_path):
    need_root()
    (pod := tmp_path / "kubelet/pods/5f1c/volumes/data").mkdir(parents=True)
    (scratch := tmp_path / "scratch").mkdir()
    with Daemon(["unshare", "--mount", "sleep", "infinity"], tmp_path / "log") as namespace:
        eventually(lambda: Path(f"/proc/{namespace.pid}/comm").read_text() == "sleep\n")
        with contextlib.closing(Volumes(mount_tables=[Path(f"/proc/{namespace.pid}/mountinfo")])) as volumes:
            for script in (
                "true",
                f"mount -t tmpfs /dev/zza {pod}; mount -t tmpfs /dev/zzb {scratch}",
                f"umount {pod} {scratch}",
            ):
                subprocess.run(["nsenter", f"--target={namespace.pid}", "--mount", "sh", "-ec", script], check=True)
                volumes.refresh()
            assert [volumes.is_foreign(name) for name in ("zza", "zzb")] == [True, False]
