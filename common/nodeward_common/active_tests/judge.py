"""The verdict on a set of measurements."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from nodeward_common import hostlist
from nodeward_common.active_tests import paths
from nodeward_common.active_tests.criteria import Criteria, Subject
from nodeward_common.active_tests.links import Links
from nodeward_common.active_tests.results import (
    Baseline,
    Measurement,
    NodeResult,
    ResultCode,
    Results,
    ResultStatus,
    SlowPath,
    Verdict,
)
from nodeward_common.active_tests.series import Series, has_run, split
from nodeward_common.active_tests.singles import Singles
from nodeward_common.text import count

_BAD = (ResultStatus.FAIL, ResultStatus.SLOW)

_GRAVEST_FIRST = [
    *(ResultCode.FAILED, ResultCode.SLOW, ResultCode.TEST_SUSPECTED, ResultCode.INCONCLUSIVE),
    *(ResultCode.COULD_NOT_RUN, ResultCode.NOT_REPRODUCED, ResultCode.PASSED, ResultCode.NOT_TESTED),
]


def judge(
    measurements: Sequence[Measurement],
    criteria: Criteria,
    nodes: Sequence[Subject] = (),
    *,
    others: Sequence[Subject] = (),
    earlier: Sequence[Measurement] = (),
) -> Results:
    """Judge single nodes, pairs and larger runs alike.

    `nodes` says which are alike, and one without a measurement is listed as not tested. `earlier` has the latest
    measurements of `others`, which show what is usual where few nodes are tested.
    """
    subjects = {each.name: each for each in (*others, *nodes)}
    racks = {name: each.rack for name, each in subjects.items() if each.rack}
    found: list[NodeResult] = []
    slow_paths: list[SlowPath] = []
    baselines: list[Baseline] = []
    marked: list[Measurement] = []
    unexplained = 0
    for series in split(measurements, criteria, subjects, earlier):
        judged: Singles | Links
        if series.of_single_nodes:
            judged = Singles(series)
            found += _unless_most_are_bad(judged.results(), judged.earlier_results(), series.proven)
        else:
            judged = Links(series, racks)
            found += _unless_most_are_bad(judged.results(), [], series.proven)
            slow_paths += paths.find(judged)
            unexplained += len(judged.unexplained)
        baselines.append(series.baseline(judged.usual, judged.limit))
        marked += [_marked(each, series, judged.limit) for each in series.measurements]

    found += [_not_tested(each.name) for each in nodes]
    results = gravest(found)
    slow_paths = paths.distinct(slow_paths)
    verdict, message = conclude(results, slow_paths, unexplained)
    marked.sort(key=lambda each: each.round)
    return Results(
        verdict=verdict, message=message, nodes=results, paths=slow_paths, baselines=baselines, measurements=marked
    )


def gravest(results: Iterable[NodeResult]) -> list[NodeResult]:
    """Each node's gravest result, in the order of their names."""
    found: dict[str, NodeResult] = {}
    for each in sorted(results, key=lambda each: _GRAVEST_FIRST.index(each.code)):
        found.setdefault(each.name, each)
    return sorted(found.values(), key=lambda each: hostlist.natural_order(each.name))


def conclude(nodes: Sequence[NodeResult], slow_paths: Sequence[SlowPath], bad_runs: int = 0) -> tuple[Verdict, str]:
    """The verdict, and a sentence for it. `bad_runs` are those for which no node is blamed."""
    having: defaultdict[ResultCode, list[str]] = defaultdict(list)
    for each in nodes:
        having[each.code].append(each.name)
    if troubles := list(_troubles(having, slow_paths, len(nodes))):
        return "fail", "; ".join(troubles)
    if having[ResultCode.INCONCLUSIVE] or bad_runs:
        return "fail", "a run went badly, and no node can be blamed: test its nodes in pairs with others"
    if not (passed := len(having[ResultCode.PASSED]) + len(flukes := having[ResultCode.NOT_REPRODUCED])):
        return "unknown", "nothing was measured"
    notes = [f"{count(passed, 'node')} passed"]
    if flukes:
        notes.append(f"a bad run was not reproduced on {count(len(flukes), 'node')}")
    if passed < len(nodes):
        notes.append(f"{count(len(nodes) - passed, 'node')} could not be tested")
    return "ok", "; ".join(notes)


def _troubles(having: Mapping[ResultCode, list[str]], slow_paths: Sequence[SlowPath], tested: int) -> Iterator[str]:
    if names := having[ResultCode.FAILED]:
        yield f"{hostlist.compress(names)} failed"
    if names := having[ResultCode.SLOW]:
        yield f"{hostlist.compress(names)} {'is' if len(names) == 1 else 'are'} slow"
    if slow_paths:
        one, other = map(hostlist.compress, slow_paths[0].between)
        more = f", and {len(slow_paths) - 1:,} more" if slow_paths[1:] else ""
        yield f"the path between {one} and {other} is bad{more}"
    if having[ResultCode.TEST_SUSPECTED] or len(having[ResultCode.INCONCLUSIVE]) > max(2, tested / 2):
        yield "most nodes did badly, so suspect the test, its limit or what they share"


def _unless_most_are_bad(results: list[NodeResult], earlier: list[NodeResult], proven: set[str]) -> list[NodeResult]:
    """The latest results of other nodes count too: a broken test also fails nodes one by one."""
    (bad, tested), (bad_in_all, tested_in_all) = _tally(results), _tally(results + earlier)
    if bad > tested / 2 and (bad > 2 or (bad == 2 and bad_in_all > tested_in_all / 2)):
        return [_excused(each, bad, tested) if each.status in _BAD else each for each in results]
    if bad_in_all > max(2, tested_in_all / 2):
        # Nodes that are tested one by one are often suspects, so those with proof against them stay blamed.
        doubtful = {each.name for each in results if each.status in _BAD} - proven
        return [_excused(each, bad_in_all, tested_in_all) if each.name in doubtful else each for each in results]
    return results


def _tally(results: list[NodeResult]) -> tuple[int, int]:
    """How many are bad, and of how many that ran."""
    ran = [each for each in results if each.code is not ResultCode.COULD_NOT_RUN]
    return sum(each.status in _BAD for each in ran), len(ran)


def _excused(result: NodeResult, bad: int, tested: int) -> NodeResult:
    message = f"{bad} of {tested} nodes did badly, so the test is suspected: {result.message}"
    changes = {"status": ResultStatus.UNKNOWN, "code": ResultCode.TEST_SUSPECTED, "message": message}
    return result.model_copy(update=changes)


def _not_tested(name: str) -> NodeResult:
    return NodeResult(name=name, status=ResultStatus.UNKNOWN, code=ResultCode.NOT_TESTED, message="it was not tested")


def _marked(measurement: Measurement, series: Series, limit: float) -> Measurement:
    status = measurement.status
    if has_run(measurement):
        status = ResultStatus.SLOW if any(score < limit for score in series.scores([measurement])) else ResultStatus.OK
    return measurement.model_copy(update={"status": status, "series": series.name})
