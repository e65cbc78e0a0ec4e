"""`python -m tests.chaos`, as root. It exits with 1 if a rule was broken."""

import argparse
import contextlib
import sys
import tempfile
from pathlib import Path

import pytest

from tests.chaos import report
from tests.chaos.judge import judge
from tests.chaos.plan import draw
from tests.chaos.runner import play
from tests.chaos.sabotage import GUARDS
from tests.rigs.cluster import Cluster
from tests.rigs.kubernetes import Kubernetes
from tests.rigs.sandbox import Sandbox
from tests.rigs.slurm import Slurm


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tests.chaos", description="Harm the real servers, and judge.")
    parser.add_argument("--seed", type=int, default=1, help="decides every harm and command (default: 1)")
    parser.add_argument("--minutes", type=_minutes, default=5.0, help="how long harms go on (default: 5)")
    parser.add_argument("--break", dest="broken", action="append", default=[], choices=GUARDS, help="break a guard")
    arguments = parser.parse_args()

    folder = Path(tempfile.mkdtemp(prefix="chaos-"))
    print(f"seed {arguments.seed}, {arguments.minutes:g} minutes; logs and timeline.txt go to {folder}", flush=True)
    with contextlib.closing(Sandbox()) as sandbox, sandbox.network():
        cluster = Cluster(sandbox, Kubernetes(sandbox), Slurm(sandbox))
        cluster.kubernetes.reset()
        cluster.slurm.reset()
        evidence = play(draw(arguments.seed, arguments.minutes * 60), cluster, folder, arguments.broken)
    violations = judge(evidence)
    (folder / "timeline.txt").write_text(report.timeline(evidence, violations))
    print(report.summary(evidence, violations))
    return 1 if violations else 0


def _minutes(text: str) -> float:
    if not 0 < float(text) <= 24 * 60:
        raise argparse.ArgumentTypeError("must be above 0, and at most a day")
    return float(text)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (pytest.skip.Exception, pytest.fail.Exception) as missing:  # how the rigs say what they need
        sys.exit(f"the chaos run {missing}")
