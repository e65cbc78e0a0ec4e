"""Lengths of time as people write them: `30s`, `10m`, `1h30m`."""

import re

_UNITS = {"d": 86400.0, "h": 3600.0, "ms": 0.001, "m": 60.0, "s": 1.0}
_PART = r"(\d{1,9}(?:\.\d+)?) ?(ms|[dhms]) ?"


def parse_duration(text: str) -> float:
    """Return seconds. A bare number is seconds already."""
    cleaned = text.strip().lower()
    if re.fullmatch(r"\d{1,9}(\.\d+)?", cleaned):
        return float(cleaned)
    if not re.fullmatch(f"(?:{_PART})+", cleaned):
        raise ValueError(f"{text!r} is not a duration; write it like 30s, 10m, 1h30m or 7d")
    return sum(float(number) * _UNITS[unit] for number, unit in re.findall(_PART, cleaned))


def format_duration(seconds: float) -> str:
    """Show the two largest units, which is as much as a person reads."""
    if 0 < seconds < 1:
        return f"{seconds * 1000:.0f}ms"
    minutes, secs = divmod(max(0, round(seconds)), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    parts = [(days, "d"), (hours, "h"), (minutes, "m"), (secs, "s")]
    first = next((index for index, (number, _) in enumerate(parts) if number), None)
    if first is None:
        return "0s"
    return "".join(f"{number}{unit}" for number, unit in parts[first : first + 2] if number)
