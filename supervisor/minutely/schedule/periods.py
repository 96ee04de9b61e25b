"""What a firing is due at and what it covers."""

from datetime import datetime
from typing import NamedTuple


class Period(NamedTuple):
    """The half-open span [start, end) that a firing covers.

    `label` says what it is for, in local wall time: a shift's start (`2027-01-09T06:00`), a day
    (`2027-01-09`), a week (`2027-W01`) or a month (`2027-01`). It is empty for `cron` and `every`.
    """

    start: datetime
    end: datetime
    label: str = ""


class Firing(NamedTuple):
    """One due instant of a trigger. `due` is the period's end plus any delay and jitter."""

    due: datetime
    period: Period
