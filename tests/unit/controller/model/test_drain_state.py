"""When a drain tries a refused eviction again."""

import pytest

from nodeward_controller.model.drain.drain_state import DrainProgress
from nodeward_controller.model.drain.workloads import Fate, Workload


def pod(budgets=("ns/a",), allowed=0):
    return Workload("uid", "pod", "ns/pod", Fate.EVICT, "", budgets=budgets, disruptions_allowed=allowed)


def refused(workload):
    account = DrainProgress("n1")
    account.see("kubernetes", [workload], now=0)
    assert account.begin_evictions("kubernetes", now=0) == [workload]
    account.end_eviction(workload, now=0, refusal="no")
    return account


def is_tried(account, workload, now):
    account.see("kubernetes", [workload], now)
    return bool(account.begin_evictions("kubernetes", now))


@pytest.mark.parametrize(
    ("before", "after"),
    [
        pytest.param(pod(), pod(allowed=1), id="its budget has room"),
        pytest.param(pod(), pod((), None), id="its budget is deleted"),
        pytest.param(pod(), pod(allowed=None), id="its budget no longer counts it"),
        pytest.param(pod(("ns/a", "ns/b"), None), pod(allowed=1), id="one of two budgets is deleted"),
        pytest.param(pod((), None), pod(allowed=1), id="its budget was not known"),
    ],
)
def test_an_eviction_is_tried_again_at_once_when_its_way_clears(before, after):
    account = refused(before)
    assert not is_tried(account, before, now=1)
    assert is_tried(account, after, now=1)
    account.end_eviction(after, now=1, refusal="no")
    assert not is_tried(account, after, now=2)


def test_a_budget_that_others_used_up_is_tried_at_its_next_rise_or_after_five_seconds():
    account = refused(pod(allowed=1))
    assert not is_tried(account, pod(allowed=0), now=1)
    assert is_tried(account, pod(allowed=1), now=2)
    account.end_eviction(pod(allowed=1), now=2, refusal="no")
    assert not is_tried(account, pod(allowed=0), now=6.9)
    assert is_tried(account, pod(allowed=0), now=7)
