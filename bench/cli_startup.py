"""How long whole `nodeward` commands take against the demo, beside a bare start of Python in the same run.

    python bench/cli_startup.py [--runs 15]

Figures are medians. CPU time is the command's own, user and system, so other work on the machine matters less.
"""

import argparse
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence

TARGET = 0.3  # seconds

NODEWARD = (sys.executable, "-m", "nodeward")
BASELINES = {
    "python -c pass": (sys.executable, "-c", "pass"),
    "import typer, pydantic, http": (sys.executable, "-c", "import typer, http.client; from pydantic import BaseModel"),
}
COMMANDS = ("--version", "status", "nodes", "problems", "explain gpu01", "cordon gpu01", "uncordon gpu01")


def measure(command: Sequence[str], env: Mapping[str, str]) -> tuple[float, float]:
    """Seconds on the wall clock, and of CPU."""
    began = time.perf_counter()
    child = subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    child.returncode = os.waitstatus_to_exitcode(status)
    if child.returncode:
        raise SystemExit(f"{' '.join(command)} exited {child.returncode}")
    return time.perf_counter() - began, usage.ru_utime + usage.ru_stime


def compare(runs: int, env: Mapping[str, str]) -> bool:
    commands = BASELINES | {f"nodeward {each}": (*NODEWARD, *each.split()) for each in COMMANDS}
    # In turns, so that a busy moment weighs on all alike. The first round writes the bytecode, as an install does.
    rounds = [[measure(command, env) for command in commands.values()] for _ in range(runs + 1)][1:]
    medians = [tuple(map(statistics.median, zip(*samples, strict=True))) for samples in zip(*rounds, strict=True)]
    bare_cpu = medians[0][1]
    print(f"{'':30}{'wall':>8}{'CPU':>8}{'CPU/bare':>10}")
    for name, (wall, cpu) in zip(commands, medians, strict=True):
        print(f"{name:30}{wall:7.3f}s{cpu:7.3f}s{cpu / bare_cpu:9.1f}x")
    met = all(cpu < TARGET for _, cpu in medians)
    print(f"load average {os.getloadavg()[0]:.1f}; target of {TARGET} s of CPU: {'met' if met else 'MISSED'}")
    return met


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=15)
    runs = parser.parse_args().runs
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder:
        env = {name: value for name, value in os.environ.items() if not name.startswith(("NODEWARD_", "STATE_"))}
        env |= {"NODEWARD_URL": f"http://127.0.0.1:{port}", "XDG_STATE_HOME": folder}
        with subprocess.Popen([*NODEWARD, "demo", "--port", str(port)], env=env, stdout=subprocess.PIPE) as demo:
            try:
                assert demo.stdout
                demo.stdout.readline()  # it greets once its pools are up
                return 0 if compare(runs, env | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": folder}) else 1
            finally:
                demo.terminate()


if __name__ == "__main__":
    sys.exit(main())
