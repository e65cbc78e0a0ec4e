"""The wire format. Agents and controller upgrade separately, so the documents here must stay readable."""

import json

import pytest

from nodeward_common.protocol import topics
from nodeward_common.protocol.messages import MAX_MESSAGE_BYTES, Unreadable, decode_from_agent, decode_request, encode

RUN = {"v": 1, "boot_id": "b", "run_id": "r"}
HEARTBEAT = RUN | {"type": "heartbeat", "seq": 7, "uptime": 12.5, "interval": 10, "revision": 2}
CHECK = {"name": "gpu", "status": "fail", "message": "lost", "fatal": True}
REPORT = HEARTBEAT | {"type": "report", "agent_version": "1", "checks": [CHECK]}
GOODBYE = RUN | {"type": "goodbye", "reason": "lost"}


def wire(document):
    return json.dumps(document).encode()


@pytest.mark.parametrize("document", [HEARTBEAT, REPORT, GOODBYE], ids=lambda document: document["type"])
def test_a_message_is_read_with_fields_from_a_later_release_and_survives_a_round_trip(document):
    message = decode_from_agent(wire(document | {"later": {"nested": 1}}))
    assert type(message).__name__.lower() == document["type"]
    assert decode_from_agent(encode(message)) == message
    assert json.loads(encode(message)).keys() >= document.keys()


def test_a_check_with_a_later_field_keeps_its_verdict():
    (check,) = decode_from_agent(wire(REPORT | {"checks": [CHECK | {"later": 1}]})).checks
    assert (check.status, check.fatal) == ("fail", True)


@pytest.mark.parametrize("given", [{}, {"code": "from_a_later_release"}])
def test_a_checks_code_is_optional_and_need_not_be_known(given):
    report = decode_from_agent(wire(REPORT | {"checks": [CHECK | given]}))
    assert report.checks[0].code == given.get("code")
    assert (b'"code"' in encode(report)) == bool(given)


MALFORMED = {
    "empty": b"",
    "not UTF-8": b"\xff\xfe",
    "cut short": wire(REPORT)[:-1],
    "a list": b"[]",
    "endlessly nested": b"[" * 100_000,
    "another version": wire(HEARTBEAT | {"v": 2}),
    "an unknown type": wire(HEARTBEAT | {"type": "gossip"}),
    "no run": wire(HEARTBEAT | {"run_id": ""}),
    "never due": wire(HEARTBEAT | {"interval": 1e9}),
    "an uptime of NaN": wire(HEARTBEAT | {"uptime": float("nan")}),
    "an endless uptime": wire(HEARTBEAT | {"uptime": float("inf")}),
    "an unknown status": wire(REPORT | {"checks": [CHECK | {"status": "great"}]}),
    "a sentence for a code": wire(REPORT | {"checks": [CHECK | {"code": "it is down"}]}),
    "an overlong code": wire(REPORT | {"checks": [CHECK | {"code": "x" * 33}]}),
    "too many checks": wire(REPORT | {"checks": [CHECK] * 129}),
}


@pytest.mark.parametrize("flaw", MALFORMED)
@pytest.mark.parametrize("decode", [decode_from_agent, decode_request])
def test_a_malformed_message_is_refused_as_such(decode, flaw):
    with pytest.raises(Unreadable) as refusal:
        decode(MALFORMED[flaw])
    assert refusal.value.reason == "malformed"


def test_the_size_limit_is_exact():
    assert decode_from_agent(wire(HEARTBEAT).ljust(MAX_MESSAGE_BYTES)).seq == 7
    with pytest.raises(Unreadable) as refusal:
        decode_from_agent(wire(HEARTBEAT).ljust(MAX_MESSAGE_BYTES + 1))
    assert refusal.value.reason == "oversized"


def test_a_topic_gives_back_its_names_dots_and_all():
    assert topics.parse_state(topics.state("eu.prod", "gpu1.example.org")) == ("eu.prod", "gpu1.example.org")


@pytest.mark.parametrize("node", ["", "-rf", "a b", "a\n", "n[1-9]", "a/b", "x" * 254])
def test_a_topic_with_no_proper_name_belongs_to_no_node(node):
    assert topics.parse_state(f"nodeward/prod/nodes/{node}/state") is None
