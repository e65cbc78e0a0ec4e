"""From what a test printed to the measurements that a report can carry."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import PurePath

from nodeward_agent.actions import read_exit
from nodeward_agent.active_tests.config import TestConfig, ValidateAction
from nodeward_agent.request_queue import Result
from nodeward_common.active_tests.formats import Format, dcgm, detect, parse
from nodeward_common.active_tests.results import Measurement, ResultStatus, could_not_run
from nodeward_common.masking import mask
from nodeward_common.protocol.messages import MAX_MEASUREMENTS, Outcome
from nodeward_common.protocol.tests import measurement_of, outcome_of
from nodeward_common.runtime.processes import Finished
from nodeward_common.text import one_line


def measurements_in(finished: Finished, test: TestConfig) -> list[Measurement]:
    if isinstance(test, ValidateAction):
        outcome, said = _validation(finished, test.command)
        return [measurement_of(outcome, one_line(mask(said), 1000))]
    output = f"{finished.stdout}\n{finished.stderr}"
    form = test.format or detect(output) or Format.EXIT
    if form is Format.CSV and not finished.code:  # what it says on standard error would be taken for rows
        output = finished.stdout
    return _fitting(parse(form, output, finished.code))


def _fitting(measurements: list[Measurement]) -> list[Measurement]:
    """If there are too many, each device keeps its lowest, middle and highest figure, which are all that is judged."""
    if len(measurements) <= MAX_MEASUREMENTS:
        return measurements
    alike: defaultdict[object, list[Measurement]] = defaultdict(list)
    for each in sorted(measurements, key=lambda each: each.value or 0.0):
        alike[each.series, each.device, each.status, each.conclusive].append(each)
    kept = [each for some in alike.values() for each in dict.fromkeys((some[0], some[len(some) // 2], some[-1]))]
    if len(kept) <= MAX_MEASUREMENTS:
        return kept
    too_many = could_not_run(f"it gave {len(kept):,} different figures, and the limit is {MAX_MEASUREMENTS}")
    return [each for each in kept if each.status is ResultStatus.FAIL][:MAX_MEASUREMENTS] or [too_many]


def _validation(finished: Finished, command: Sequence[str]) -> Result:
    by_exit_code = read_exit(finished)
    if (diagnosis := dcgm.read_json(finished.stdout)) is None:
        # Asked for JSON, dcgmi prints anything else only when it has tested nothing.
        wanted_json = PurePath(command[0]).name == "dcgmi" and not {"-j", "--json"}.isdisjoint(command)
        if wanted_json and finished.code:
            return Outcome.UNKNOWN, f"dcgmi diag could not run: {by_exit_code[1]}"
        return by_exit_code
    # It passes only if both say so: a script may run more than dcgmi.
    return by_exit_code if diagnosis.status is ResultStatus.OK and finished.code else outcome_of([diagnosis])
