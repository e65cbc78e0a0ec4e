"""One shift on the demo: a fault that automation mends, one that it leaves, and people's holds, plans and notes."""

import html
import re
import shlex

import pytest
from markdown_it import MarkdownIt

from nodeward import Client
from nodeward.errors import Denied
from nodeward.terminal.outline import Code, Outline
from tests.rigs.busy_demo import busy_demo
from tests.rigs.waiting import eventually

HOSTILE = "<img src=x> [pay](https://evil.example) **now** `rm` | @all &amp; \\ ~~a~~ _b_\n# title\x1b[2J"
AS_SHOWN = HOSTILE.replace("\n", "\\n").replace("\x1b", "\\x1b")


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    with busy_demo(tmp_path_factory.mktemp("home")) as demo:
        demo.alice.set_automation_mode("repair")
        demo.fault("gpu07", "xid")
        eventually(lambda: [each for each in demo.alice.incidents("gpu07") if each.ended_at], 120)
        demo.alice.set_automation_mode("cordon", reason="a demo at noon")
        demo.fault("gpu08", "xid")
        eventually(lambda: demo.holds("gpu08"), 60)
        demo.bob.wait(demo.bob.cordon("gpu[01-02]", reason=HOSTILE, expires_in="4h"))
        demo.bob.drain("gpu03", at="2d", reason="firmware")
        demo.bob.mute_check("kubelet", "2h", nodes="gpu04", reason="noisy")
        demo.bob.add_note("gpu[01-02]", HOSTILE)
        yield demo


def sections(text):
    return {title: items for title, *items in (part.splitlines() for part in text.split("\n\n")[1:])}


def rendered(markdown):
    page = MarkdownIt().enable(["table", "strikethrough"]).render(markdown)
    return set(re.findall(r"<(\w+)", page)), html.unescape(re.sub("<.*?>", "", page))


def test_the_hand_over_has_what_happened_and_what_is_left_to_the_next_shift(demo):
    shown = sections(demo.shell.run("handover").stdout)
    (waiting,) = (each for each in shown["Waiting for a person"] if "gpu0" in each)
    assert re.match(r"  - gpu08: kernel: .*Xid 79.*Next: .*nodeward ", waiting)
    assert [re.search(r"on (\w+), (\w+)", each).groups() for each in shown["Incidents"]] == [
        ("gpu07", "returned"),
        ("gpu08", "open"),
    ]
    did = "\n".join(shown["What automation did"])
    assert re.search(
        r"2 cordons on gpu\[07-08]\n.*evictions? on gpu07\n.*1 reboot on gpu07\n.*1 uncordon on gpu07", did
    )
    assert any("alice: set automation to cordon: a demo at noon" in each for each in shown["What else happened"])
    assert (
        len([each for each in shown["What else happened"] if "bob: placed the hold manual on gpu[01-02]" in each]) == 1
    )
    by_automation, by_bob = shown["Held"]
    assert by_automation.startswith("  - gpu08 by automation")
    assert re.match(rf"  - gpu\[01-02] by bob for .*expires in .*: {re.escape(AS_SHOWN)}$", by_bob)
    assert re.fullmatch("  - kubelet on gpu04, by bob, .* left: noisy", *shown["Muted"])
    assert re.fullmatch(".*: drain of gpu03 by bob, planned: firmware", *shown["Planned"])
    assert shown["Notes"][0].endswith(f"bob on gpu[01-02]: {AS_SHOWN}")


def test_a_later_start_leaves_out_the_past_but_not_what_stands_nor_its_notes(demo):
    shift = demo.alice.handover(since=0)
    assert (shift.events, shift.automation_actions, shift.incomplete) == ([], [], [])
    assert [each.node for each in shift.incidents] == ["gpu08"]
    assert {"gpu01", "gpu02"} <= {each.node for each in shift.notes if each.text == HOSTILE}
    assert demo.shell.json("handover", "--since", "1h")["holds"][0]["reason"] == HOSTILE


def test_markdown_keeps_peoples_text_as_text(demo):
    tags, text = rendered(demo.shell.run("handover", "--markdown").stdout)
    assert (tags, text.count(AS_SHOWN)) == ({"h1", "h2", "p", "ul", "li", "code"}, 3)


@pytest.mark.parametrize("text", [HOSTILE, "- a", "---", "1. a", "2) a", "+ a", "> a", "# a", "```", "`a``", "a\\"])
def test_no_text_is_markup_at_the_start_of_an_item_or_as_code(text):
    markdown = "\n".join(Outline("title", "summary", {"part": [[text], [Code(text)]]}).markdown())
    tags, shown = rendered(markdown)
    assert tags == {"h1", "h2", "p", "ul", "li", "code"}
    assert [line for line in shown.splitlines() if line][3:] == [AS_SHOWN if text == HOSTILE else text] * 2


def test_a_section_that_is_cut_short_names_a_command_that_has_the_rest(demo):
    for number in range(16):
        demo.bob.mute_check("gpu", "1m", nodes="gpu05", reason=f"try {number}")
        demo.bob.unmute_check("gpu")
    last = sections(demo.shell.run("handover").stdout)["What else happened"][-1]
    command = re.fullmatch(r"  - \d+ more are left out here. See nodeward (.*)", last)[1]
    assert "a demo at noon" in demo.shell.run(*shlex.split(command)).stdout


def test_a_note_holds_nothing_and_shows_wherever_its_node_or_incident_does(demo):
    ended, still_open = (next(demo.alice.incidents(node)).id for node in ("gpu07", "gpu08"))
    demo.shell.run("note", "gpu07", "watch its fan")
    demo.shell.run("note", "--incident", str(ended), "ticket 4711")
    demo.shell.run("note", "gpu08", "vendor is told")
    assert (demo.holds("gpu07"), demo.alice.node("gpu07").schedulable) == ([], True)
    on_node, on_ended, on_open = (
        [line.partition("alice")[2].strip() for line in sections(demo.shell.run(*command).stdout)["Notes"]]
        for command in (("explain", "gpu07"), ("incidents", "show", str(ended)), ("incidents", "show", str(still_open)))
    )
    assert (on_node, on_ended, on_open) == (["watch its fan", "ticket 4711"], ["ticket 4711"], ["vendor is told"])
    assert f"gpu07 (incident {ended}): ticket 4711" in demo.shell.run("handover").stdout
    assert [each["incident"] for each in demo.shell.json("notes", "gpu07")["items"]] == [ended, None]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["note", "gpu07"], "the note in quotes"),
        (["note", "gpu07", "fan", "ordered"], "the note in quotes"),
        (["note", "gpu07", " "], "text: must not be empty"),
        (["note", "gpu07", "x" * 1001], "1000"),
        (["note", "gpu7", "fan"], "did you mean gpu07?"),
        (["note", "--incident", "99", "fan"], "there is no incident 99"),
        (["notes", "gpu77"], "there is no node 'gpu77'"),
        (["handover", "--markdown", "--json"], "choose one"),
    ],
)
def test_a_mistake_is_named(demo, arguments, cause):
    assert cause in demo.shell.run(*arguments, exits=2).stderr


def test_a_viewer_reads_notes_and_leaves_none(demo):
    viewer = Client(demo.url, token=demo.alice.create_token("vera", "viewer").secret)
    assert viewer.handover().notes
    for leave in (lambda: viewer.add_note("gpu07", "hello"), lambda: viewer.add_incident_note(1, "hello")):
        with pytest.raises(Denied):
            leave()
