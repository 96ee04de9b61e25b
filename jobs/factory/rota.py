"""The shifts and targets that a period's production is held against."""

from datetime import timedelta
from decimal import Decimal

from msgspec import Struct

from jobs.factory.plant import settings_of
from minutely import Period, Site


class Rota(Struct):
    """Stored when the period closes, so that no later edit of tick.toml reaches a revision."""

    shifts: list[tuple[float, float, str]]  # start, end and name, in order
    targets: dict[str, Decimal]  # for the whole period


def rota_of(site: Site, period: Period, *, preview: bool) -> Rota:
    settings = settings_of(site)
    calendar = site.calendar(settings.calendar)
    start, end = period.start.timestamp(), period.end.timestamp()
    # Every day that may have a shift in the period, whatever the calendar's zone.
    first, last = period.start.date(), period.end.date()
    days = [first + timedelta(days=offset) for offset in range(-2, (last - first).days + 2)]
    shifts = sorted(
        (shift.start.timestamp(), shift.end.timestamp(), shift.name)
        for day in days
        for shift in calendar.shifts(day)
        if shift.start.timestamp() < end and shift.end.timestamp() > start
    )
    # Targets are for one open day. A preview, which has no whole day, is held against one.
    whole_days = sum(
        calendar.is_open(day) and start < calendar.day_end(day).timestamp() <= end for day in days
    )
    open_days = whole_days or int(preview)
    return Rota(shifts, {name: each * open_days for name, each in settings.targets.items() if open_days})
