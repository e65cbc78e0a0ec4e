"""The faults that can be injected into a simulated node, and what cures each."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum

from nodeward_common.health import CheckResult, Finding, Status
from nodeward_common.messages import Action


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

    def result(self) -> CheckResult:
        fatal = self.xid is not None
        found = [Finding(kind="xid", code=self.xid, status=Status.FAIL, fatal=True, message=self.message)] * fatal
        return CheckResult(
            name=self.check, status=Status.FAIL, message=self.message, fatal=fatal, findings=tuple(found)
        )


# With no power a node reports nothing.
FAILURES: Mapping[FaultKind, Failure] = {
    FaultKind.XID: Failure("kernel", "GPU 3: Xid 79, fallen off the bus", (Action.REBOOT,), xid=79),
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
