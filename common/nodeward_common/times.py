"""Points in time as people type them: `2h`, `22:00`, `sat 6am Europe/Berlin`, `2027-01-05T06:00Z`."""

import re
from calendar import isleap
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from nodeward_common.durations import parse_duration

_LONGEST = 100
_EPOCH = datetime.fromtimestamp(0, UTC)
_DAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_MONTHS = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)
_NEAR_DAYS = {"yesterday": -1, "today": 0, "tomorrow": 1}
_UNIT_WORDS = re.compile(r"(?<![a-z])(?:(d)ays?|(h)(?:ou)?rs?|(m)in(?:ute)?s?|(s)ec(?:ond)?s?)\b")
_RELATIVE = re.compile(r"(?:(?P<ahead>in |(?:now ?)?\+)|(?P<back>(?:now ?)?-))? ?(?P<length>\d.*?)(?P<ago> ago)?")
_CLOCK = re.compile(r"(?:(?<=\d)t|\b)(\d\d?)(?::(\d\d)(?::(\d\d)(?:[.,](\d+))?)?|(?= ?[ap]m\b))(?: ?([ap])m\b)?")
_OFFSET = re.compile(r"(?:utc|gmt)? ?([+-])([01]?\d)(?::?([0-5]\d))?")
_RANGE = re.compile(r"(?<![\dt:])\d\d?:\d\d-\d\d?(?::\d\d)?$")
_HELP = "write it like 2h, 22:00, 'sat 06:00' or '2027-01-05 06:00 Europe/Berlin'"


def parse_time(text: str, now: datetime, *, past: bool = False, local: bool = True) -> datetime:
    """In UTC. `2h`, `22:00` and `sat` lie ahead, unless `past` is set.

    With no zone it is this machine's, or an error unless `local` is set.
    """
    return _Reader(now, now, past, local).read(text)[0]


def parse_span(start: str, end: str, now: datetime, *, local: bool = True) -> tuple[datetime, datetime]:
    """For times ahead. In `sat 22:00 UTC` to `06:00`, the end is in the start's zone, and the first after it."""
    reader = _Reader(now, now, past=False, local=local)
    begins, zone = reader.read(start)
    return begins, replace(reader, origin=begins, zone=zone).read(end)[0]


def format_time(moment: datetime) -> str:
    """For a sentence that people in any zone may read."""
    return f"{moment.astimezone(UTC):%Y-%m-%d %H:%M:%S}".removesuffix(":00") + " UTC"


class _Unclear(Exception):
    """The rest of a sentence that begins with what was typed."""


@dataclass(frozen=True, slots=True)
class _Reader:
    now: datetime
    origin: datetime
    """Where the search for a time of day, a weekday or a day with no year begins."""
    past: bool
    local: bool
    zone: tzinfo | None = None
    """None is this machine's, as it is for `datetime`."""

    def read(self, text: str) -> tuple[datetime, tzinfo | None]:
        try:
            if len(text) > _LONGEST:
                raise ValueError
            words = " ".join(text.split())
            if moment := self._relative(words.lower()):
                return moment.astimezone(UTC), None
            if not self.past and _RANGE.search(words.lower()):
                raise _Unclear("could be two times, or one with a zone; give one time, and any zone like UTC-06:00")
            day, clock, zone = _split(words)
            return replace(self, zone=zone or self.zone)._on_calendar(day, clock), zone
        except _Unclear as why:
            raise ValueError(f"{text!r} {why}") from None
        except (ValueError, OverflowError, OSError):
            raise ValueError(f"{text[:_LONGEST]!r} is not a time; {_HELP}") from None

    def _relative(self, text: str) -> datetime | None:
        if text == "now":
            return self.now
        if re.fullmatch(r"@\d+", text):
            return datetime.fromtimestamp(int(text[1:]), UTC)
        if text.isdecimal() and not self.past:
            raise _Unclear("could be a time of day or a length of time; write it like 06:00 or 6h")
        if not (found := _RELATIVE.fullmatch(text)):
            return None
        try:
            length = timedelta(seconds=parse_duration(_UNIT_WORDS.sub(r"\1\2\3\4", found["length"])))
        except ValueError:
            return None
        if found["back"] or found["ago"] or (self.past and not found["ahead"]):
            return self.now - min(length, self.now - _EPOCH)
        return self.now + length

    def _on_calendar(self, day: str, clock: time | None) -> datetime:
        if not (day or clock):
            raise ValueError
        candidates = [datetime.combine(each, clock or time(), self.zone) for each in self._dates(day)]
        if self.zone is None and not self.local:
            raise _Unclear("has no time zone; add one, such as UTC, +01:00 or Europe/Berlin")
        if self.past:
            chosen = next((each for each in reversed(candidates) if each.astimezone(UTC) <= self.origin), None)
        else:
            chosen = next((each for each in candidates if each.replace(fold=1).astimezone(UTC) > self.origin), None)
        return _in_utc(chosen or candidates[0])

    def _dates(self, text: str) -> Iterator[date]:
        """Those that it can mean, in order."""
        start = self.origin.astimezone(self.zone).date()
        first, _, rest = text.partition(" ")
        weekday = _position(first, _DAYS)
        if text in _NEAR_DAYS:
            yield self.now.astimezone(self.zone).date() + timedelta(days=_NEAR_DAYS[text])
        elif first in ("next", "last", "this"):
            raise _Unclear("means different days to different people; give the weekday alone, or the date")
        elif not text or (weekday is not None and not rest):
            around = (start + timedelta(days=days) for days in range(-7, 8))
            yield from (each for each in around if weekday in (None, each.weekday()))
        elif weekday is None:
            yield from _written_dates(text, start.year)
        elif agreeing := [each for each in _written_dates(rest, start.year) if each.weekday() == weekday]:
            yield from agreeing
        else:
            raise _Unclear(f"names a date that is no {_DAYS[weekday].capitalize()}")


