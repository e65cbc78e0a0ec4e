"""What the benchmarks share: choosing cases, reading peak memory, and the verdict."""

import argparse
from collections.abc import Iterable, Mapping
from pathlib import Path


def chosen(cases: Mapping[str, object], description: str | None) -> list:
    """Those that the command line names, or all, in the order of `cases`."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*")
    names = parser.parse_args().cases or cases
    if unknown := [name for name in names if name not in cases]:
        parser.error(f"there is no case {unknown[0]}; choose from {', '.join(cases)}")
    return [case for name, case in cases.items() if name in names]


def peak_mib(pid: int) -> float:
    """0 for a process that has just ended."""
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return sum(int(line.split()[1]) for line in lines if line.startswith("VmHWM")) / 1024


def verdict(met: Iterable[bool]) -> int:
    """Print it, and return the exit code."""
    missed = not all(met)
    print("A TARGET IS MISSED" if missed else "every target is met")
    return int(missed)
