"""The conditions that other tools set on a Node, as outside signals. Pure."""

import functools
from collections.abc import Iterator, Mapping

from nodeward_common.masking import mask
from nodeward_common.protocol.health import Status
from nodeward_common.text import one_line
from nodeward_controller.model.nodes.observations import Check
from nodeward_controller.schedulers.kubernetes.api import Json

_NODE_PROBLEM_DETECTOR = """
    KernelDeadlock ReadonlyFilesystem XfsShutdown CperHardwareErrorFatal KubeletUnhealthy ContainerRuntimeUnhealthy
    FrequentKubeletRestart FrequentContainerdRestart FrequentDockerRestart FrequentUnregisterNetDevice
    CorruptDockerOverlay2 DiskBadBlock NTPProblem
"""
_AKS = """
    FilesystemCorruptionProblem KubeletProblem ContainerRuntimeProblem GPUMissing NVLinkStatusInactive XIDErrors
    IBLinkFlapping GPUClockThrottling UnhealthyNvidiaDevicePlugin
"""
_ORACLE = "GpuCount GpuEcc GpuRowRemap GpuBus GpuPcie GpuXid GpuFabricMgr GpuImex RdmaLink RdmaLinkFlapping"
_NVSENTINEL = """
    GpuMemWatch GpuThermalWatch GpuPcieWatch GpuPowerWatch GpuInforomWatch GpuSmWatch GpuNvlinkWatch GpuMcuWatch
    GpuPmuWatch GpuDriverWatch GpuNvswitchFatalWatch GpuDcgmConnectivityFailure SysLogsXIDError SysLogsSXIDError
    SysLogsGPUFallenOff SysLogsNICDriverError InfiniBandStateCheck MultipleRemediations CSPMaintenance
"""
_EKS = "AcceleratedHardwareReady ContainerRuntimeReady KernelReady NetworkingReady StorageReady"

WELL_KNOWN = {
    **dict.fromkeys(f"{_NODE_PROBLEM_DETECTOR} {_AKS} {_ORACLE} {_NVSENTINEL}".split(), "True"),
    **dict.fromkeys(_EKS.split(), "False"),
}
"""The status that means trouble. They only warn, as some stand for weeks on nodes that work."""


def signals_of(conditions: Mapping[str, Json], listed: Mapping[str, str]) -> tuple[Check, ...]:
    """`listed` is the config's table. Both are by the condition's type."""
    return _shared(tuple(_signals(conditions, listed)))


def _signals(conditions: Mapping[str, Json], listed: Mapping[str, str]) -> Iterator[Check]:
    for name, condition in conditions.items():
        status = condition["status"]
        if status == (listed.get(name) or WELL_KNOWN.get(name)):
            said = mask((condition.get("message") or condition.get("reason") or "")[:2000].strip())
            yield Check(name, Status.FAIL if name in listed else Status.WARN, one_line(said, 500) or f"it is {status}")
        elif name in listed:
            known = status in ("True", "False")
            yield Check(name, Status.OK if known else Status.UNKNOWN, f"the condition is {one_line(status, 20)}")


@functools.lru_cache(256)
def _shared(checks: tuple[Check, ...]) -> tuple[Check, ...]:
    """Most nodes have the same ones."""
    return checks
