"""`test`: active tests, and their results."""

import json
import math
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, BadParameter, Option

from nodeward.api.changes import Changes
from nodeward.api.client import Client
from nodeward.arguments.bundles import Evictions, Manner, Target, bundled
from nodeward.arguments.options import Json, Reason, read_nodes
from nodeward.arguments.submit import begin, see_through
from nodeward.errors import NotFound
from nodeward.terminal import output, test_results
from nodeward.terminal.exits import Exit, Stop
from nodeward.terminal.progress import conclude, wait_for
from nodeward_common.active_tests import saved
from nodeward_common.active_tests.criteria import Criteria, parse_tolerance
from nodeward_common.active_tests.formats import Format
from nodeward_common.active_tests.judge import judge
from nodeward_common.active_tests.results import Results
from nodeward_common.api.tests import TestResults, overall

app = typer.Typer(name="test", help="Test nodes under load, and find the slow node or path.", no_args_is_help=True)

_LARGEST_FILE = 64 * 2**20


def _tolerance(text: str) -> str:
    try:
        parse_tolerance(text)
    except ValueError as error:
        raise BadParameter(str(error)) from None
    return text


@app.command()
@bundled
def run(
    *,
    name: Annotated[str, Argument(metavar="NAME", help="The test's name, from [tests] in the agents' config.")],
    target: Target,
    job: Annotated[bool, Option("--job", help="Make one run on all the nodes, as a job of the scheduler.")] = False,
    evictions: Evictions,
    reason: Reason = "",
    manner: Manner,
) -> None:
    """Drain nodes, test them, and release them. A slow or failed node gets a failing check.

    It exits 0 only if the verdict is `ok`. With `--json` it prints the results.
    """

    def change(changes: Changes[Any], nodes: list[str], /, *, if_digest: str | None) -> Any:
        return changes.run_test(name, nodes, job=job, reason=reason, if_digest=if_digest, **asdict(evictions))

    client = Client(cluster=target.cluster)
    if not (operation := begin(client, "test", target, manner, change)):
        return
    if manner.no_wait:
        see_through(client, operation, manner)
        return
    operation = wait_for(client, operation, manner.timeout, quiet=manner.as_json)
    try:
        results = client.test_results_of(operation)
    except NotFound:  # it has not got as far as a verdict
        conclude(operation, as_json=manner.as_json)
    else:
        _show(results, as_json=manner.as_json)


@app.command("results")
@bundled
def latest_results(
    *,
    name: Annotated[
        str | None, Argument(metavar="[NAME]", help="The test's name. By default, every test that has results.")
    ] = None,
    target: Target,
    as_json: Json = False,
) -> None:
    """Show each node's latest result, and a matrix of the pairs that were tested."""
    client = Client(cluster=target.cluster)
    tests = client.tests()

    def of(test: str, nodes: list[str] | None) -> TestResults:
        return client.test_results(test, nodes, pool=target.pool, rack=target.rack, selector=target.labels)

    nodes = read_nodes(target.nodes)
    if (
        name is not None
        and name not in {each.name for each in tests}
        and _are_nodes(client, named := read_nodes([name]))
    ):
        name, nodes = None, [*(named or ()), *(nodes or ())]
    if name is not None:
        test_results.show(of(name, nodes), as_json=as_json)
        return
    found = [results for each in tests if each.nodes_tested and (results := of(each.name, nodes)).nodes]
    if as_json:
        output.as_json(overall(found))
        return
    if not found:
        output.note("there are no results; `nodeward test run --help` says how to make some")
    for results in found:
        output.heading(f"Test {results.test}")
        test_results.show(results, as_json=False)


def _are_nodes(client: Client, names: list[str] | None) -> bool:
    """NAME may be left out before NODES."""
    try:
        return bool(client.node_summaries(names))
    except NotFound:
        return False


@app.command("judge")
def judge_files(
    files: Annotated[list[Path], Argument(metavar="FILE...", help="What a test printed, or - for standard input.")],
    form: Annotated[
        Format | None,
        Option("--format", help="The tool that printed the files. By default it is recognised from each file."),
    ] = None,
    lower_is_better: Annotated[
        bool, Option("--lower-is-better", help="A lower value is the better one, as when the values are times.")
    ] = False,
    tolerance: Annotated[
        str, Option(callback=_tolerance, metavar="5%", help="How far below its like nodes a node may be.")
    ] = "5%",
    minimum: Annotated[
        float | None, Option("--min", metavar="VALUE", help="The worst value that passes, in the format's unit.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Judge saved outputs of nccl-tests, perftest, gpu-burn and the like. It needs no controller."""
    if minimum is not None and not math.isfinite(minimum):
        raise Stop(Exit.BAD_INPUT, "--min must be a number")
    criteria = Criteria.model_validate({"tolerance": tolerance, "min": minimum, "lower_is_better": lower_is_better})
    results = judge(saved.measure(((path, _text(path)) for path in dict.fromkeys(files)), form), criteria)
    _show(results, as_json=as_json)


def _show(results: Results, *, as_json: bool) -> None:
    test_results.show(results, as_json=as_json)
    if results.verdict != "ok":
        raise Stop(Exit.FAILED)


def _text(path: Path) -> str:
    try:
        with sys.stdin.buffer if str(path) == "-" else path.open("rb") as file:
            data = file.read(_LARGEST_FILE + 1)
    except OSError as error:
        raise Stop(Exit.BAD_INPUT, f"cannot read {path}: {error.strerror}") from None
    if len(data) > _LARGEST_FILE:
        raise Stop(Exit.BAD_INPUT, f"{path} is larger than {_LARGEST_FILE >> 20} MiB")
    return data.decode(json.detect_encoding(data), "replace")
