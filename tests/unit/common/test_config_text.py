"""Configs as they arrive from a web page, a chat or an old editor."""

import pytest
from pydantic import ValidationError

from nodeward_common.api.orders import ClusterDocument
from nodeward_common.config import ConfigError, explain_invalid, load_config
from nodeward_common.mqtt.link import BrokerConfig


@pytest.mark.parametrize(
    ("text", "ending"),
    [
        ('# one\r\nurl =\N{NO-BREAK SPACE}"mqtt://b"\r\n', "(at line 2, column 6); retype the no-break space there"),
        ("url = \N{LEFT DOUBLE QUOTATION MARK}mqtt://b", "retype the left double quotation mark there"),
        ('url = "mqtt://b"\rusername = "me"\r', "its lines end in CR, so save it with LF"),
        ("url =\n", "(at line 1, column 6)"),
        ("url =", "(at end of document)"),
    ],
)
def test_a_character_that_the_eye_would_pass_is_named(tmp_path, text, ending):
    (path := tmp_path / "broker.toml").write_bytes(text.encode())
    with pytest.raises(ConfigError) as refusal:
        load_config(path, BrokerConfig)
    assert str(refusal.value).endswith(ending)


@pytest.mark.parametrize(("pools", "cause"), [([], "must not be empty"), ([{"name": "a"}], "has no valid entry")])
def test_a_list_with_a_bad_entry_is_not_called_empty(pools, cause):
    with pytest.raises(ValidationError) as refusal:
        ClusterDocument(name="train", provider="lab", pools=pools)
    assert explain_invalid(refusal.value, ClusterDocument)[-1] == f"pools: {cause}"
