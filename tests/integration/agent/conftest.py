"""A machine with GPUs that are not there."""

import pytest

from tests.rigs.nvml import Nvml
from tests.rigs.nvml_node import Node


@pytest.fixture
async def node(tmp_path):
    node = Node(tmp_path)
    yield node
    node.stop()


@pytest.fixture
def make_nvml(tmp_path, monkeypatch):
    def make(gpus, **options):
        nvml = Nvml(tmp_path, gpus, **options)
        for name, value in nvml.env.items():
            monkeypatch.setenv(name, value)
        return nvml

    return make


@pytest.fixture
def nvml(make_nvml):
    return make_nvml(4)
