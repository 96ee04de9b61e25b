"""`tick why`: what became of a trigger's instants, in words."""

import re
from datetime import date
from itertools import groupby, islice, takewhile

from minutely import times
from minutely.firing import definitions, timetables
from minutely.firing.catch_up import REASONS
from minutely.firing.definitions import Definition
from minutely.outcomes import first_line
from minutely.schedule import wall
from minutely.site.context import Context
from minutely.store import holds
from minutely.store import triggers as store
from minutely.store.jobs import Job
from minutely.store.triggers import Rule

MOST_IN_A_DAY = 1_500


def why(site: Context, name: str, when: str | None) -> list[str]:
    """Lines on the last instant up to `when` (now by default), or on all those of a day if it is a date."""
    what, moment = definitions.find(site, name), definitions.moment(site, when)
    with timetables.blaming(name):
        story = _Story(site, what)
        zones = f" ({story.table.zone}; the times below are in {site.zone})"
        lines = [
            f"{name}: {story.table.describe()}{zones if str(story.table.zone) != str(site.zone) else ''}"
        ]
        if when is not None and (day := _bare_date(when)):
            lines += story.of_day(day)
        else:
            lines += story.of_moment(moment, asked=when is not None)
        return [*lines, story.outlook()]


def last_result(site: Context, name: str) -> str:
    """When a trigger last fired, and what became of that job."""
    row = store.row(site.db, name)
    if row is None or row.last_due_at is None:
        return "has not fired yet"
    job = store.job_due(site.db, name, row.last_due_at)
    return (
        f"{times.readable(row.last_due_at, site.zone)}, {_job(job) if job else 'its job is no longer kept'}"
    )


class _Story:
    def __init__(self, site: Context, what: Definition) -> None:
        name = what.name
        self._site, self._what, self._name, self._now = site, what, name, site.time()
        self._row = store.row(site.db, name)
        self._paused_since = holds.held(site.db, "trigger").get(name)
        earlier = store.earlier_rules(site.db, name)
        if self._row and self._row.timing not in ("", timetables.stored_timing(site, what)):
            earlier.append(Rule(self._now, self._row.timing))  # an edit that no tick has seen yet
        self.table = timetables.timetable(site, what, earlier)
        # Closures and exceptions are told by what the rule would give without them.
        self._candidates = self.table.unfiltered()

    def of_moment(self, moment: float, asked: bool) -> list[str]:
        exact = self._candidates.latest(self.table.cursor_at(moment))
        instant = exact if exact and self.table.due(exact) == moment else self._candidates.latest(moment)
        hit = asked and instant is not None and moment in (instant, self.table.due(instant))
        # Short of a hit, the last instant that was not left out is worth telling too.
        told = sorted(filter(None, {instant, None if hit else self.table.latest(moment)}))
        lines = [f"{self._time(at)}  {self._fate(at)}" for at in told]
        return [*lines, f"{self._time(moment)}  nothing is due at that time"] if asked and not hit else lines

    def of_day(self, day: date) -> list[str]:
        start, end = (wall.reached(day, second, self._site.zone) for second in (0, times.DAY))
        # A day's report is due at the midnight that ends it, so both midnights are told.
        found = takewhile(lambda instant: instant <= end, self._candidates.instants(start - 0.001))
        instants = list(islice(found, MOST_IN_A_DAY))
        lines = []
        for fate, group in groupby(instants, self._fate):
            run = list(group)
            span = f" to {self._time(run[-1])} ({len(run)} firings)" if run[1:] else ""
            lines.append(f"{self._time(run[0])}{span}  {fate}")
        if len(instants) == MOST_IN_A_DAY:
            lines.append(f"Those are the day's first {MOST_IN_A_DAY:,}. Give a time of day for a later one.")
        return lines or [f"{day}  nothing is due on that day", *self.of_moment(end, asked=False)]

    def outlook(self) -> str:
        if self._paused_since is not None:
            return f"Paused since {self._time(self._paused_since)}. Go on with: tick resume {self._name}"
        if (settings := self._what.settings) and settings.at_boot:
            return "Next due after the next boot."
        after = max(self.table.cursor_at(self._now), self._row.cursor_at if self._row else 0)
        coming = self.table.following(after)
        return "It fires no more." if coming is None else f"Next due {self._time(self.table.due(coming))}."

    def _fate(self, instant: float) -> str:
        """What became of one instant, or will."""
        db, row = self._site.db, self._row
        job = store.job_reaching(db, self._name, instant)
        if job and job.due_at and job.period_end == instant:
            late = job.created_at - job.due_at
            delay = (
                f"; queued {times.format_duration(late)} late{self._silence(job.due_at)}" if late > 90 else ""
            )
            return f"fired as {_job(job)}{delay}"
        cover = f"; the period of job {job.id} covers it" if job and (job.period_start or 0) < instant else ""
        due = self.table.due(instant)
        if excuse := self.table.excuse(instant):
            if due > self._now:
                return f"will be skipped because {excuse}"
            return f"skipped because {re.sub(' is (?=closed|between)', ' was ', excuse)}"
        if due > self._now and (row is None or instant > row.cursor_at):
            return "not due yet" if instant > self._now else f"not due until {self._time(due)}"
        if row is None:
            return "not fired, because no tick has seen this trigger yet"
        if instant > row.cursor_at:
            return (
                f"not fired yet, because {row.error or 'no tick has fired triggers since; see tick status'}"
            )
        skip = store.skip_reaching(db, self._name, instant)
        if skip and skip.first_at <= instant:
            if skip.reason == "folded":
                return f"fired or skipped; skips up to {self._time(skip.last_at)} are kept only as a total"
            silence = self._silence(due) if skip.reason != "paused" else ""
            return f"skipped because {REASONS[skip.reason]}{silence}{cover}"
        if instant > row.known_since:
            return "fired; its job is no longer kept"
        if any(start < instant <= end for start, end in row.covered):
            return f"lies in a period that was fired{cover}"
        return f"not fired: this trigger's history starts at {self._time(row.known_since)}; see tick backfill"

    def _silence(self, due: float) -> str:
        span = store.silence_around(self._site.db, due)
        return "" if span is None else "; no tick ran between {} and {}".format(*map(self._time, span))

    def _time(self, moment: float) -> str:
        return times.readable(moment, self._site.zone)


def _job(job: Job) -> str:
    error = first_line(job.error) if job.state != "done" else ""
    return f"job {job.id} ({job.state}{error and f': {error}'})"


def _bare_date(text: str) -> date | None:
    try:
        return date.fromisoformat(text.strip())
    except ValueError:
        return None