def _split(text: str) -> tuple[str, time | None, tzinfo | None]:
    """The words for the day, the time of day, and the zone."""
    zone, (before, _, last) = None, text.rpartition(" ")
    if re.fullmatch(r"[A-Za-z]+/[\w/+-]+", last):
        text, zone = before, _named_zone(last)
    text = text.lower()
    if "midnight" in text and not text.startswith("midnight"):
        raise _Unclear("could be the start or the end of that day; write 00:00 with the day that begins then")
    text = text.replace("midnight", "00:00").replace("noon", "12:00")
    if not (found := _CLOCK.search(text)):
        day, _, last = text.rpartition(" ")
        named = _plain_zone(last) if day else None
        return _tidy(day if named else text), None, zone or named
    day, after = text[: found.start()], text[found.end() :].strip()
    if named := _plain_zone(after):
        return _tidy(day), _time_of_day(found), _only(zone, named)
    if re.fullmatch(r"[a-z]{1,4}t|msk", after) and after != "sat":
        raise _Unclear(f"has the zone {after.upper()}, and such short names are ambiguous; write -06:00 or Asia/Tokyo")
    after, _, last = after.rpartition(" ") if _plain_zone(after.rpartition(" ")[2]) else (after, "", "")
    return _tidy(f"{day} {after}"), _time_of_day(found), _only(zone, _plain_zone(last))


def _tidy(day: str) -> str:
    return " ".join(word for word in day.replace(",", " ").split() if word not in ("at", "on"))


def _only(one: tzinfo | None, other: tzinfo | None) -> tzinfo | None:
    if one and other:
        raise _Unclear("has two time zones")
    return one or other


def _named_zone(name: str) -> tzinfo:
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise _Unclear("has a time zone that is not known; write it like America/New_York or -05:00") from None


def _plain_zone(text: str) -> tzinfo | None:
    if text in ("z", "utc", "gmt"):
        return UTC
    if found := _OFFSET.fullmatch(text):
        return timezone(int(f"{found[1]}1") * timedelta(hours=int(found[2]), minutes=int(found[3] or 0)))
    return None


def _time_of_day(found: re.Match[str]) -> time:
    hour, minute, second = (int(part or 0) for part in found.groups()[:3])
    if half := found[5]:
        if not 1 <= hour <= 12:
            raise ValueError
        hour = hour % 12 + 12 * (half == "p")
    return time(hour, minute, second, int((found[4] or "").ljust(6, "0")[:6]))


def _written_dates(text: str, this_year: int) -> list[date]:
    if found := re.fullmatch(r"(\d{4})[-/](\d\d?)[-/](\d\d?)", text):
        return [date(*map(int, found.groups()))]
    if re.fullmatch(r"\d\d?[-/.]\d\d?([-/.]\d*)?", text):
        raise _Unclear("could have the day or the month first; write the date like 2027-01-05 or 5 Jan")
    number, name, year = r"(?P<day>\d\d?)(?:st|nd|rd|th)?", r"(?P<month>[a-z]+)", r"(?: (?P<year>\d{4}))?"
    found = re.fullmatch(f"{number} {name}{year}", text) or re.fullmatch(f"{name} {number}{year}", text)
    if not found or (month := _position(found["month"], _MONTHS)) is None:
        raise ValueError
    day = int(found["day"])
    if found["year"]:
        return [date(int(found["year"]), month + 1, day)]
    is_leap_day = (month + 1, day) == (2, 29)
    years = filter(isleap, range(this_year - 4, this_year + 5)) if is_leap_day else range(this_year - 1, this_year + 2)
    return [date(each, month + 1, day) for each in years]


def _position(word: str, names: tuple[str, ...]) -> int | None:
    return next((index for index, name in enumerate(names) if len(word) >= 3 and name.startswith(word)), None)


def _in_utc(typed: datetime) -> datetime:
    first, second = (typed.replace(fold=fold).astimezone(UTC) for fold in (0, 1))
    if first == second:
        return first
    shown = [each.astimezone(typed.tzinfo) for each in (first, second)]
    if shown[0].time() != typed.time():
        raise _Unclear("does not exist, as the clocks go forward then")
    raise _Unclear(f"comes twice, as the clocks go back then; give the zone as {shown[0]:%z} or {shown[1]:%z}")
