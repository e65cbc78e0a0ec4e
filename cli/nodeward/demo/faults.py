"""The faults that can be injected into a simulated node."""

from enum import StrEnum

from nodeward_common.health import CheckResult, Status


class FaultKind(StrEnum):
    XID = "xid"
    HEAT = "heat"
    KUBELET = "kubelet"
    POWER = "power"


def failure(kind: FaultKind) -> CheckResult | None:
    """What the node's agent reports. With no power it reports nothing."""
    match kind:
        case FaultKind.XID:
            message = "GPU 3: Xid 79, fallen off the bus"
            return CheckResult(name="kernel", status=Status.FAIL, message=message, fatal=True)
        case FaultKind.HEAT:
            return CheckResult(name="gpu", status=Status.FAIL, message="GPU 5 is at its slowdown temperature")
        case FaultKind.KUBELET:
            return CheckResult(name="kubelet", status=Status.FAIL, message="connection refused")
    return None
