"""The action `collect`, and the kubelet's record of which pod has which GPU."""

import json
from pathlib import Path

import pytest

from nodeward_agent import pod_gpus
from nodeward_agent.collecting import collect
from nodeward_common.runtime.processes import Slot


async def run(script, folder):
    return await collect(["sh", "-c", script], folder, Slot(), 60)


async def test_it_names_the_file_that_the_command_has_left_and_keeps_the_last_five(tmp_path):
    results = [await run(f"echo {number} > nvidia-bug-report.log.gz; echo complete.", tmp_path) for number in range(7)]
    assert {outcome for outcome, _ in results} == {"succeeded"}
    assert [Path(place).exists() and Path(place).read_text() for _, place in results[1:4]] == [False, "2\n", "3\n"]
    assert (tmp_path / "collected").stat().st_mode & 0o077 == 0


async def test_a_command_may_name_another_place_or_fail(tmp_path):
    (elsewhere := tmp_path / "report.gz").touch()
    assert await run(f"echo saved as {elsewhere}", tmp_path) == ("succeeded", str(elsewhere))
    assert await run("touch a; echo s3://dumps/n1.gz", tmp_path) == ("succeeded", "s3://dumps/n1.gz")
    assert await run("echo no driver >&2; exit 3", tmp_path) == ("failed", "exit code 3: no driver")
    assert (await run("true", elsewhere))[0] == "unknown"


def entry(pod, resource, *ids):
    return {"PodUID": pod, "ContainerName": "c", "ResourceName": resource, "DeviceIDs": {"0": ids}}


def test_the_checkpoint_gives_each_pods_gpus(tmp_path):
    entries = [entry("a", "nvidia.com/gpu", "GPU-1::0", "GPU-1::1"), entry("a", "nvidia.com/gpu", "GPU-2")]
    entries.append(entry("b", "rdma/hca", "0"))
    (file := tmp_path / "checkpoint").write_text(json.dumps({"Data": {"PodDeviceEntries": entries}, "Checksum": 1}))
    assert pod_gpus.read(file) == {"a": ("GPU-1", "GPU-2")}


@pytest.mark.parametrize(
    "text", ["", "{", '{"Data": {"PodDeviceEntries": null}}', '{"Data": {"PodDeviceEntries": [7]}}']
)
def test_a_checkpoint_of_another_form_says_nothing(tmp_path, text):
    (file := tmp_path / "checkpoint").write_text(text)
    assert pod_gpus.read(file) == pod_gpus.read(tmp_path / "absent") == {}
