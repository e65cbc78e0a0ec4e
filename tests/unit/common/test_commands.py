import pytest

from nodeward_common.commands import aim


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
