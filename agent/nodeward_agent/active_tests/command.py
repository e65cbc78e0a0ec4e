"""The `test` command: one run of a test, by hand or as a job of a scheduler."""

import asyncio
import signal
from pathlib import Path

from pydantic import ConfigDict

from nodeward_agent.active_tests.runner import TestRunner
from nodeward_agent.config import DEFAULT_FILE, TestTables
from nodeward_common.active_tests.results import Measurement, ResultStatus, figure
from nodeward_common.config import ConfigError, load_config
from nodeward_common.protocol.tests import JOB_RESULT_BYTES, JobResult
from nodeward_common.runtime.processes import Slot
from nodeward_common.text import did_you_mean, one_line

_LONGEST_RUN = 7 * 86400.0


class _OnlyTests(TestTables):
    """A job's user may not be able to read the files that the rest of the config names."""

    model_config = ConfigDict(extra="ignore")


async def test_command(path: Path | None, name: str, *, srun: bool, as_json: bool, result: Path | None) -> int:
    config = load_config(path or DEFAULT_FILE, _OnlyTests)
    if (test := config.all_tests.get(name)) is None:
        raise ConfigError(f"{path or DEFAULT_FILE}: has no test {name}{did_you_mean(name, config.all_tests)}")
    if test.is_pair:
        raise ConfigError(f"{name} is a test of a pair, which only the controller runs; see `nodeward test run --help`")
    task = asyncio.current_task()
    assert task
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, task.cancel)
    measurements = await TestRunner(Slot()).run(test, config.node, None, _LONGEST_RUN, ["srun"] * srun)
    if result:
        await asyncio.to_thread(result.write_text, _for_a_job(measurements))
    print(_for_a_job(measurements) if as_json else "\n".join(map(_describe, measurements)))
    return int(any(each.status is not ResultStatus.OK for each in measurements))


def _for_a_job(measurements: list[Measurement]) -> str:
    """One short line. Where not all fit, what went wrong comes first, and then the worst figures."""

    def rank(each: Measurement) -> tuple[bool, bool, float]:
        score = (each.value or 0.0) * (-1 if each.lower_is_better else 1)
        return each.status is not ResultStatus.FAIL, each.status is ResultStatus.OK, score

    hosts = max(len(each.nodes) for each in measurements)
    kept = [
        each.model_copy(
            update={"nodes": (), "message": one_line(each.message.encode("ascii", "replace").decode(), 200)}
        )
        for each in sorted(measurements, key=rank)
    ]
    while True:
        line = JobResult(hosts=hosts, measurements=kept).model_dump_json(exclude_defaults=True)
        if len(line.encode()) <= JOB_RESULT_BYTES or len(kept) == 1:
            return line
        kept.pop()


def _describe(measurement: Measurement) -> str:
    value = "" if measurement.value is None else figure(measurement.value, measurement.unit)
    parts = (
        measurement.status,
        measurement.series,
        measurement.device and f"device {measurement.device}",
        value,
        measurement.message,
    )
    return "  ".join(filter(None, parts))
