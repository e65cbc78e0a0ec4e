"""A made-up 8-GPU node, and its messages. They are filled into templates, as one process makes them for 100,000."""

import functools
import hashlib
import secrets
import uuid

from pydantic import JsonValue

from nodeward.demo.faults import Failure
from nodeward_common import __version__
from nodeward_common.protocol import topics
from nodeward_common.protocol.health import CheckResult, Gpu, Status
from nodeward_common.protocol.messages import MAX_RECEIPTS, Action, Goodbye, Outcome, Receipt, Report, Request, encode

_HEALTHY = {
    "kubelet": "answers on http://127.0.0.1:10248/healthz",
    "runtime": "containerd answers on /run/containerd/containerd.sock",
    "slurmd": "answers",
    "gpu": "8 of 8 GPUs are healthy",
    "kernel": "no faults in the kernel log",
    "infiniband": "8 ports are active",
    "host": "no problem found",
}
_READINGS: dict[str, JsonValue] = {
    "memory_mib": 81559,
    "power_limit_watts": 700,
    "persistence": True,
    "mig": False,
    "ecc": True,
    "ecc_uncorrected": 0,
    "ecc_uncorrected_lifetime": 0,
    "remapped_rows": 0,
    "nvlinks_up": 18,
    "temperature": 41,
    "memory_temperature": 48,
    "power_watts": 118,
    "ecc_corrected": 0,
    "pcie_width": 16,
    "pcie_replays": 0,
}
_GPUS = 8


class LoadNode:
    __slots__ = (
        "_boot_id",
        "_receipts",
        "_revision",
        "_run_id",
        "_seq",
        "failure",
        "interval",
        "name",
        "powered",
        "topic",
    )

    def __init__(self, cluster: str, name: str, interval: float) -> None:
        self.name, self.interval, self.topic = name, interval, topics.state(cluster, name)
        self.boot()

    def boot(self) -> None:
        self.powered = True
        self.failure: Failure | None = None
        self._boot_id, self._run_id = str(uuid.uuid4()), secrets.token_hex(8)
        self._seq, self._revision = 0, 1
        self._receipts: tuple[str, ...] = ()  # in JSON

    def fail(self, failure: Failure) -> None:
        self.failure = failure
        self._revision += 1

    def measure(self, request: Request, uptime: float) -> bool:
        """Whether the request is valid for this run. Made-up results are always fresh, so it succeeds at once."""
        addressed = (request.node, request.boot_id, request.run_id) == (self.name, self._boot_id, self._run_id)
        if not addressed or request.not_after is None or uptime > request.not_after:
            return False
        if (receipt := Receipt(id=request.id, outcome=Outcome.SUCCEEDED).model_dump_json()) not in self._receipts:
            self._receipts = (*self._receipts, receipt)[-MAX_RECEIPTS:]
            self._revision += 1
        return True

    def heartbeat(self, uptime: float) -> bytes:
        return f'{{{self._stamp(uptime)},"type":"heartbeat"}}'.encode()

    def report(self, uptime: float, answers: str = "null") -> bytes:
        """`answers` is in JSON."""
        digits = hashlib.shake_128(self.name.encode()).hexdigest(16 * (_GPUS + 1))  # as hard to compress as real ids
        machine, *gpus = (digits[start : start + 32] for start in range(0, len(digits), 32))
        ids = {f"uuid{i}": f"{h[:8]}-{h[8:12]}-{h[12:16]}-{h[16:20]}-{h[20:]}" for i, h in enumerate(gpus)}
        content = _content(self.failure) % (ids | {"serial": f"{int(machine[:12], 16) % 10**10:010}"})
        own = f'"answers":{answers},"machine_id":"{machine}","receipts":[{",".join(self._receipts)}]'
        return f"{{{self._stamp(uptime)},{own},{content}".encode()

    def goodbye(self) -> bytes:
        self.powered = False  # or it would answer the question that a goodbye brings
        return encode(Goodbye(boot_id=self._boot_id, run_id=self._run_id, reason="stopped"))

    def _stamp(self, uptime: float) -> str:
        self._seq += 1
        return (
            f'"v":1,"boot_id":"{self._boot_id}","run_id":"{self._run_id}","seq":{self._seq},"uptime":{uptime},'
            f'"interval":{self.interval},"revision":{self._revision}'
        )


@functools.cache
def _content(failure: Failure | None) -> str:
    """The end of a report, with gaps for a node's own GPUs."""
    checks = {name: CheckResult(name=name, status=Status.OK, message=message) for name, message in _HEALTHY.items()}
    gpus = [
        Gpu(
            index=index,
            pci=f"0000:{0x18 + index * 0x10:02x}:00.0",
            uuid=f"GPU-%(uuid{index})s",
            serial=f"16%(serial)s{index}",
            model="NVIDIA H100 80GB HBM3 (simulated)",
            driver="570.124.06",
            vbios="96.00.74.00.01",
            readings=_READINGS,
        )
        for index in range(_GPUS)
    ]
    if failure:
        checks[failure.check] = failure.result(gpus)
    stamp = {"boot_id": "-", "run_id": "-", "seq": 0, "uptime": 0, "interval": 1, "revision": 0}
    content = {"agent_version": __version__, "checks": checks.values(), "gpus": gpus, "actions": [Action.MEASURE]}
    return (
        Report.model_validate(stamp | content)
        .model_dump_json(include={"type", *content}, exclude_none=True)
        .removeprefix("{")
    )
