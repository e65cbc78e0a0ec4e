"""`provider check`: whether a site's program keeps the rules of an `exec` provider. It needs no controller."""

import dataclasses
import json
import signal
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from nodeward.arguments.options import Json, seconds
from nodeward.arguments.submit import confirm
from nodeward.terminal import output
from nodeward.terminal.exits import Exit, Stop

if TYPE_CHECKING:
    from nodeward_controller.providers.conformance import Finding

app = typer.Typer(name="provider", help="Try a provider out.", no_args_is_help=True)


@app.command()
def check(
    command: Annotated[list[str], Argument(metavar="-- COMMAND...", help="The provider, without a verb.")],
    instance_type: Annotated[str, Option(metavar="TYPE", help="The kind of machine to create; pick a cheap one.")],
    timeout: Annotated[
        float | None,
        Option(
            parser=seconds,
            metavar="5m",
            help="How long each call may take, and how long `list` may lag behind a change.",
        ),
    ] = None,
    yes: Annotated[
        bool, Option("--yes", "-y", help="Do not ask before creating the machine. Without a terminal, it is needed.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Check an exec provider against the protocol. It creates one real machine, and destroys it.

    `--json` prints `{passed, cluster, rules: [{rule, status, message}]}`, where a status is `ok`, `fail` or `skipped`.
    """
    # Imported here, so that other commands start without the controller's code.
    import asyncio

    from nodeward_controller.providers.command import ExecConfig, ExecProvider
    from nodeward_controller.providers.conformance import ConformanceTest

    if not command[0]:
        raise Stop(Exit.BAD_INPUT, "the provider's command is empty")
    if timeout == 0:
        raise Stop(Exit.BAD_INPUT, "--timeout must be above zero")
    config = ExecConfig(kind="exec", command=command, timeout=timeout or ExecConfig.model_fields["timeout"].default)
    trial = ConformanceTest(ExecProvider(config), instance_type, patience=config.timeout)
    confirm(f"create and destroy a real machine of type {instance_type}", yes=yes)
    output.note(f"checking with the machine {trial.node}, in the cluster {trial.cluster}")

    findings: list[Finding] = []

    def found(finding: "Finding") -> None:
        findings.append(finding)
        if not as_json:
            why = f": {finding.message}" if finding.message else ""
            output.line(output.state(finding.status), " " * (9 - len(finding.status)), finding.rule, why)

    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job starts with it ignored
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))  # so that it, too, cleans up
    asyncio.run(trial.run(found))
    passed = all(finding.status == "ok" for finding in findings)
    if as_json:
        rules = [dataclasses.asdict(finding) for finding in findings]
        print(json.dumps({"passed": passed, "cluster": trial.cluster, "rules": rules}, indent=2))
    if not passed:
        raise Stop(Exit.FAILED, "the provider does not keep the protocol")
