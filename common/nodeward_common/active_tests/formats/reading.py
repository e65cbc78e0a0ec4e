"""What the formats share."""

import json
import re
from collections.abc import Iterator
from typing import Any

GPU_FAULT = re.compile(
    r"uncorrectable|illegal (memory|instruction|address)|launch (fail|timed out)|hardware stack|misaligned address"
    r"|CUDA_ERROR_(ECC|NVLINK|ILLEGAL|LAUNCH_FAILED|LAUNCH_TIMEOUT|HARDWARE|MISALIGNED|CONTAINED)",
    re.IGNORECASE,
)
"""The CUDA errors that a sound test gets only from a bad GPU. The others come of its set-up, or of a GPU in use."""

# What mpirun, srun, pdsh and `kubectl logs` put before a line.
_TAGS = re.compile(r"^(?: *(?:\[[^\]\n]{1,200}\](?:<std\w+>)?:?|[\w.-]{1,64}:(?= |$)|\d{4}-\d\d-\d\dT\S+) ?){1,3}")
_OPENING = re.compile(r'^[ \t]*(\{)\s*"', re.MULTILINE)


def untagged(line: str) -> str:
    return _TAGS.sub("", line)


def documents(output: str) -> Iterator[dict[str, Any]]:
    """The JSON objects in it. A wrapper may print lines of its own around them."""
    position = 0
    while found := _OPENING.search(output, position):
        document, position = json.JSONDecoder().raw_decode(output, found.start(1))
        yield document


def last_words(output: str) -> str:
    return output.strip().rpartition("\n")[2].strip()


def line_with(pattern: re.Pattern[str], output: str) -> str | None:
    """The first line that has it."""
    if not (found := pattern.search(output)):
        return None
    return output[output.rfind("\n", 0, found.start()) + 1 :].partition("\n")[0].strip()


def series_name(*parts: object) -> str:
    return ", ".join(str(part) for part in parts if part)


def size_name(size: int) -> str:
    for power, unit in ((30, "GiB"), (20, "MiB"), (10, "KiB")):
        if size >= 1 << power:
            return f"{size / (1 << power):.4g} {unit}"
    return f"{size} B"
