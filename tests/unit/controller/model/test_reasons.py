"""A reason is a code with fields, and every one that the controller can make has its sentence."""

import ast
import string
from collections import Counter

import pytest

from nodeward_controller.model.reasons import Code, General, Reason, about, quoted, several
from nodeward_controller.store.changes import dump, load
from tests.rigs import REPOSITORY
from tests.rigs.causes import CODES

SOURCES = [ast.parse(path.read_text()) for path in (REPOSITORY / "controller").rglob("*.py")]
GROUPS = {group.__name__: group for group in Code.__subclasses__() if group.__module__.startswith("nodeward")}


def test_no_two_codes_are_the_same():
    assert [code for code, uses in Counter(CODES).items() if uses > 1] == []


def test_no_two_public_classes_of_the_controller_share_a_name():
    names = Counter(node.name for source in SOURCES for node in source.body if isinstance(node, ast.ClassDef))
    assert [name for name, uses in names.items() if uses > 1 and not name.startswith("_")] == []


def codes_in(expression):
    """Those that an expression names, such as `A.X if condition else A.Y`."""
    for node in ast.walk(expression):
        if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name) and node.value.id in GROUPS:
            yield GROUPS[node.value.id][node.attr]


def test_every_code_is_used_and_gets_the_fields_that_its_sentence_needs():
    calls = [node for source in SOURCES for node in ast.walk(source) if isinstance(node, ast.Call)]
    calls = [call for call in calls if isinstance(call.func, ast.IfExp) or getattr(call.func, "attr", "").isupper()]
    assert len(calls) > 200
    for call in calls:
        for code in codes_in(call.func):
            needed = {name for _, name, _, _ in string.Formatter().parse(code.template) if name}
            assert needed <= {each.arg for each in call.keywords}, ast.unparse(call)
    used = {code for source in SOURCES for code in codes_in(source)}
    assert [code for group in GROUPS.values() for code in group if code not in used] == []


@pytest.mark.parametrize(
    ("template", "value", "sentence"),
    [
        ("{it:duration}", 90, "1m30s"),
        ("{it:count=pod}", ("a", "b"), "2 pods"),
        ("{it:count=pod}", 1, "1 pod"),
        ("{it:list=2}", ("a", "b", "c"), "a, b and 1 more"),
        ("{it:join= and }", ("a", "b"), "a and b"),
        ("{it:hostlist}", ("n1", "n2"), "n[1-2]"),
        ("done{it:after=: }", "why", "done: why"),
        ("done{it:after=: }", "", "done"),
        ("done{it:after=; }", ("a", "b"), "done; a; b"),
        ("{it}", "{it.__class__}\n\x1b[2J", "{it.__class__}\\n\\x1b[2J"),
    ],
)
def test_a_sentence_is_made_from_the_fields_which_stay_text(template, value, sentence):
    assert str(Reason("test", template, {"it": value})) == sentence


def test_a_stored_reason_comes_back_whole():
    reason = several(about(f"n{number}", quoted(number)) for number in range(5))
    stored = load(Reason, dump(reason))
    assert (stored, str(stored)) == (reason, "n0: 0; n1: 1; n2: 2 and 2 more")
    assert (General.QUOTED in stored, stored.is_a(General.QUOTED)) == (True, False)
