"""The [calendars.*] and [triggers.*] sections of tick.toml. What their values mean is checked in `build`."""

from datetime import date
from typing import Annotated, Any, Literal

import msgspec

from minutely.config.base import Settings
from minutely.times import Duration

WEEKDAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")

CatchUp = Literal["all", "latest", "none"]
Moment = Literal[
    "shift start", "shift end", "day end", "week end", "month end", "first working day", "last working day"
]


class CalendarSettings(Settings, frozen=True):
    days: list[str] = msgspec.field(default_factory=lambda: list(WEEKDAYS))
    # A shift's hours are the same on every open day, or a table of them by weekday.
    shifts: dict[str, str | dict[str, str]] = msgspec.field(default_factory=dict)
    # These two hold text or TOML's own dates. `closed` may be a table whose keys name the closures.
    closed: list[Any] | dict[str, Any] = msgspec.field(default_factory=list)
    open: list[Any] = msgspec.field(default_factory=list)
    holidays: str | None = None
    timezone: str | None = None

    def __post_init__(self) -> None:
        for key in ("closed", "open"):
            msgspec.structs.force_setattr(self, key, _as_text(getattr(self, key)))


class TriggerSettings(Settings, frozen=True, rename={"from_": "from"}):
    cron: str | None = None
    every: Duration | None = None
    at: Annotated[Moment, msgspec.Meta(description="For a time of day, use cron.")] | None = None
    job: str | None = None
    command: str | list[str] | None = None
    args: dict[str, Any] = msgspec.field(default_factory=dict)
    timezone: str | None = None
    calendar: str | None = None
    catch_up: CatchUp | None = None
    delay: Duration = Duration(0)
    jitter: Duration = Duration(0)
    # Text, or TOML's own date or date-time.
    from_: Any = None
    until: Any = None
    overlap: bool = False

    def __post_init__(self) -> None:
        if sum(rule is not None for rule in (self.cron, self.every, self.at)) != 1:
            raise ValueError("give exactly one of cron, every and at")
        if (self.job is None) == (self.command is None):
            raise ValueError("give exactly one of job and command")
        if self.command is not None and not self.command:
            raise ValueError("the command is empty")
        for key in ("from_", "until"):
            msgspec.structs.force_setattr(self, key, _as_text(getattr(self, key)))


def _as_text(value: Any) -> Any:
    """TOML's unquoted dates as the text they were written in, so that settings survive being kept as JSON."""
    if isinstance(value, list):
        return [_as_text(item) for item in value]
    if isinstance(value, dict):
        return {key: _as_text(item) for key, item in value.items()}
    return value.isoformat() if isinstance(value, date) else value
