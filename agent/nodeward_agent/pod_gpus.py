"""Which pod had which GPU when one failed, from the checkpoint of the kubelet's device manager.

Unlike the kubelet's pod-resources socket it needs no gRPC client, and it still has a pod that has just died.
"""

import asyncio
import contextlib
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path

from pydantic import Field

from nodeward_common.protocol.health import CheckResult, Record, Status
from nodeward_common.protocol.messages import MAX_PODS, Id
from nodeward_common.runtime.threads import in_thread

_REPORT_WAITS = 0.1
_MOST_DEVICES = 16


class _Entry(Record):
    pod: Id = Field(alias="PodUID")
    resource: str = Field(alias="ResourceName")
    by_numa_node: dict[str, list[str]] = Field(alias="DeviceIDs")


class _Data(Record):
    entries: list[_Entry] | None = Field(alias="PodDeviceEntries")


class _Checkpoint(Record):
    data: _Data = Field(alias="Data")


def read(checkpoint: Path) -> dict[str, tuple[str, ...]]:
    """Nothing if there is no kubelet, or its file has another form."""
    devices: defaultdict[str, list[str]] = defaultdict(list)
    with contextlib.suppress(OSError, ValueError):
        for entry in _Checkpoint.model_validate_json(checkpoint.read_bytes()).data.entries or ():
            if entry.resource.startswith("nvidia.com/"):
                devices[entry.pod] += (
                    each.partition("::")[0][:64] for ids in entry.by_numa_node.values() for each in ids
                )
    whole = ((pod, tuple(dict.fromkeys(filter(None, ids)))) for pod, ids in devices.items())
    return dict(itertools.islice(((pod, ids) for pod, ids in whole if len(ids) <= _MOST_DEVICES), MAX_PODS))


class PodGpus:
    def __init__(self, on_read: Callable[[], None]) -> None:
        self.by_pod: dict[str, tuple[str, ...]] = {}
        self._on_read = on_read
        self._faulty: set[object] = set()
        self._reading: asyncio.Task[None] | None = None

    def is_reading(self, checks: Iterable[CheckResult], checkpoint: Path) -> bool:
        """It reads when another GPU fails. The report waits for that, unless the disk hangs."""
        findings = (each for check in checks for each in check.findings if each.status is Status.FAIL)
        before, self._faulty = self._faulty, {each.gpu_uuid for each in findings if each.gpu_uuid}
        if not self._faulty:
            self.by_pod = {}
        elif self._faulty - before and not self._reading:
            self._reading = asyncio.create_task(self._read(checkpoint))
        return self._reading is not None

    async def _read(self, checkpoint: Path) -> None:
        with contextlib.suppress(TimeoutError):
            self.by_pod = await asyncio.wait_for(in_thread(lambda: read(checkpoint)), _REPORT_WAITS)
        self._reading = None
        self._on_read()
