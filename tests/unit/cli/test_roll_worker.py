from types import SimpleNamespace

import pytest

from nodeward.commands import roll_worker
from nodeward.errors import Unreachable
from tests.rigs.waiting import eventually


def test_a_client_that_stands_by_lets_the_other_reclaim_its_roll_after_an_outage(monkeypatch):
    operation, states, world = SimpleNamespace(id="roll"), [], SimpleNamespace(now=0.0, yours=False)

    def post(_shape, _where, *, state, **_):
        if world.yours is None:
            raise Unreachable("the controller is restarting")
        states.append(state)
        return SimpleNamespace(operation=operation, yours=world.yours, due=[])

    def call(at, *, yours):
        world.now, world.yours = at, yours
        attendant.call("ready")
        return states[-1]

    monkeypatch.setattr(roll_worker, "time", SimpleNamespace(monotonic=lambda: world.now))
    monkeypatch.setattr(roll_worker, "Attendance", SimpleNamespace)
    attendant = roll_worker._Attendant(SimpleNamespace(post=post), operation, roll_worker.Command(("true",), 60))
    assert [call(0, yours=False), call(1, yours=True)] == ["ready", "gone"]
    with pytest.raises(Unreachable):
        call(2, yours=None)
    assert [call(at, yours=True) for at in (60, 69, 71, 72)] == ["gone", "gone", "ready", "ready"]


@pytest.mark.parametrize(
    ("printed", "said"),
    [
        ("first\nhttps://svc:hunter2@repo gave 403\n\n", "https://***@repo gave 403"),
        (f"token={'x' * 5000} is refused", "token=*** is refused"),
        ("-----BEGIN PRIVATE KEY-----\nhunter2\n", "-----BEGIN PRIVATE KEY-----***"),
    ],
    ids=["url", "longer than one read", "over several lines"],
)
def test_the_controller_is_told_of_a_failure_without_its_credentials(printed, said):
    command = roll_worker.Command(("sh", "-c", 'printf %s "$0"; exit 3', printed), 60)
    job = roll_worker._Job(SimpleNamespace(id="work", node="n1"), command)
    assert eventually(lambda: job.done).failure == f"exit code 3: {said}"
