"""The `nodeward-agent` command."""

import argparse
import asyncio
import io
import logging
import os
import signal
import sys
from collections.abc import Sequence
from pathlib import Path

from nodeward_common import __version__


def main(arguments: Sequence[str] | None = None) -> int:
    options = make_parser().parse_args(arguments)
    if options.verb == "run":
        # The imports below take a moment, and until the event loop has its handlers a signal would kill us.
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a message may have letters that the locale lacks
    try:
        return _dispatch(options)
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except asyncio.CancelledError:
        return 128 + signal.SIGTERM
    except BrokenPipeError:  # as in `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE


def _dispatch(options: argparse.Namespace) -> int:
    from nodeward_agent import commands
    from nodeward_agent.config import read_config
    from nodeward_common.config import ConfigError
    from nodeward_common.runtime.logs import set_up_logging

    set_up_logging(logging.INFO if options.verb == "run" else logging.WARNING)
    try:
        if options.verb == "test":
            from nodeward_agent.active_tests.command import test_command

            how = {"srun": options.srun, "as_json": options.json, "result": options.result}
            return asyncio.run(test_command(options.config, options.name, **how))
        config = read_config(options.config)
        if options.verb == "run":
            return asyncio.run(commands.run(config, options.config))
        if options.verb == "check":
            return asyncio.run(commands.check(config, cached=options.cached, as_json=options.json))
        if options.verb == "compare-gpus":
            from nodeward_agent.compare import compare_command

            return asyncio.run(compare_command(config, options.nvidia_smi, options.save, as_json=options.json))
        from nodeward_agent.scan import scan_command

        return scan_command(options.file, config.checks.kernel, as_json=options.json)
    except ConfigError as error:
        print(error, file=sys.stderr)
        return 2


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="nodeward-agent", description="Measure this node's health and report it.")
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    verbs = parser.add_subparsers(dest="verb", required=True, metavar="COMMAND")

    def verb(name: str, summary: str, details: str) -> argparse.ArgumentParser:
        added = verbs.add_parser(name, help=summary, description=f"{summary} {details}", allow_abbrev=False)
        added.add_argument(
            "--config",
            type=Path,
            metavar="FILE",
            help="The config file. By default /etc/nodeward/agent.toml, if it exists. /dev/null gives every default. A "
            "mistake in the file exits 2.",
        )
        return added

    verb(
        "run",
        "Run the checks and report to the broker, until SIGTERM or SIGINT.",
        "SIGHUP reloads the config. The agent reconnects for ever, with jittered delays of up to 15 s.",
    )
    check = verb(
        "check",
        "Run every check once, and exit 1 if one fails.",
        "It needs no broker and no config, and writes nothing to `state_dir`.",
    )
    check.add_argument(
        "--cached", action="store_true", help="Measure nothing, and show the running agent's last report."
    )
    scan = verb(
        "scan",
        "Look for faults in a saved kernel log, and exit 1 if one would fail a node.",
        "Otherwise it exits 2 if the log is missing, unreadable or damaged, and 0 if not.",
    )
    scan.add_argument("file", metavar="FILE", help="The log, or - for standard input.")
    compare = verb(
        "compare-gpus",
        "Compare the GPU check's readings with nvidia-smi, and exit 1 if they differ.",
        "It exits 2 if it cannot compare. `--json` prints every comparison, as `{readings: [{gpu, reading, "
        "ours, theirs, verdict}]}`.",
    )
    compare.add_argument(
        "--save",
        type=Path,
        default=Path("gpu-readings.json"),
        metavar="FILE",
        help="Where to save the readings, with serials and UUIDs replaced. In the DaemonSet's pod, name a file in "
        "/tmp. (default: %(default)s)",
    )
    compare.add_argument(
        "--nvidia-smi",
        metavar="PROGRAM",
        help="The nvidia-smi to compare with. By default the driver's own, or else the one on the PATH.",
    )
    test = verb("test", "Run one of the config's tests on this node, once.", "It exits 1 unless the test passes.")
    test.add_argument("name", metavar="NAME", help="The test's name, from [tests] in the config.")
    test.add_argument("--srun", action="store_true", help="Within a Slurm job, run it on all of the job's nodes.")
    test.add_argument("--result", type=Path, metavar="FILE", help="Also write the result to this file, as JSON.")
    for printing in (check, scan, compare, test):
        printing.add_argument("--json", action="store_true", help="Print JSON.")
    return parser


if __name__ == "__main__":
    sys.exit(main())
