"""Fixtures that start real servers."""

import pytest

from tests.rigs.mosquitto import Mosquitto


@pytest.fixture
def broker(tmp_path):
    with Mosquitto(tmp_path) as mosquitto:
        yield mosquitto
