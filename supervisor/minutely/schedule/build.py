"""From the settings of tick.toml to calendars and triggers, naming whatever cannot work."""

from datetime import datetime
from functools import lru_cache

import msgspec

from minutely import times
from minutely.config.base import blame
from minutely.config.schedule import CalendarSettings, Moment, TriggerSettings, is_reboot
from minutely.config.sections import Config
from minutely.errors import UsageError, suggestion
from minutely.schedule import protocol
from minutely.schedule.calendars import Calendar
from minutely.schedule.cron import Cron
from minutely.schedule.protocol import Trigger
from minutely.schedule.rules import At, Every
from minutely.schedule.timetable import Era
from minutely.schedule.wrappers import Between, During


class Timing(msgspec.Struct, frozen=True, omit_defaults=True):
    """All that decides a trigger's instants. It is stored, so that the rule outlives an edit."""

    zone: str
    cron: str | None = None
    every: float | None = None
    at: Moment | None = None
    start: str | None = None
    until: str | None = None
    calendar_name: str = ""
    calendar: CalendarSettings | None = None
    # Code cannot be stored. Of a Python trigger that was edited, only its next instant is kept.
    owed: float | None = None


def calendar(config: Config, name: str) -> Calendar:
    """The calendar of [calendars.NAME]."""
    return _calendar(name, msgspec.json.encode(_calendar_settings(config, name)), config.timezone)


def timing(config: Config, settings: TriggerSettings) -> str:
    """A trigger's Timing, as it is stored."""
    days = None
    if settings.calendar is not None:
        with blame("calendar"):
            days = _calendar_settings(config, settings.calendar)
    found = Timing(
        zone=settings.timezone or (days and days.timezone) or config.timezone,
        cron=settings.cron,
        every=None if settings.every is None else float(settings.every),
        at=settings.at,
        start=None if settings.from_ is None else str(settings.from_),
        until=None if settings.until is None else str(settings.until),
        calendar_name=settings.calendar or "",
        calendar=days,
    )
    return msgspec.json.encode(found).decode()


def timing_of_one(config: Config, instant: float | None) -> str:
    """The stored Timing that gives only `instant`."""
    return msgspec.json.encode(Timing(config.timezone, owed=instant)).decode()


def stored_era(name: str, text: str) -> Era:
    """`era` of a stored Timing. Triggers that are timed alike share one, unless their names are hashed."""
    return _stored_era(name if "#" in text else "", text)


@lru_cache(maxsize=2048)
def _stored_era(name: str, text: str) -> Era:
    return era(name, msgspec.json.decode(text, type=Timing))


def era(name: str, timing: Timing) -> Era:
    """The rule that a Timing describes, or a ConfigError that begins with the key that is wrong."""
    with blame("timezone"):
        zone = times.find_zone(timing.zone)
    for key, bound in (("from", timing.start), ("until", timing.until)):
        if bound is not None:
            with blame(key):
                times.instant(bound, zone)
    days = None
    if timing.calendar is not None:
        days = _calendar(timing.calendar_name, msgspec.json.encode(timing.calendar), timing.zone)
    trigger: Trigger = _Once(timing.owed)
    if is_reboot(timing.cron):
        trigger = _AtBoot()
    elif timing.cron is not None:
        with blame("cron"):
            trigger = Cron(timing.cron, name=name)
    elif timing.every is not None:
        with blame("every"):
            trigger = Every(timing.every, anchor=timing.start)
    elif timing.at is not None:
        with blame("at"):
            trigger = At(timing.at, days)
    if days and timing.at is None:
        trigger = During(trigger, days)
    if timing.start or timing.until:
        trigger = Between(trigger, timing.start, timing.until)
    return Era(trigger, zone)


def require_firing(rule: Era, now: float) -> None:
    """Refuse a trigger that can never fire. One whose firings are all past has merely finished."""
    if isinstance(rule.trigger, _AtBoot):
        return
    if isinstance(rule.trigger, Between) and rule.trigger.end:
        now = min(now, times.instant(rule.trigger.end, rule.zone).timestamp())
    if protocol.following(rule.trigger, max(0, now - 5 * 365 * times.DAY), rule.zone) is None:
        raise UsageError(f"it can never fire ({rule.trigger.describe()})")


def _calendar_settings(config: Config, name: str) -> CalendarSettings:
    if name not in config.calendars:
        raise UsageError(f"there is no calendar {name!r}.{suggestion(name, config.calendars)}")
    return config.calendars[name]


def forget_zones() -> None:
    """Read each zone's rules again when it is next used."""
    from zoneinfo import ZoneInfo

    ZoneInfo.clear_cache()
    _calendar.cache_clear()
    _stored_era.cache_clear()


@lru_cache(maxsize=64)
def _calendar(name: str, encoded: bytes, default_zone: str) -> Calendar:
    """Triggers that share a calendar share its work. Settings hold lists, so their JSON is the key."""
    settings = msgspec.json.decode(encoded, type=CalendarSettings)
    with blame(f"calendars.{name}.timezone"):
        return Calendar(name, settings, times.find_zone(settings.timezone or default_zone))


class _AtBoot:
    """No clock can tell when it is due. See firing/boot.py."""

    def next_after(self, instant: datetime) -> None:
        return None

    def describe(self) -> str:
        return "at the first tick after each boot"


class _Once:
    """Fires at one instant, or never."""

    def __init__(self, instant: float | None) -> None:
        self._instant = instant

    def next_after(self, instant: datetime) -> datetime | None:
        if self._instant is None or self._instant <= instant.timestamp():
            return None
        return datetime.fromtimestamp(self._instant, instant.tzinfo)

    def describe(self) -> str:
        return "what it owed before its code changed"
