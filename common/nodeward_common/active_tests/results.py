"""What a test measured, and what was concluded. The API and the CLI's `--json` have these shapes."""

from collections.abc import Iterable, Sequence
from enum import StrEnum, auto
from typing import Literal

from nodeward_common.protocol.health import Record
from nodeward_common.text import count

Verdict = Literal["ok", "fail", "unknown"]


class ResultStatus(StrEnum):
    OK = auto()
    SLOW = auto()  # only the judge says so: a tool's output has nothing to compare with
    FAIL = auto()
    UNKNOWN = auto()


class ResultCode(StrEnum):
    """Why a node has its status."""

    PASSED = auto()
    NOT_REPRODUCED = auto()
    SLOW = auto()
    FAILED = auto()
    COULD_NOT_RUN = auto()
    NOT_TESTED = auto()
    INCONCLUSIVE = auto()  # a run went badly, and another node or the path may be to blame
    TEST_SUSPECTED = auto()


class Measurement(Record):
    """One figure or failure from one run."""

    nodes: tuple[str, ...] = ()
    """Those that took part. Of a pair, the first ran `command` and the second `server`."""
    round: int = 0
    series: str = ""
    """What was measured, from the general to the particular and parted by commas. Only equal ones are compared.

    A run that broke off has as much of the name as it got to print.
    """
    device: str | None = None
    """The GPU or adapter, where a run has a figure for each."""
    status: ResultStatus = ResultStatus.OK
    conclusive: bool = False
    """A failure that no later pass clears, such as a wrong result."""
    value: float | None = None
    unit: str = ""
    lower_is_better: bool = False
    message: str = ""


class NodeResult(Record):
    name: str
    status: ResultStatus
    code: ResultCode
    value: float | None = None
    """Its best result, on its worst device. It is from the series that decided its status, or else the first."""
    unit: str = ""
    message: str = ""


class SlowPath(Record):
    between: tuple[tuple[str, ...], tuple[str, ...]]
    message: str


class Baseline(Record):
    """What the measurements of one series were held against."""

    series: str
    nodes: tuple[str, ...]
    """The like nodes that were compared."""
    unit: str = ""
    lower_is_better: bool = False
    usual: float | None = None
    limit: float | None = None
    """A worse value is slow."""


class Results(Record):
    verdict: Verdict
    message: str = ""
    nodes: list[NodeResult] = []
    paths: list[SlowPath] = []
    baselines: list[Baseline] = []
    measurements: list[Measurement] = []


def could_not_run(message: str, series: str = "") -> Measurement:
    return Measurement(status=ResultStatus.UNKNOWN, series=series, message=message)


def failed(message: str, series: str = "", *, conclusive: bool = False) -> Measurement:
    return Measurement(status=ResultStatus.FAIL, series=series, message=message, conclusive=conclusive)


def ran_on(nodes: Sequence[str], measurements: Iterable[Measurement], round_number: int = 1) -> list[Measurement]:
    """What one run printed, under the names that we know its nodes by, which need not be their host names."""

    def checked(each: Measurement) -> Measurement:
        if 0 < len(each.nodes) < len(nodes):
            return could_not_run(f"it ran on {count(len(each.nodes), 'host')}, and was meant for {len(nodes)}")
        return each

    return [checked(each).model_copy(update={"nodes": tuple(nodes), "round": round_number}) for each in measurements]


def figure(value: float, unit: str = "") -> str:
    """Four digits are as many as any test can tell apart."""
    return f"{value:,.0f} {unit}".rstrip() if abs(value) >= 1000 else f"{value:.4g} {unit}".rstrip()
