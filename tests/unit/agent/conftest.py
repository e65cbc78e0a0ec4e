import pytest

from nodeward_agent import state


@pytest.fixture(autouse=True)
def _a_save_waits_for_a_slow_disk(monkeypatch):
    """Tests read back what they have just saved, and on a busy machine an fsync can take seconds."""
    monkeypatch.setattr(state, "_PATIENCE", 60)
