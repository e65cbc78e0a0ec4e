"""The broker or the controller restarts under 2,000 agents, which have the default heartbeat.

The cluster has no scheduler, so a node that was judged silent would turn `not_ready`.
"""

import time
from collections import Counter

import pytest

from nodeward_common.runtime.backoff import Backoff
from tests.rigs.fleet import Fleet, allow_many_files
from tests.rigs.mosquitto import Mosquitto
from tests.rigs.site import Site
from tests.rigs.waiting import eventually

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

SIZE = 2000


def agent_states(controller):
    states, cursor = Counter(), ""
    while True:
        page = controller.get(f"clusters/prod/nodes?limit=1000{cursor}")
        states.update(node["agent"]["state"] for node in page["items"])
        if not page["next"]:
            return states
        cursor = f"&cursor={page['next']}"


def wait_until_all_are(state, controller, timeout):
    def are():
        assert agent_states(controller) == {state: SIZE}
        return True

    eventually(are, timeout, interval=2)


def test_all_are_fresh_again_within_a_minute_and_nobody_is_judged_silent(tmp_path, monkeypatch):
    # When each agent means to try next. The broker's log would also show every stall of the one thread that runs them.
    next_tries, next_delay = {}, Backoff.next_delay

    def noting(backoff):
        has_grown, delay = backoff._ceiling == backoff._longest, next_delay(backoff)
        if has_grown:  # the first delays are too short to spread anyone, and a busy machine is slow to get past them
            next_tries[backoff] = time.monotonic() + delay
        return delay

    monkeypatch.setattr(Backoff, "next_delay", noting)
    allow_many_files()
    with (
        Mosquitto(tmp_path) as broker,
        Site(tmp_path, broker.url) as controller,
        Fleet(broker.url, (f"gpu{number:04}" for number in range(SIZE)), heartbeat=10) as fleet,
    ):
        wait_until_all_are("reporting", controller, timeout=180)

        broker.kill()
        wait_until_all_are("unheard", controller, timeout=90)  # each has missed three heartbeats
        eventually(lambda: len(next_tries) == SIZE, timeout=120)
        seconds = Counter(map(int, list(next_tries.values())))
        broker.start()
        wait_until_all_are("reporting", controller, timeout=60)
        assert seconds.total() == SIZE
        assert max(seconds.values()) < SIZE / 4, "they came back in step"

        controller.kill()
        controller.start()
        wait_until_all_are("reporting", controller, timeout=60)

        assert fleet.connected == SIZE
        assert (controller.events("agent.silent"), controller.events("node.status")) == ([], [])
        assert controller.cluster_shows(status="running")["counts"]["running"] == SIZE
