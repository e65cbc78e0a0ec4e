"""Maintenance windows: people set them by the time of day, so they follow the wall clock."""

import re
from collections.abc import Sequence
from datetime import datetime, time, timedelta
from typing import Annotated, Literal, get_args
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from pydantic import Field, PlainValidator

from nodeward_common.config import Section

_Day = Literal["mon", "tue", "wed", "thu", "fri", "sat", "sun"]
_DAYS: tuple[_Day, ...] = get_args(_Day)


def _time_of_day(value: object) -> time:
    if isinstance(value, time):
        return value
    if isinstance(value, str) and (found := re.fullmatch(r"([01]?\d|2[0-3]|24(?=:00)):([0-5]\d)", value)):
        return time(int(found[1]) % 24, int(found[2]))
    raise ValueError(f'must be a time of day, such as "22:30", not {value!r}')


def _zone(name: object) -> ZoneInfo:
    try:
        return ZoneInfo(str(name))
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise ValueError(f'must be a time zone that this machine has, such as "Europe/Berlin", not {name!r}') from None


class MaintenanceWindow(Section):
    days: Annotated[tuple[_Day, ...], Field(min_length=1)] = _DAYS
    """The days on which the window opens. By default, every day."""
    start: Annotated[time, PlainValidator(_time_of_day)]
    """When it opens, such as `"22:00"`."""
    end: Annotated[time, PlainValidator(_time_of_day)]
    """When it closes. That is on the next day, unless it is later than `start`."""
    time_zone: Annotated[ZoneInfo, PlainValidator(_zone)]
    """The zone of those times, such as `"Europe/Berlin"`."""

    def next_opening(self, now: datetime) -> datetime:
        """In its own time zone. It is not after `now` while the window is open."""
        local = now.astimezone(self.time_zone)
        for day in (local.date() + timedelta(days=ahead) for ahead in range(-1, 8)):
            closes = datetime.combine(day + timedelta(days=self.end <= self.start), self.end, self.time_zone)
            if _DAYS[day.weekday()] in self.days and local < closes:
                return datetime.combine(day, self.start, self.time_zone)
        raise AssertionError("a window opens every week")


def next_opening(windows: Sequence[MaintenanceWindow], now: datetime) -> datetime | None:
    """None while one is open. With no window at all, any time will do."""
    opens = min((window.next_opening(now) for window in windows), default=now)
    return None if opens <= now else opens
