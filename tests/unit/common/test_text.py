"""Text from users and nodes stays inert."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nodeward_common.text import count, describe, did_you_mean, one_line, some, some_sorted
from tests.rigs.fuzzing import fuzz


def test_what_could_act_on_a_terminal_is_spelt_out_and_letters_stay():
    assert one_line("Lüfter 風扇\n\x1b[2J\u202e\udcff") == r"Lüfter 風扇\n\x1b[2J\u202e\udcff"


@fuzz(100)
@given(st.text(), st.integers(3, 50))
def test_any_text_becomes_one_printable_line_within_its_limit(text, limit):
    line = one_line(text, limit)
    assert line.isprintable()
    assert len(line) <= limit
    assert one_line(line, limit) == line


def test_counts_and_lists_read_as_english():
    assert [count(number, "node") for number in (0, 1, 2000)] == ["0 nodes", "1 node", "2,000 nodes"]
    assert [some(items, 2) for items in ("", "ab", "abcd")] == ["", "a, b", "a, b and 2 more"]


@pytest.mark.parametrize(
    ("error", "cause"),
    [
        (TimeoutError(), "timed out"),
        (ConnectionResetError(), "ConnectionResetError"),
        (ExceptionGroup("outer", [ExceptionGroup("inner", [OSError("no route")])]), "no route"),
    ],
)
def test_an_error_always_has_words(error, cause):
    assert describe(error) == cause


@pytest.mark.parametrize("typed", ["gke-pool-x7", "gke-pol-7", "gke-poal-7", "gke-polo-7", "GKE-POOL-7"])
def test_among_many_names_a_typo_is_found_without_going_through_them(typed):
    class Fleet(set):
        def __iter__(self):
            raise AssertionError("it went through the fleet")

    fleet = Fleet(["gke-pool-7", *(f"other-{number}" for number in range(1000))])
    assert (did_you_mean(typed, fleet), did_you_mean("nothing-alike", fleet)) == ("; did you mean gke-pool-7?", "")


def test_the_first_few_in_order_are_named_and_the_rest_are_counted():
    assert [some_sorted(set(names)) for names in ("ba", "cab", "edcab")] == ["a, b", "a, b, c", "a, b, c and 2 more"]
    assert some_sorted([*"cba", *"z" * 5000, "A"]) == "a, b, c and 5,001 more"
