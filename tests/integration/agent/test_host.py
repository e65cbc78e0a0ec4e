"""The `host` check on real mounts, in a mount namespace of its own."""

import json

import pytest

from tests.rigs.agents import agent_command, write_config


@pytest.mark.parametrize(
    ("then", "expected"),
    [
        ("mount -o remount,bind,ro {}", []),
        ("mount -o remount,ro {}", ["read_only"]),
        ("head -c 1M /dev/zero >{}/full", ["disk_space"]),
        ("(cd {}; touch 1 2 3)", ["disk_inodes"]),
        ("umount {}", ["mount_missing"]),
    ],
)
def test_a_required_mount_is_judged_as_the_kernel_has_it(sandbox, tmp_path, then, expected):
    (scratch := tmp_path / "scratch").mkdir()
    config = write_config(tmp_path, f'[checks.host]\nmounts = ["{scratch}"]\n')
    script = f'mount -t tmpfs -o size=1M,nr_inodes=4 tmpfs {scratch} && {then.format(scratch)} && exec "$@"'
    command = agent_command("check", config, "--json")
    report = json.loads(sandbox.run("unshare", "--mount", "sh", "-c", script, "sh", *command, check=False).stdout)
    (host,) = (check for check in report["checks"] if check["name"] == "host")
    assert [finding["kind"] for finding in host["findings"] if str(scratch) in finding["message"]] == expected
