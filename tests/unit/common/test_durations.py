"""Lengths of time, read and written."""

import pytest

from nodeward_common.durations import format_duration, parse_duration


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("30", 30), ("0.5", 0.5), ("250ms", 0.25), ("10m", 600), (" 1H 30m ", 5400), ("1.5h", 5400), ("7d", 604800)],
)
def test_a_duration_is_read_as_people_write_it(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["", "s", "-1s", "1w", "10 minutes", "1h30", "1e3", "inf", "nan", "9" * 400])
def test_anything_else_is_an_error_with_an_example(text):
    with pytest.raises(ValueError, match="is not a duration; write it like 30s"):
        parse_duration(text)


@pytest.mark.parametrize(
    ("seconds", "text"),
    [(-5, "0s"), (0, "0s"), (0.25, "250ms"), (59.6, "1m"), (90, "1m30s"), (3601, "1h"), (90061, "1d1h")],
)
def test_a_duration_is_shown_in_its_two_largest_units(seconds, text):
    assert format_duration(seconds) == text
