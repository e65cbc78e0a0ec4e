"""`policy replay` of a fault that hits a whole fleet and passes over 15 minutes: 4,000 nodes against 400."""

import json
import sys
import tempfile
import time
import timeit
from pathlib import Path

from bench._measuring import verdict
from nodeward.commands import histories
from nodeward_controller.model.policy.replay import replay

TARGET = 12.0
_MINUTE = 1 / 1440


def _trace(size: int) -> list[dict]:
    def entry(number: int, kind: str, minutes: float) -> dict:
        fault = {"Level": "Hardware Failure" if number % 2 else "Software Failure", "Class": "gpu"}
        return {"node_id": f"n{number}", "event_type": kind, "event_time": minutes * _MINUTE, "fault_type": fault}

    starts = [entry(number, "fault_start", 0) for number in range(size)]
    ends = [entry(number, "fault_end", 1 + 15 * number / size) for number in range(size)]
    return [*starts, *ends, entry(0, "fault_start", 600)]


def _cpu_seconds(folder: Path, size: int) -> float:
    """Of the replay alone, since the command's start would flatter the ratio. The least of three."""
    (path := folder / f"{size}.json").write_text(json.dumps(_trace(size)))
    history, rules = histories.read_history(path, None), histories.read_rules(None, None)
    runs = timeit.repeat(lambda: replay(history, rules, 3600.0), timer=time.process_time, repeat=3, number=1)
    return min(runs)


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        few, many = (_cpu_seconds(Path(folder), size) for size in (400, 4000))
    print(f"400 nodes {few:.2f} s, 4,000 nodes {many:.2f} s: {many / few:.1f} times (target {TARGET:g})")
    return verdict([many / few <= TARGET])


if __name__ == "__main__":
    sys.exit(main())
