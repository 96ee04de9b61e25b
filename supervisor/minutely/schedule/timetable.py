"""A trigger's instants with their due times and periods, across the edits that it has had."""

from collections.abc import Iterator, Sequence
from datetime import datetime, tzinfo
from math import inf
from typing import NamedTuple

from minutely.schedule import protocol
from minutely.schedule.hashing import pick
from minutely.schedule.periods import Firing, Period
from minutely.schedule.protocol import Trigger
from minutely.schedule.wrappers import Between
from minutely.times import format_duration


class Era(NamedTuple):
    """A rule that gives the instants after the previous era's, up to and including `until`."""

    trigger: Trigger
    zone: tzinfo
    until: float = inf


class Timetable:
    """Works in Unix seconds. An *instant* is what the rule gives and a period ends at; it is *due* later
    by the delay and the jitter."""

    def __init__(self, name: str, eras: Sequence[Era], delay: float = 0, jitter: float = 0) -> None:
        self.name, self.eras, self.delay, self.jitter = name, eras, delay, jitter
        self.zone = eras[-1].zone

    def unfiltered(self) -> "Timetable":
        eras = [era._replace(trigger=protocol.unfiltered(era.trigger)) for era in self.eras]
        return Timetable(self.name, eras, self.delay, self.jitter)

    def describe(self) -> str:
        words = [str(self.eras[-1].trigger.describe())]
        words += [f"{format_duration(self.delay)} later"] if self.delay else []
        words += [f"with up to {format_duration(self.jitter)} of jitter"] if self.jitter else []
        return ", ".join(words)

    def next_after(self, instant: datetime) -> datetime | None:
        found = self.following(instant.timestamp())
        return None if found is None else self.local(found)

    def following(self, after: float) -> float | None:
        for trigger, zone, until in self.eras:
            if after < until:
                found = protocol.following(trigger, after, zone)
                if found is not None and found <= until:
                    return found
                after = until
        return None

    def instants(self, after: float) -> Iterator[float]:
        while (found := self.following(after)) is not None:
            yield found
            after = found

    def latest(self, until: float) -> float | None:
        return protocol.latest(self, until, self.zone)

    def preceding(self, instant: float) -> float | None:
        return protocol.preceding(self, instant, self.zone)

    def due(self, instant: float) -> float:
        """Jitter stays below the gap to the next instant, so due times are in the order of their instants."""
        if not self.jitter:
            return instant + self.delay
        gap = (self.following(instant) or inf) - instant
        return instant + self.delay + pick(max(1, int(min(self.jitter, gap))), self.name, round(instant))

    def cursor_at(self, now: float) -> float:
        """The point that parts the instants due by `now` from those due later."""
        cursor = now - self.delay
        if self.jitter and (last := self.latest(cursor)) is not None and self.due(last) > now:
            return last - 0.001
        return cursor

    def opening(self, instant: float) -> float:
        """Where the period that ends at `instant` starts, if no job has come before."""
        trigger, zone, _ = self._era(instant)
        # `from` says when firing starts; it does not cut the first period short.
        unbounded = trigger.trigger if isinstance(trigger, Between) else trigger
        for rule in (unbounded, protocol.unfiltered(trigger), self.eras[-1].trigger):
            if (found := protocol.preceding(rule, instant, zone)) is not None:
                return found
        return instant

    def label(self, instant: float) -> str:
        trigger, zone, _ = self._era(instant)
        return protocol.label(trigger, datetime.fromtimestamp(instant, zone))

    def excuse(self, instant: float) -> str | None:
        trigger, zone, _ = self._era(instant)
        return protocol.excuse(trigger, datetime.fromtimestamp(instant, zone))

    def firings(self, after: float) -> Iterator[Firing]:
        """Every firing that is due after `after`, as if none were skipped."""
        start = None
        for instant in self.instants(self.cursor_at(after)):
            start = start or self.local(self.opening(instant))
            period = Period(start, self.local(instant), self.label(instant))
            yield Firing(self.local(self.due(instant)), period)
            start = period.end

    def local(self, moment: float) -> datetime:
        return datetime.fromtimestamp(moment, self.zone)

    def _era(self, instant: float) -> Era:
        return next(era for era in self.eras if instant <= era.until)


def change_over(old: Era, new: Era, now: float) -> float:
    """When an edited rule takes over: now, unless that would lose the shift, day or month in progress.

    Closing the last working day on that day moves the month's firing to yesterday, and it must still be made.
    """
    before, after = Timetable("", [old]), Timetable("", [new])
    coming = before.following(now)
    if coming is None or not (label := before.label(coming)):
        return now
    moved = after.latest(now)
    if moved is None or after.label(moved) != label or moved <= (before.latest(now) or 0):
        return now
    return moved - 0.001
