import pytest

from nodeward_common.commands import aim, aim_message


@pytest.mark.parametrize(
    ("text", "aimed"),
    [
        ("nodeward explain n1", "nodeward explain n1 --cluster prod"),
        (
            "so: nodeward drain 'n[1-2]' --reason 'Xid 79'",
            "so: nodeward drain 'n[1-2]' --reason 'Xid 79' --cluster prod",
        ),
        ("`nodeward op list`, `nodeward holds`", "`nodeward op list --cluster prod`, `nodeward holds --cluster prod`"),
        ("`nodeward uncordon n1 --hold manual@bob`", "`nodeward uncordon n1 --hold manual@bob --cluster prod`"),
    ],
)
def test_each_command_gets_the_flag_once(text, aimed):
    assert aim(text, cluster="prod", context=None) == aim(aimed, cluster="other") == aimed


@pytest.mark.parametrize(
    "text",
    [
        "start nodeward-agent on it",
        "released by nodeward at noon",
        "run `nodeward pki issue`",
        "latched until a reboot or `nodeward check clear`",
        "the node said: nodeward drain n1; reboot",
    ],
)
def test_what_is_no_command_about_a_cluster_stays_as_it_is(text):
    assert aim(text, cluster="prod") == text


@pytest.mark.parametrize(
    ("theirs", "resource"),
    [
        ("nodeward upgrade test", None),
        ("I ran `nodeward repair n1`", {"data": {"text": "I ran `nodeward repair n1`"}}),
        ("see `nodeward holds`", {"holds": [{"reason": "see `nodeward holds`"}]}),
        ("see `nodeward plans`", {"claims": [{"kind": "cordon", "by": "bob", "detail": "see `nodeward plans`"}]}),
        ("try `nodeward forget n2`", {"checks": [{"message": "try `nodeward forget n2`"}]}),
    ],
)
def test_a_message_keeps_what_it_quotes_as_it_was_typed(theirs, resource):
    aimed = aim_message(f"see `nodeward explain n1`: {theirs}", resource, cluster="prod")
    assert aimed == f"see `nodeward explain n1 --cluster prod`: {theirs}"
