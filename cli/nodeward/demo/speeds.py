"""What the demo's active tests measure: one GPU is a fifth slower, and one rack's uplink is congested."""

import random
from collections.abc import Sequence

from nodeward_common.active_tests.results import Measurement
from nodeward_common.hostlist import expand
from nodeward_common.protocol.health import Gpu

GEMM, LINK = "gemm", "link"
SLOW_NODE = "gpu06"

_SLOW_GPU = 5
_BEHIND_THE_SLOW_UPLINK = expand("gpu[09-12]")


def gemm(gpus: Sequence[Gpu], *, has_slow_gpu: bool) -> list[Measurement]:
    speeds = {gpu.index: 520 if has_slow_gpu and gpu.index == _SLOW_GPU else 650 for gpu in gpus}
    return [_about(speed, "TFLOP/s", "simulated GEMM", str(index)) for index, speed in speeds.items()]


def link(client: str, server: str) -> list[Measurement]:
    crosses = (client in _BEHIND_THE_SLOW_UPLINK) != (server in _BEHIND_THE_SLOW_UPLINK)
    return [_about(170 if crosses else 390, "Gb/s", "simulated RDMA write")]


def _about(speed: float, unit: str, series: str, device: str | None = None) -> Measurement:
    return Measurement(series=series, device=device, value=round(speed * random.triangular(0.98, 1.02), 1), unit=unit)
