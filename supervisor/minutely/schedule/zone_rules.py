"""Noticing that the rules of a time zone have been updated."""

import os
from bisect import bisect_left
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from importlib.util import find_spec
from zoneinfo import TZPATH

from minutely.config.schedule import CalendarSettings, TriggerSettings
from minutely.config.sections import Config
from minutely.errors import UsageError
from minutely.times import DAY, find_zone

_WEEK = 7 * DAY
_FROM, _UNTIL = (int(datetime(year, 1, 1, tzinfo=UTC).timestamp()) for year in (2025, 2075))


def names(config: Config) -> list[str]:
    """The zones that tick.toml names."""
    zoned: list[TriggerSettings | CalendarSettings] = [*config.triggers.values(), *config.calendars.values()]
    return sorted({each.timezone or config.timezone for each in zoned} | {config.timezone})


def files(zones: Iterable[str]) -> list[str]:
    """Where each is read from. tzdata.zi changes with any zone, such as one that only Python code names."""
    package = find_spec("tzdata")
    packaged = (package and package.submodule_search_locations) or ()
    folders = [*TZPATH, *(f"{path}/zoneinfo" for path in packaged)]
    candidates = ([f"{folder}/{name}" for folder in folders] for name in (*zones, "tzdata.zi"))
    return [path for paths in candidates if (path := next(filter(os.path.isfile, paths), None))]


def changes(zones: Iterable[str]) -> list[object]:
    """When the clocks change, and to what. It does not depend on how a host's files are packed."""
    found: list[object] = []
    for name in zones:
        with suppress(UsageError):  # The check of the config names it.
            found += _changes(name)
    return found


def _changes(name: str) -> list[tuple[int, str]]:
    zone, moments = find_zone(name), [_FROM]

    def offset(moment: int) -> timedelta | None:
        return datetime.fromtimestamp(moment, zone).utcoffset()

    def has_changed(moment: int) -> bool:
        return offset(moment) != offset(moments[-1])

    for start in range(_FROM, _UNTIL, _WEEK):
        if has_changed(start + _WEEK):
            moments.append(start + bisect_left(range(start, start + _WEEK), True, key=has_changed))
    return [(moment, str(offset(moment))) for moment in moments]
