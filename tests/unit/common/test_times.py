import time
from datetime import UTC, datetime

import pytest

from nodeward_common.times import format_time, parse_span, parse_time

NOW = datetime(2026, 12, 30, 12, 0, tzinfo=UTC)  # a Wednesday


def utc(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


@pytest.fixture(autouse=True)
def in_new_york(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "EST5EDT,M3.2.0,M11.1.0")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("now", "2026-12-30 12:00"),
        ("2h", "2026-12-30 14:00"),
        ("+1h30m", "2026-12-30 13:30"),
        ("in 2 hours", "2026-12-30 14:00"),
        ("now+30minutes", "2026-12-30 12:30"),
        ("2h ago", "2026-12-30 10:00"),
        ("@1798761600", "2027-01-01 00:00"),
        ("22:00", "2026-12-31 03:00"),
        ("06:00", "2026-12-31 11:00"),
        ("10pm UTC", "2026-12-30 22:00"),
        ("12:30 AM utc", "2026-12-31 00:30"),
        ("noon", "2026-12-30 17:00"),
        ("midnight UTC", "2026-12-31 00:00"),
        ("tomorrow", "2026-12-31 05:00"),
        ("tomorrow UTC", "2026-12-31 00:00"),
        ("tomorrow at 6am Asia/Tokyo", "2026-12-30 21:00"),
        ("6am tomorrow UTC", "2026-12-31 06:00"),
        ("06:00 sat", "2027-01-02 11:00"),
        ("Saturday 06:00 Europe/Berlin", "2027-01-02 05:00"),
        ("wed 11:00 UTC", "2027-01-06 11:00"),
        ("wed 13:00 UTC", "2026-12-30 13:00"),
        ("29 Feb 06:00 UTC", "2028-02-29 06:00"),
        ("2027-07-05 06:00", "2027-07-05 10:00"),
        ("2027-01-05T06:00:00Z", "2027-01-05 06:00"),
        ("2027-01-05T06:00:00.250000+05:30", "2027-01-05 00:30:00.25"),
        ("  2027-01-05  06:00 -0800 ", "2027-01-05 14:00"),
        ("2027-01-05 06:00 UTC+2", "2027-01-05 04:00"),
        ("Tue, 05 Jan 2027 06:00:00 GMT", "2027-01-05 06:00"),
        ("22:00 UTC-06:00", "2026-12-31 04:00"),
        ("2027-01-05T06:00-10:00", "2027-01-05 16:00"),
        ("2027-01-05 06:00:00-10:00", "2027-01-05 16:00"),
        ("Jan 5th 6am UTC", "2027-01-05 06:00"),
    ],
)
def test_a_time_ahead_is_read_as_its_writer_meant_it(typed, meant):
    assert parse_time(typed, NOW) == utc(meant)


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("7d", "2026-12-23 12:00"),
        ("90", "2026-12-30 11:58:30"),
        ("999999d", "1970-01-01 00:00"),
        ("22:00 UTC", "2026-12-29 22:00"),
        ("mon", "2026-12-28 05:00"),
        ("yesterday 14:00", "2026-12-29 19:00"),
        ("5 Jan UTC", "2026-01-05 00:00"),
    ],
)
def test_a_time_in_the_past_is_the_last_that_fits(typed, meant):
    assert parse_time(typed, NOW, past=True) == utc(meant)


@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        ("01/02/2027 06:00", "day or the month first"),
        ("06:00 CST", "CST, and such short names are ambiguous"),
        ("2027-11-07 01:30", "comes twice.*-0400 or -0500"),
        ("2027-10-31 02:30 Europe/Berlin", r"comes twice.*\+0200 or \+0100"),
        ("2027-03-14 02:30", "does not exist"),
        ("2027-03-28 02:30 Europe/Berlin", "does not exist"),
        ("friday midnight", "start or the end"),
        ("next friday 06:00", "different days"),
        ("0600", "time of day or a length"),
        *((each, "two times, or one with a zone") for each in ("22:00-06:00", "sat 6:00-10", "2027-01-05 06:00-10:00")),
        ("Mon 2027-01-05 06:00", "no Monday"),
        ("06:00 Mars/Olympus", "not known"),
        ("06:00 UTC Europe/Berlin", "two time zones"),
        *((each, "not a time") for each in ("", "UTC", "soon", "25:00", "13pm", "2027-02-30", "9" * 999, "9999999d")),
    ],
)
def test_an_unclear_time_is_refused_with_its_cause(typed, cause):
    with pytest.raises(ValueError, match=cause):
        parse_time(typed, NOW)


def test_a_server_takes_no_time_in_its_own_zone():
    with pytest.raises(ValueError, match="has no time zone"):
        parse_time("2027-01-05 06:00", NOW, local=False)
    assert parse_time("2h", NOW, local=False) == utc("2026-12-30 14:00")


def test_the_end_of_a_span_follows_its_start_in_the_same_zone():
    assert parse_span("sat 22:00 Europe/Berlin", "06:00", NOW) == (utc("2027-01-02 21:00"), utc("2027-01-03 05:00"))
    assert parse_span("1h", "3h", NOW) == (utc("2026-12-30 13:00"), utc("2026-12-30 15:00"))


@pytest.mark.parametrize("moment", ["2027-01-05 06:00", "2027-01-05 06:00:30"])
def test_a_time_that_is_shown_can_be_typed_again(moment):
    assert parse_time(format_time(utc(moment)), NOW) == utc(moment)
