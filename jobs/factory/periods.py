"""Finding a report's periods: those that were reported, and otherwise those of its trigger."""

import re
from collections.abc import Iterator
from datetime import date, datetime, timedelta

from jobs.factory.kinds import KINDS, Kind
from jobs.factory.plant import settings_of
from jobs.factory.reports import Report, find_reports
from jobs.workbook.periods import NOT_A_DATE, WEEK, period_holding
from minutely import DAY, Period, Site, UsageError, instant


def trigger_of(site: Site, kind: Kind) -> str | None:
    """The kind's usual trigger."""
    return next(iter(_triggers(site, kind)), None)


def trigger_for(site: Site, kind: Kind, period: Period) -> str | None:
    """The trigger that has this period, such as a weekly one, or else the kind's usual one."""
    for name in _triggers(site, kind):
        if period_at(site, kind, name, period.start.timestamp()) == period:
            return name
    return trigger_of(site, kind)


def _triggers(site: Site, kind: Kind) -> list[str]:
    """The one that is named for its job comes first."""
    job = f"{kind}_report"
    return sorted((name for name, each in site.config.triggers.items() if each.job == job), key=job.__ne__)


def _labelled(site: Site, kind: Kind, label: str, moment: float) -> Period | None:
    periods = (period_at(site, kind, name, moment) for name in _triggers(site, kind))
    return next((period for period in periods if period and period.label == label), None)


def period_at(site: Site, kind: Kind, trigger: str | None, moment: float) -> Period | None:
    """The period that holds an instant. What was reported wins, since the calendar may have changed."""
    row = site.query_one(
        """SELECT id, period_start FROM reports WHERE kind = ? AND period_end > ? AND trigger_name = ?
        ORDER BY period_end LIMIT 1""",
        (kind, moment, trigger or f"{kind}_report"),
    )
    if row and row["period_start"] <= moment:
        return find_reports(site, "id = ?", row["id"])[0].period
    return period_holding(site, trigger, moment) if trigger and trigger in site.config.triggers else None


def period_before(site: Site, report: Report) -> Period | None:
    if week := WEEK.fullmatch(report.label):
        monday = date.fromisocalendar(int(week[1]), int(week[2]), 1)
        return _week(site, report.kind, monday - timedelta(weeks=1))
    trigger = report.trigger_name or trigger_for(site, report.kind, report.period)
    return period_at(site, report.kind, trigger, report.period_start - 0.001)


def _week(site: Site, kind: Kind, monday: date) -> Period:
    """The period of a weekly trigger, or else the production days from Monday to Sunday."""
    label, calendar = "{}-W{:02}".format(*monday.isocalendar()), site.calendar(settings_of(site).calendar)
    start, end = (calendar.day_end(monday + timedelta(days)).astimezone(site.zone) for days in (-1, 6))
    return _labelled(site, kind, label, start.timestamp() + DAY / 2) or Period(start, end, label)


def periods_named(site: Site, kind: Kind, when: str) -> list[Period]:
    """The periods for a month, a week, a day or a time. A day without a report gives the next."""
    text = re.sub(r"_([0-9]{2})([0-9]{2})$", r"T\1:\2", when.strip())
    if week := WEEK.fullmatch(text):
        if KINDS[kind].settles:
            raise UsageError("Compensation is settled by the month. Write it like 2027-01.")
        year, number = int(week[1]), int(week[2])
        if not (1902 <= year <= 2198 and 1 <= number <= date(year, 12, 28).isocalendar().week):
            raise UsageError(f"{when!r} is not a week of the years 1902 to 2198.")
        return [_week(site, kind, date.fromisocalendar(year, number, 1))]
    whole_month = re.fullmatch(r"[0-9]{4}-[0-9]{2}", text)
    try:
        start = instant(f"{text}-01" if whole_month else text, site.zone)
    except UsageError:
        raise UsageError(f"{when!r} {NOT_A_DATE}") from None
    if not 1902 <= start.year <= 2198:
        raise UsageError(f"{when!r} is not between the years 1902 and 2198.")
    if whole_month and (month := _labelled(site, kind, text, start.timestamp() + 14 * DAY)):
        return [month]
    found = []
    if whole_month or re.fullmatch(r"[0-9-]{10}", text):
        # A night shift's period, or day, ends after the date that it is named for.
        until = start + timedelta(days=33 if whole_month else 2)
        found = [period for period in _between(site, kind, start, until) if period.label.startswith(text)]
        found = [period for period in found if period.start.timestamp() <= site.time()] or found
        # Its first hours may still belong to the night shift of the day before.
        start = start.replace(hour=23, minute=59)
    if not found and (period := period_at(site, kind, trigger_of(site, kind), start.timestamp())):
        found = [period]
    if not found:
        raise UsageError(f"No {kind} report covers {when}. See [triggers.{kind}_report] in tick.toml.")
    return found


def _between(site: Site, kind: Kind, start: datetime, until: datetime) -> Iterator[Period]:
    moment, trigger = start.timestamp(), trigger_of(site, kind)
    while moment < until.timestamp() and (period := period_at(site, kind, trigger, moment)):
        yield period
        moment = period.end.timestamp()
