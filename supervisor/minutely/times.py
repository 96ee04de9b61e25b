"""Durations, instants and zones as people write and read them."""

import re
from datetime import UTC, date, datetime, timedelta, tzinfo

from minutely.errors import UsageError, suggestion

MINUTE, HOUR, DAY = 60, 3600, 86400
LONGEST = 36500 * DAY

_UNITS = {"w": 7 * DAY, "d": DAY, "h": HOUR, "m": MINUTE, "s": 1, "ms": 0.001}
_NUMBER = r"[0-9]+(?:\.[0-9]+)?"
_PART = rf"({_NUMBER})\s*(ms|[wdhms])\s*"
# ISO 8601 years and months have no fixed length, so an M is accepted only after the T.
_ISO = rf"p(?:{_NUMBER}[wd])*(?:t(?:{_NUMBER}[hms])+)?"


class Duration(float):
    """Seconds. As the type of a setting, it is read from `90s`, `1h30m` or ISO 8601."""


class Timeout(Duration):
    """A Duration that may also be `never`, which is kept as the longest there is."""


class Interval(Duration):
    """A Duration between two firings."""


def seconds(duration: str | float | timedelta) -> float:
    """The length of `90s`, `1h30m`, `7d`, `PT10M`, a timedelta or a number of seconds."""
    length = -1.0
    if isinstance(duration, timedelta):
        length = duration.total_seconds()
    elif isinstance(duration, str):
        text = duration.strip().lower()
        if re.fullmatch(rf"(?:{_PART})+|{_ISO}", text) and (parts := re.findall(_PART, text)):
            length = sum(float(number) * _UNITS[unit] for number, unit in parts)
    elif isinstance(duration, int | float) and not isinstance(duration, bool):
        length = duration
    if not 0 <= length <= LONGEST:
        raise UsageError(f"{duration!r} is not a duration. Write it like 90s, 10m, 1h30m, 7d or PT10M.")
    return float(length)


def refuse_months(rule: object) -> None:
    """Months and years have no fixed length, so name the rule that does what was meant."""
    text = rule.strip().lower()[:100] if isinstance(rule, str) else ""
    count = int(match[0]) if (match := re.search("[0-9]+", text)) else 1
    if re.search(r"(?<![a-z])(years?|yearly|annually)$|^p?[0-9]+ ?y$", text):
        count *= 12
    elif not re.search(r"(?<![a-z])(months?|monthly|mo)$|^p[0-9]+m$", text):
        return
    if side := re.search(r"(first|last) (working|business|week) ?day", text):
        cure = f'Write at = "{side[1]} working day", with a calendar.'
    elif day := re.search(r"(first|last) (sun|mon(?!th)|tue|wed|thu|fri|sat)", text):
        number = ["sun", "mon", "tue", "wed", "thu", "fri", "sat"].index(day[2])
        cure = f'Write cron = "0 0 * * {number}{"L" if day[1] == "last" else "#1"}".'
    elif re.search(r"\b(last|end)\b", text):
        cure = (
            'Write cron = "0 0 31 12 *".'
            if count == 12
            else 'Write cron = "0 0 L * *" for the start of that day, or at = "month end" for its end.'
        )
    elif count in (2, 3, 4, 6, 12):
        cure = f'Write cron = "0 0 1 {"1" if count == 12 else f"*/{count}"} *".'
    else:
        cure = 'Once a month is at = "month end", or cron = "0 0 1 * *", whose fourth field can list months.'
    raise UsageError(f"{rule!r} goes by the calendar, whose months differ in length. {cure}")


def interval(length: str | float | timedelta) -> float:
    """`seconds`, for the time between two firings."""
    refuse_months(length)
    return seconds(length)


def format_duration(length: float) -> str:
    """A duration in its two largest units, such as `1h30m`."""
    if length < 10:
        return f"{round(length, 2):g}s"
    rest = round(length)
    parts: list[str] = []
    for unit in "dhms":
        count, rest = divmod(rest, int(_UNITS[unit]))
        if count or parts:
            parts.append(f"{count}{unit}" if count else "")
    return "".join(parts[:2])


def find_zone(name: str) -> tzinfo:
    """The zone of an IANA name, such as Europe/Berlin, or a UsageError that suggests one."""
    from zoneinfo import ZoneInfo, available_timezones

    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        hint = suggestion(name, available_timezones()) or " Use an IANA name, such as Europe/Berlin."
        raise UsageError(f"{name!r} is not a time zone.{hint}") from None


def instant(when: str | date, zone: tzinfo) -> datetime:
    """An aware time in `zone`. One without an offset is the zone's wall time, and a date is its 00:00."""
    try:
        if isinstance(when, datetime):
            moment = when
        else:
            moment = datetime.fromisoformat(when.isoformat() if isinstance(when, date) else str.strip(when))
        # By way of UTC, so that a wall time in a skipped hour becomes one that exists.
        return (moment if moment.tzinfo else moment.replace(tzinfo=zone)).astimezone(UTC).astimezone(zone)
    except (ValueError, OverflowError, TypeError):
        raise UsageError(f"{when!r} is not a time. Write it like 2027-01-31T18:00.") from None


def readable(timestamp: float | None, zone: tzinfo) -> str:
    """Unix seconds as wall time for a person, or nothing for None."""
    return "" if timestamp is None else f"{datetime.fromtimestamp(timestamp, zone):%Y-%m-%d %H:%M:%S}"


def iso(timestamp: float | None, zone: tzinfo) -> str | None:
    """Unix seconds as ISO 8601 with the zone's offset, for JSON."""
    return None if timestamp is None else datetime.fromtimestamp(timestamp, zone).isoformat()
