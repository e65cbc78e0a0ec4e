import pytest

from tests.rigs.enrollment import SigningSite
from tests.rigs.pki import Pki
from tests.rigs.site import cluster_table


@pytest.fixture
def pki(tmp_path):
    return Pki(tmp_path / "pki", api="127.0.0.1")


@pytest.fixture
def broker(sandbox, pki):
    with pki.mosquitto() as broker:
        yield broker


@pytest.fixture
def new_site(slurm, pki, broker, tmp_path):
    """A controller on Slurm, which has each node at 127.0.0.1."""

    def new(enroll="", **names):
        tables = cluster_table(slurm=slurm.access("commands") | {"names": names})
        return SigningSite(tmp_path / "site", pki, broker, tables, enroll, env={"PATH": slurm.search_path})

    return new
