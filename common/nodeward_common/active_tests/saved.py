"""Turning saved outputs into measurements, where nothing but the files says which nodes ran them."""

from collections import Counter
from collections.abc import Iterable
from pathlib import PurePath

from nodeward_common.active_tests.formats import Format, detect, parse
from nodeward_common.active_tests.results import Measurement, could_not_run


def measure(outputs: Iterable[tuple[PurePath, str]], form: Format | None = None) -> list[Measurement]:
    """A file that names no host counts as one node, named after the file."""
    read = {path: _read(output, form) for path, output in outputs}
    # iperf3 names only addresses. Where every file has the same server, its clients are compared as single nodes.
    ends = [set(each.nodes) for found, measured in read.values() if found is Format.IPERF3 for each in measured]
    is_mesh = any(ends) and not set.intersection(*filter(None, ends))
    stems = Counter(path.stem for path in read)
    measurements = []
    for path, (found, measured) in read.items():
        name = path.stem if stems[path.stem] == 1 else str(path)
        for each in measured:
            is_named = each.nodes not in ((), ("localhost",)) and (is_mesh or found is not Format.IPERF3)
            measurements.append(each if is_named else each.model_copy(update={"nodes": (name,)}))
    return measurements


def _read(output: str, form: Format | None) -> tuple[Format | None, list[Measurement]]:
    if form := form or detect(output):
        return form, parse(form, output)
    why = "its format is not recognised; name it with --format" if output.strip() else "the file is empty"
    return None, [could_not_run(why)]
