"""Which messages are believed."""

import pytest

from nodeward_common.protocol.health import CheckResult, Status
from nodeward_common.protocol.messages import Goodbye
from nodeward_controller.model.nodes.observations import FeedState
from nodeward_controller.model.nodes.presence import Heard, Presence
from tests.rigs.virtual.cluster import VirtualAgent

BROKEN = CheckResult(name="gpu", status=Status.FAIL, fatal=True)


@pytest.fixture
def presence():
    return Presence()


def failing(presence, now):
    return [check.name for check in presence.checks(now) if check.status is Status.FAIL]


def state(presence, now, proven_since=0.0):
    presence.advance(FeedState(proven_since, now))
    return presence.state(now)


def twins(presence):
    """In conflict from second 10, and last heard at second 20."""
    sick, healthy = VirtualAgent(BROKEN), VirtualAgent()
    for now in (0, 10, 20):
        sick.speak(presence, now)
        healthy.speak(presence, now)
    assert presence.in_conflict(20)
    return sick, healthy


def test_a_run_counts_only_once_it_has_answered_a_challenge(presence):
    agent = VirtualAgent()
    challenge = presence.challenge("c1", 0)
    for message in (agent.report(1), agent.heartbeat(1), agent.report(1, answers="other")):
        assert presence.hear(message, 1) == Heard.NEEDS_REPORT
    assert presence.state(1) == "none"
    assert presence.hear(agent.report(1, answers=challenge), 1) == Heard.NEWS
    assert presence.state(1) == "reporting"


def test_an_answer_to_an_old_challenge_proves_nothing(presence):
    answer = VirtualAgent().report(0, answers=presence.challenge("c1", 0))
    assert presence.hear(answer, 31) == Heard.NEEDS_REPORT
    assert presence.state(31) == "none"


def test_silence_is_three_missed_heartbeats_and_ends_with_the_next(presence):
    agent = VirtualAgent()
    agent.speak(presence, 0)
    assert [state(presence, now) for now in (30, 30.1)] == ["reporting", "silent"]
    assert presence.hear(agent.heartbeat(40), 40) == Heard.NEWS
    assert state(presence, 40) == "reporting"


def test_nobody_is_silent_until_the_feed_has_been_proven_for_three_heartbeats(presence):
    VirtualAgent().speak(presence, 0)
    assert state(presence, 500, proven_since=None) == "unheard"
    assert [state(presence, now, proven_since=500) for now in (530, 531)] == ["unheard", "silent"]


def test_a_heartbeat_that_names_a_lost_report_has_it_asked_for(presence):
    agent = VirtualAgent()
    agent.speak(presence, 0)
    assert presence.hear(agent.heartbeat(1), 1) == Heard.NOTHING
    agent.fail()
    agent.report(2)
    assert presence.hear(agent.heartbeat(3), 3) == Heard.NEEDS_REPORT


def test_an_overtaken_report_clears_nothing(presence):
    agent = VirtualAgent()
    agent.speak(presence, 0)
    overtaken = agent.report(1)
    agent.fail()
    agent.speak(presence, 2)
    assert presence.hear(overtaken, 3) == Heard.NOTHING
    assert failing(presence, 3) == ["gpu"]


def test_a_delayed_heartbeat_counts_from_when_it_was_sent(presence):
    agent = VirtualAgent()
    agent.speak(presence, 0)
    presence.hear(agent.heartbeat(10), 35)
    assert [state(presence, now) for now in (39, 41)] == ["reporting", "silent"]


def test_a_report_later_than_three_heartbeats_only_has_the_node_asked(presence):
    agent = VirtualAgent(BROKEN)
    agent.speak(presence, 0)
    agent.heal()
    assert presence.hear(agent.report(10), 41) == Heard.NEEDS_REPORT
    assert (state(presence, 41), failing(presence, 41)) == ("silent", ["gpu"])


def test_a_node_whose_clock_stood_still_is_believed_again_once_it_answers(presence):
    agent = VirtualAgent()
    agent.speak(presence, 0)
    presence.hear(agent.report(11, answers=presence.challenge("c2", 1000)), 1000)
    presence.hear(agent.heartbeat(21), 1010)
    assert state(presence, 1039) == "reporting"


def test_a_will_is_only_a_hint(presence):
    agent = VirtualAgent()
    agent.speak(presence, 0)
    assert presence.hear(Goodbye(boot_id="b", run_id="an-old-run", reason="lost"), 1) == Heard.NOTHING
    assert Heard.NEEDS_REPORT in presence.hear(Goodbye(boot_id="b", run_id=agent.run_id, reason="lost"), 1)
    assert state(presence, 2) == "reporting"


def test_a_failure_stands_until_a_restarted_agent_has_measured_that_check(presence):
    agent = VirtualAgent(BROKEN)
    agent.speak(presence, 0)
    agent.restart()
    agent.checks["gpu"] = CheckResult(name="gpu", status=Status.UNKNOWN, pending=True)
    agent.speak(presence, 100)
    assert failing(presence, 100) == ["gpu"]
    agent.heal()
    agent.speak(presence, 101)
    assert failing(presence, 101) == []


def test_a_reboot_with_no_goodbye_is_no_conflict_and_clears_once_the_old_run_is_over(presence):
    agent = VirtualAgent(BROKEN)
    agent.speak(presence, 0)
    agent.reboot()
    seen = []
    for now in (5, 25, 35):
        agent.speak(presence, now)
        seen.append((presence.in_conflict(now), failing(presence, now)))
    assert seen == [(False, ["gpu"]), (False, ["gpu"]), (False, [])]


def test_a_conflict_ends_when_one_twin_has_gone_silent(presence):
    _, healthy = twins(presence)
    for now in (30, 40, 51):
        healthy.speak(presence, now)
        presence.advance(FeedState(0, now))
        assert (presence.in_conflict(now), failing(presence, now)) == ((True, ["gpu"]) if now < 50 else (False, []))


def test_the_twin_that_is_first_back_after_an_outage_does_not_clear_the_other(presence):
    _, healthy = twins(presence)
    presence.advance(FeedState(None, 21))
    for now in (300, 310, 320):
        presence.advance(FeedState(300, now))
        healthy.speak(presence, now)
        assert (presence.in_conflict(now), failing(presence, now)) == (True, ["gpu"])
    healthy.speak(presence, 331)
    assert (presence.in_conflict(331), failing(presence, 331)) == (False, [])


def test_endless_new_runs_take_bounded_memory(presence):
    for number in range(100):
        VirtualAgent().speak(presence, number / 100)
    assert len(presence.runs) == 4
