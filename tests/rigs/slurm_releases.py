"""The releases of Slurm that run here, and how to start a program of each."""

import os

import pytest

from tests.rigs.tools import need, need_folder

OLDEST, NEWEST = RELEASES = ("22.05", "24.11")
DEFAULT = os.environ.get("NODEWARD_SLURM", OLDEST)
"""For the tests that name none."""

on_each_slurm = pytest.mark.parametrize("slurm_release", RELEASES)
on_oldest_slurm = pytest.mark.parametrize("slurm_release", [OLDEST])
on_newest_slurm = pytest.mark.parametrize("slurm_release", [NEWEST])
by_commands_and_rest = pytest.mark.parametrize(("slurm_release", "slurm_way"), [(OLDEST, "commands"), (NEWEST, "rest")])
in_every_way = pytest.mark.parametrize(
    ("slurm_release", "slurm_way"), [(OLDEST, "commands"), (NEWEST, "commands"), (NEWEST, "rest")]
)
"""That can write."""

# Slurm finds its plugins and slurmstepd at fixed paths, so a second release needs a /usr of its own.
_WITH_USR = 'mount --bind "$0" /usr && PATH=/usr/sbin:/usr/bin exec "$@"'


def command(release: str, *words: str) -> list[str]:
    """What runs these words with the programs of a release. It keeps one pid throughout."""
    if release == OLDEST:
        return [need(words[0]), *words[1:]]
    return [need("unshare"), "--mount", "sh", "-c", _WITH_USR, str(need_folder(f"slurm-{release}") / "usr"), *words]
