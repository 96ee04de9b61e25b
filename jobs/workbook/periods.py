"""A report's period: finding it, naming its file, and spelling it out."""

import re
from datetime import date, datetime, time, timedelta

from minutely import Period, Site

WEEK = re.compile(r"([0-9]{4})-?[Ww]([0-9]{1,2})")
NOT_A_DATE = "is not a date. Write 2027-01, 2027-W01, 2027-01-09 or 2027-01-09T06:00."


def period_holding(site: Site, trigger: str, moment: float) -> Period | None:
    """The period of a trigger that holds an instant, if any does."""
    # With a delay, the next firings may still belong to periods that have ended.
    after = datetime.fromtimestamp(moment, site.zone)
    while firings := site.preview(trigger, after=after, count=1):
        after, period = firings[0]
        if period.end.timestamp() > moment:
            return period if period.start.timestamp() <= moment else None
    return None


def in_file_name(label: str) -> str:
    """`2027-01-09_0600` for `2027-01-09T06:00`."""
    return label.replace("T", "_").replace(":", "")


def period_in_words(period: Period) -> str:
    """What it is named for, then its span if that is more, as when it takes in a break or a closed day."""
    start, end, label = period
    midnights, last = start.time() == end.time() == time(), end.date() - timedelta(days=1)
    year = "" if end - start < timedelta(days=300) else f" {start.year}"
    if start.date() == end.date():
        span = f"{start:%H:%M} to {end:%H:%M}"
    elif midnights and last > start.date():
        span = f"{start.day} {start:%b}{year} to {last.day} {last:%b}"
    else:
        span = f"{start.day} {start:%b}{year} {start:%H:%M} to {end.day} {end:%b %H:%M}"
    if "T" in label:
        shift = datetime.fromisoformat(label)
        name, plain = f"{_day(shift)}, {shift:%H:%M} shift", False
    elif "W" in label:
        name, plain = f"Week {int(label[-2:])} of {label[:4]}", False
    elif len(label) == len("2027-01-09"):
        day = date.fromisoformat(label)
        name, plain = _day(day), midnights and start.date() == last == day
    elif len(label) == len("2027-01"):
        day = date.fromisoformat(f"{label}-01")
        name, plain = f"{day:%B %Y}", midnights and start.date() == day and end.day == 1 and last >= day
    elif end - start > timedelta(days=1):
        name, plain = f"{span} {last.year}" if midnights else f"{span}, {end.year}", True
    else:
        name, plain = label or _day(start), midnights
    return name if plain else f"{name} ({span})"


def _day(day: date) -> str:
    return f"{day:%A} {day.day} {day:%B %Y}"
