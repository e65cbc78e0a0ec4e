"""The faults that can be injected into a simulated node, and what cures each."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum

from nodeward_common.protocol.health import CheckResult, Finding, Gpu, Status
from nodeward_common.protocol.messages import Action

_BROKEN_GPU = 3


class FaultKind(StrEnum):
    XID = "xid"
    KUBELET = "kubelet"
    POWER = "power"
    HEAT = "heat"
    CABLE = "cable"


@dataclass(frozen=True, slots=True)
class Failure:
    check: str
    message: str
    cured_by: tuple[Action, ...] = ()
    xid: int | None = None

    def result(self, gpus: Sequence[Gpu]) -> CheckResult:
        result = CheckResult(name=self.check, status=Status.FAIL, message=self.message)
        if self.xid is None:
            return result
        gpu = gpus[_BROKEN_GPU]
        where = {"pci": gpu.pci, "gpu_index": gpu.index, "gpu_uuid": gpu.uuid, "gpu_serial": gpu.serial}
        where["gpu_minor"] = gpu.minor
        finding = Finding(kind="xid", code=self.xid, status=Status.FAIL, fatal=True, message=self.message)
        return result.model_copy(update={"fatal": True, "findings": (finding.model_copy(update=where),)})


# With no power a node reports nothing.
FAILURES: Mapping[FaultKind, Failure] = {
    FaultKind.XID: Failure("kernel", f"GPU {_BROKEN_GPU}: Xid 79, fallen off the bus", (Action.REBOOT,), xid=79),
    FaultKind.KUBELET: Failure("kubelet", "connection refused", (Action.RESTART_KUBELET, Action.REBOOT)),
    FaultKind.HEAT: Failure("gpu", "GPU 5 is at its slowdown temperature"),
    FaultKind.CABLE: Failure("infiniband", "mlx5_2 port 1 is down"),
}

WHAT_FOLLOWS: Mapping[FaultKind, str] = {
    FaultKind.XID: "it will be drained, rebooted and validated",
    FaultKind.KUBELET: "its kubelet will be restarted, with no drain",
    FaultKind.POWER: "the provider will reboot it",
    FaultKind.HEAT: "no reset or reboot will help, so it will be replaced",
    FaultKind.CABLE: "a reboot will not help, so it will need a person",
}
