import pytest
from pydantic import ValidationError

from nodeward_common.api import orders
from nodeward_common.config import explain_invalid

POOL = {"name": "h100", "instance_type": "gd-8x", "count": 1}


@pytest.mark.parametrize(
    ("model", "fields", "start"),
    [
        (orders.Cordon, {"hold": "bad fan"}, "hold: must be up to 63 letters, digits"),
        (orders.AddPool, POOL | {"name": "H100"}, "name: must be up to 28 lower-case letters"),
        (orders.AddPool, POOL | {"instance_type": "gd 8x"}, "instance_type: must be one word"),
        (orders.AddPool, POOL | {"name": 100}, "name: must be a valid string"),
        (orders.Roll, {"action": "systemctl reboot"}, "action: must be one word"),
        (orders.Roll, {"action": "reboot", "max_unavailable": "0%"}, "max_unavailable: must be a number of nodes"),
    ],
)
def test_a_bad_name_is_refused_in_plain_words(model, fields, start):
    with pytest.raises(ValidationError) as refusal:
        model(**fields)
    (line,) = explain_invalid(refusal.value, model)
    assert line.startswith(start)


def test_the_schema_keeps_the_pattern():
    assert "pattern" in orders.Cordon.model_json_schema()["properties"]["hold"]
