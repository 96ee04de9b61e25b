"""A week of shifts, firings and outcomes, as rows of marks on one axis."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime, time, timedelta
from typing import NamedTuple

from minutely.api.site import Site
from minutely.store import overview, triggers
from minutely.times import HOUR

MOST_CALENDARS, MOST_TRIGGERS, MOST_JOBS = 4, 20, 10
MOST_FIRINGS = 11_000
"""For each trigger: a week of one a minute."""
OUTCOMES = ("next", "skipped", "cancelled", "done", "waiting", "running", "retried", "failed")
"""Of those that share an hour, the latest in this list is drawn."""


class Line(NamedTuple):
    name: str
    summary: str
    marks: dict[str, list[tuple[float, float]]]
    """For each outcome, the starts and lengths in hours."""


class Week:
    """Today and the six days before it."""

    def __init__(self, site: Site) -> None:
        self.site = site
        self.days = [site.now().date() + timedelta(days) for days in range(-6, 1)]
        midnights = [
            datetime.combine(day, time(), site.zone).timestamp()
            for day in (*self.days, self.days[-1] + timedelta(1))
        ]
        self.start, self.end = midnights[0], midnights[-1]
        self.edges = [self.hour(midnight) for midnight in midnights]
        self.now, self.hours = self.hour(site.time()), self.edges[-1]

    def hour(self, instant: float) -> float:
        return round((min(max(instant, self.start), self.end) - self.start) / HOUR, 2)

    def shifts(self) -> list[Line]:
        lines = []
        with_shifts = [name for name, each in self.site.config.calendars.items() if each.shifts]
        for name in with_shifts[:MOST_CALENDARS]:
            calendar = self.site.calendar(name)
            # A night shift reaches in from the day before.
            edges = [
                (self.hour(shift.start.timestamp()), self.hour(shift.end.timestamp()))
                for day in (self.days[0] - timedelta(1), *self.days)
                for shift in calendar.shifts(day)
            ]
            spans = [(start, end - start) for start, end in edges if end > start]
            lines.append(Line(name, f"{len(spans)} shifts", {"shift": spans}))
        return lines

    def firings(self, finished: Sequence[overview.Run]) -> tuple[list[Line], int]:
        """Those with failures come first. Also says how many triggers were left out."""
        db, lines = self.site.db, []
        failing = {job.trigger_name for job in finished if job.trigger_name and job.state == "failed"}
        rows, count = triggers.in_use(db, self.start, sorted(failing)[:500], MOST_TRIGGERS)
        for row in rows:
            name = row.name
            jobs = overview.firings(db, name, self.start, self.end, MOST_FIRINGS)
            others = [
                (hour, "skipped")
                for first, last in overview.skips(db, name, self.start)
                for hour in range(int(self.hour(first)), int(self.hour(last)) + 1)
            ]
            if (due := row.next_due_at) and due < self.end:
                others.append((int(self.hour(due)), "next"))
            cut = len(jobs) == MOST_FIRINGS
            lines.append(self._line(name, ((job.due_at or 0, job) for job in jobs), cut, others))
        return lines, count - len(lines)

    def other_jobs(self, finished: Sequence[overview.Run], cut: bool) -> tuple[list[Line], int]:
        by_name = defaultdict(list)
        for job in finished:
            if job.due_at is None and job.finished_at < self.end:
                by_name[job.name].append((job.finished_at, job))
        failing = {job.name for job in finished if job.state == "failed"}
        names = sorted(by_name, key=lambda name: (name not in failing, -len(by_name[name]), name))[:MOST_JOBS]
        return [self._line(name, by_name[name], cut) for name in names], len(by_name) - len(names)

    def _line(
        self,
        name: str,
        jobs: Iterable[tuple[float, overview.Run]],
        cut: bool,
        others: Sequence[tuple[int, str]] = (),
    ) -> Line:
        happened = [(int((instant - self.start) // HOUR), _outcome(job)) for instant, job in jobs]
        counts = Counter(outcome for _, outcome in happened)
        worst = dict(sorted({*happened, *others}, key=lambda mark: OUTCOMES.index(mark[1])))
        marks = defaultdict(list)
        for hour, outcome in sorted(worst.items()):
            marks[outcome].append((float(hour), 1.0))
        summary = ", ".join(f"{counts[outcome]:,} {outcome}" for outcome in OUTCOMES if counts[outcome])
        return Line(name, f"of the latest: {summary}" if cut else summary or "no job this week", dict(marks))


def _outcome(job: overview.Run) -> str:
    return "retried" if job.state == "done" and job.attempts > 1 else job.state
