"""Finding what a test needs, or skipping it with the way to get it. Under CI=true such a skip is a failure."""

import os
import shutil
import sys
import tempfile
from pathlib import Path
from typing import NoReturn

import pytest

TOOLS = Path(os.environ.get("NODEWARD_TOOLS") or Path(tempfile.gettempdir(), "nodeward-tools"))
"""Where install.sh puts the programs that it does not install system-wide."""

_REMEDY = "run `sudo tests/rigs/install.sh`"
CONDA_REMEDY = "put micromamba (https://mamba.readthedocs.io) on root's PATH, then " + _REMEDY
_ONLY_FROM_CONDA = ("etcd", "helm", "kube")
_FOLDERS = ("env/bin", "helm/bin", "mqtt/sbin", "mqtt/bin", "deb/usr/bin", "deb/usr/sbin", "deb/bin", "postgres/bin")
# Anyone can make that folder first, and root must not run what they put there.
_TRUSTED = not TOOLS.exists() or TOOLS.stat().st_uid in (0, os.geteuid())
SEARCH_PATH = os.pathsep.join(
    [
        str(Path(sys.executable).parent),
        *(str(TOOLS / folder) for folder in _FOLDERS if _TRUSTED),
        os.environ.get("PATH", os.defpath),
        "/usr/sbin",
        "/sbin",
        *map(str, sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)),  # Debian keeps these off the PATH
    ]
)


def missing(what: str, remedy: str) -> NoReturn:
    """Give up on this test for want of something."""
    __tracebackhide__ = True
    message = f"needs {what}: {remedy}"
    if os.environ.get("CI") == "true":
        pytest.fail(message, pytrace=False)
    pytest.skip(message)


def need(program: str) -> str:
    """The full path of a program."""
    __tracebackhide__ = True
    remedy = CONDA_REMEDY if program.startswith(_ONLY_FROM_CONDA) else _REMEDY
    return shutil.which(program, path=SEARCH_PATH) or missing(program, remedy)


def need_folder(name: str) -> Path:
    """A folder that install.sh has unpacked."""
    __tracebackhide__ = True
    return TOOLS / name if _TRUSTED and (TOOLS / name).is_dir() else missing(name, _REMEDY)


def need_root() -> None:
    __tracebackhide__ = True
    if os.geteuid() != 0:
        missing("root, to make namespaces", "run `sudo make test`")
