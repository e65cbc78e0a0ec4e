"""Label selectors mean what they mean to Kubernetes."""

import pytest

from nodeward_common.selectors import Selector

LABELS = {"site/rack": "r12", "tier": "spot", "gpu": ""}


@pytest.mark.parametrize(
    ("text", "matches"),
    [
        ("site/rack=r12", True),
        ("site/rack == r12 , tier=spot", True),
        ("site/rack=r12,tier!=spot", False),
        ("site/rack=r1", False),
        ("zone!=a", True),
        ("gpu", True),
        ("gpu=", True),
        ("zone=", False),
        ("!gpu", False),
        ("!zone", True),
        ("tier in (reserved, spot),gpu", True),
        ("tier notin (reserved,spot)", False),
        ("zone notin (a)", True),
    ],
)
def test_every_term_of_the_text_must_match(text, matches):
    assert Selector.parse(text).matches(LABELS) is matches


@pytest.mark.parametrize("text", ["", " ", ",", "a=b,", "=b", "a=b=c", "a in ()", "a in (b", "a b", "a" * 5000])
def test_a_mistake_is_an_error_and_never_selects_everything(text):
    with pytest.raises(ValueError, match="label selector"):
        Selector.parse(text)


@pytest.mark.parametrize(
    ("spec", "matches"),
    [
        ({}, True),
        ({"matchLabels": {"tier": "spot"}, "matchExpressions": None}, True),
        ({"matchLabels": {"tier": "spot"}, "matchExpressions": [{"key": "gpu", "operator": "DoesNotExist"}]}, False),
        ({"matchExpressions": [{"key": "gpu", "operator": "Exists"}]}, True),
        ({"matchExpressions": [{"key": "tier", "operator": "In", "values": ["reserved"]}]}, False),
        ({"matchExpressions": [{"key": "zone", "operator": "NotIn", "values": ["a"]}]}, True),
    ],
)
def test_the_object_form_is_read_too(spec, matches):
    assert Selector.from_object(spec).matches(LABELS) is matches
