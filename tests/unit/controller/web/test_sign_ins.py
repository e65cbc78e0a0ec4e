from types import SimpleNamespace

import pytest

from nodeward_controller.model.errors import TooOften
from nodeward_controller.web.sign_ins import SignIns


@pytest.fixture
def clock():
    return SimpleNamespace(time=0.0)


@pytest.fixture
def attempt(clock):
    sign_ins = SignIns({"old": "alice", "new": "bob"}.get, SimpleNamespace(now=lambda: clock.time))

    def attempt(token, address="a"):
        try:
            return sign_ins.identify(token, address)
        except TooOften as error:
            return error.retry_after

    return attempt


def test_past_the_limit_a_right_guess_looks_like_a_wrong_one(attempt, clock):
    assert attempt("old") == "alice"
    assert [attempt(f"guess{n}") for n in range(32)] == [None] * 30 + [2.0] * 2
    assert [attempt("new"), attempt("new"), attempt("old"), attempt("new", "b")] == [2.0, 2.0, "alice", "bob"]
    clock.time += 2
    assert attempt("new") == "bob"


def test_a_stale_token_or_none_holds_up_nobody_else(attempt):
    assert [attempt("stale") for _ in range(100)] == [None] * 31 + [2.0] * 69
    assert {attempt("") for _ in range(100)} == {None}
    assert attempt("new") == "bob"
