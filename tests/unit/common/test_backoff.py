"""Retry delays."""

from nodeward_common.runtime.backoff import Backoff


def test_delays_are_jittered_under_a_ceiling_that_doubles_up_to_the_longest_until_a_reset():
    fleet = [Backoff(first=1, longest=8) for _ in range(500)]
    for ceiling in (1, 2, 4, 8, 8):
        delays = [backoff.next_delay() for backoff in fleet]
        assert 0 < min(delays) < ceiling / 2 < ceiling * 0.75 < max(delays) <= ceiling
    fleet[0].reset()
    assert fleet[0].next_delay() <= 1
