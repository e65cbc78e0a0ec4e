import pytest

from tests.rigs.pki import Pki


@pytest.fixture
def pki(tmp_path):
    return Pki(tmp_path / "pki", api="127.0.0.1")
