"""Whatever arrives over MQTT, it is dropped as unreadable, or is a message that its receiver can use."""

import contextlib
import json
import math

from hypothesis import given

from nodeward_common.protocol import topics
from nodeward_common.protocol.messages import Unreadable, decode_from_agent, decode_request, encode
from nodeward_controller.model.nodes.observations import FeedState
from nodeward_controller.model.nodes.presence import Presence, unpack
from tests.rigs.fuzzing import bounded, fuzz, mangled_bytes, mangled_json, with_each_extreme

RUN = {"v": 1, "boot_id": "b", "run_id": "r"}
HEARTBEAT = RUN | {"type": "heartbeat", "seq": 7, "uptime": 12.5, "interval": 10, "revision": 2}
FINDING = {"kind": "xid", "code": 79, "pci": "0000:18:00", "status": "fail", "count": 1, "message": "lost"}
REPORT = HEARTBEAT | {
    "type": "report",
    "answers": "asked",
    "agent_version": "1",
    "unlatched_at": 3.0,
    "checks": [{"name": "gpu", "status": "fail", "message": "lost", "fatal": True, "findings": [FINDING]}],
    "gpus": [{"index": 0, "pci": "0000:18:00", "serial": "16", "readings": {"temperature": 40}}],
    "receipts": [{"id": "c1", "outcome": "failed", "message": "no"}],
}
FROM_AGENTS = mangled_json([REPORT, REPORT, HEARTBEAT, RUN | {"type": "goodbye", "reason": "lost"}])
REQUEST = RUN | {"id": "c1", "action": "reboot", "node": "n1", "not_after": 70.0, "timeout": 600}


@fuzz(80)
@with_each_extreme([REPORT], then=json.dumps(HEARTBEAT | {"seq": 8}).encode())
@given(FROM_AGENTS, FROM_AGENTS)
def test_what_an_agent_says_leaves_a_record_that_can_be_judged_shown_and_stored(payload, then):
    presence = Presence()
    presence.challenge("asked", 100.0)
    with bounded():
        for now, sent in ((101.0, payload), (102.0, then)):
            with contextlib.suppress(Unreadable):
                presence.hear(decode_from_agent(sent), now, sent)
            presence.advance(feed := FeedState(0.0, now))
            assert presence.next_change(now, feed) >= now
            assert all(f"{check.name}{check.message}".isprintable() for check in presence.checks(now))
            for run in presence.runs:
                assert math.isfinite(run.offset)
                assert run.heard_at <= now
                assert decode_from_agent(encode(unpack(run.report))).run_id == run.id


@fuzz(80)
@with_each_extreme([REQUEST])
@given(mangled_json([REQUEST]))
def test_a_request_that_was_read_has_a_finite_deadline_and_survives_a_round_trip(payload):
    with bounded():
        try:
            request = decode_request(payload)
        except Unreadable:
            return
        assert 0 < request.timeout < math.inf
        assert decode_request(encode(request)) == request


@fuzz(80)
@given(mangled_bytes([topics.state("eu.prod", "gpu1.example.org").encode()]))
def test_a_topic_names_just_the_node_that_it_is_made_from(raw):
    topic = raw.decode(errors="replace")
    with bounded():
        if address := topics.parse_state(topic):
            assert topics.state(*address) == topic
            assert address[1].isprintable()
