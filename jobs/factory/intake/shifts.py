"""The plant's shifts and production days, as a file names them."""

import re
from collections.abc import Mapping
from datetime import date, datetime, time, timedelta
from functools import cache
from typing import NamedTuple

from jobs.factory.plant import settings_of
from jobs.factory.settings import folded
from minutely import Site, UsageError, suggestion


class Span(NamedTuple):
    name: str
    start: float
    end: float


class Shifts:
    def __init__(self, site: Site, aliases: Mapping[str, str | int]) -> None:
        self._calendar, self._zone = site.calendar(settings_of(site).calendar), site.zone
        self.on, self.span = cache(self._on), cache(self._span)
        week = [self.on(site.now().date() + timedelta(days)) for days in range(7)]
        self.names = list(dict.fromkeys(span.name for day in sorted(week, key=len)[::-1] for span in day))
        self._known: dict[str, str | int] = {_key(str(n + 1)): n for n in range(max(map(len, week)))}
        self._known |= {_key(name): name for name in self.names}
        for shift in aliases.values():
            if shift != "" and self.find(str(shift)) is None:
                raise UsageError(
                    f"{shift!r} is not a shift of the plant.{suggestion(str(shift), self.names)}"
                )
        self._known |= {_key(name): self._known.get(_key(str(shift)), "") for name, shift in aliases.items()}

    def find(self, text: str) -> str | int | None:
        """The shift that a text stands for, by name or by place in the day, or "" if it is to be none."""
        return self._known.get(_key(text))

    def _span(self, day: date, shift: str | int) -> Span | None:
        """A shift's hours on a day. One that lacks the shift has those of the next day that has it."""
        for ahead in range(8):
            later = day + timedelta(ahead)
            for place, span in enumerate(self.on(later)):
                if shift in (place, span.name):
                    return self._moved(span, ahead)
        return None

    def day_start(self, day: date) -> float:
        """Where a production day begins: at midnight, or when the night shift of the day before ends."""
        return max([self.midnight(day), *(span.end for span in self.on(day - timedelta(1)))])

    def day_of(self, instant: float) -> date:
        day = datetime.fromtimestamp(instant, self._zone).date()
        return day if instant >= self.day_start(day) else day - timedelta(1)

    def end_before(self, instant: float, within: float) -> float | None:
        """The end of a shift that is at an instant, or not more than `within` before it."""
        spans = self.on(self.day_of(instant - within - 1))
        return next((span.end for span in spans if 0 <= instant - span.end <= within), None)

    def midnight(self, day: date) -> float:
        return datetime.combine(day, time(), self._zone).timestamp()

    def _on(self, day: date) -> list[Span]:
        """A day's shifts. A closed day has the hours of the next open one."""
        for ahead in range(40):
            if shifts := self._calendar.shifts(day + timedelta(ahead)):
                spans = (Span(each.name, each.start.timestamp(), each.end.timestamp()) for each in shifts)
                return [self._moved(span, ahead) for span in spans]
        return []

    def _moved(self, span: Span, days: int) -> Span:
        ends = (datetime.fromtimestamp(end, self._zone) - timedelta(days) for end in span[1:])
        return Span(span.name, *(end.timestamp() for end in ends)) if days else span


def _key(text: str) -> str:
    """`Night shift` is `night`, and `2nd shift` is `2`."""
    return re.sub(r"shift|(?<=\d)(st|nd|rd|th)\b|\b0+(?=\d)|[\W_]", "", folded(text)) or folded(text)
