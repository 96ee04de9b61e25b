"""The period of a report that a date names."""

import re
from datetime import date, datetime, time, timedelta

from jobs.workbook.periods import NOT_A_DATE, WEEK, period_holding
from minutely import Period, Site, UsageError, instant


def period_at(site: Site, name: str, moment: datetime) -> Period:
    if period := period_holding(site, name, moment.timestamp()):
        return period
    raise UsageError(f"No period of {name} holds {moment:%Y-%m-%d %H:%M}. See `tick schedule {name}`.")


def period_named(site: Site, name: str, when: str) -> Period:
    """A time gives the period that holds it, and a day the one that holds its end."""
    try:
        if week := WEEK.fullmatch(when):
            first, days = date.fromisocalendar(int(week[1]), int(week[2]), 1), 7
        elif re.fullmatch(r"[0-9]{4}-[0-9]{2}", when):
            first, days = date.fromisoformat(f"{when}-01"), 30
        elif re.fullmatch(r"[0-9-]{10}", when):
            first, days = date.fromisoformat(when), 1
        else:
            first, days = instant(when, site.zone).date(), 0
    except ValueError:
        raise UsageError(f"{when!r} {NOT_A_DATE}") from None
    if not days:
        return period_at(site, name, instant(when, site.zone))
    period = period_at(site, name, datetime.combine(first + timedelta(days // 2), time(23, 59), site.zone))
    if days > 1 and not 0.8 < (period.end - period.start) / timedelta(days) < 1.2:
        raise UsageError(
            f"{name} is not a report by the {'week' if week else 'month'}. Give a day or a time."
        )
    return period
