"""The [calendars.*] and [triggers.*] sections of tick.toml. What their values mean is checked in `build`."""

from datetime import date
from typing import Annotated, Any, Literal

import msgspec

from minutely.config.base import Settings
from minutely.times import Duration, Interval, Timeout

WEEKDAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")

CatchUp = Literal["all", "latest", "none"]
Tell = Literal["failure", "stderr", "output"]
Moment = Literal[
    "shift start", "shift end", "day end", "week end", "month end", "first working day", "last working day"
]
_OTHER_MOMENTS = 'For a time of day, use cron. The last day is at = "month end", or cron = "0 0 L * *".'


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


class CommandOverrides(Settings, frozen=True):
    """The options of [jobs.NAME], as a trigger gives them to its own command. None leaves the default."""

    attempts: int | None = None
    timeout: Timeout | None = None
    backoff: Duration | None = None
    queue: str | None = None
    priority: int | None = None
    concurrency_key: str | None = None
    alert: bool | None = None
    expires: Duration | None = None
    env: dict[str, str] | None = None
    inherit_env: bool | None = None
    cwd: str | None = None
    stdin: str | None = None
    tell: Tell | None = None

    @property
    def overrides(self) -> dict[str, Any]:
        given = zip(CommandOverrides.__struct_fields__, msgspec.structs.astuple(self), strict=False)
        return {key: value for key, value in given if value is not None}


class TriggerSettings(CommandOverrides, frozen=True, rename={"from_": "from"}):
    cron: str | None = None
    every: Interval | None = None
    at: Annotated[Moment, msgspec.Meta(description=_OTHER_MOMENTS)] | None = None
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
        if self.job is not None and self.overrides:
            raise ValueError(
                f"{next(iter(self.overrides))} is an option of the job. Give it where {self.job} is declared"
            )
        if self.at_boot and (self.calendar or self.from_ or self.until or self.delay or self.jitter):
            raise ValueError("@reboot takes no calendar, from, until, delay or jitter")
        for key in ("from_", "until"):
            msgspec.structs.force_setattr(self, key, _as_text(getattr(self, key)))

    @property
    def at_boot(self) -> bool:
        return is_reboot(self.cron)


def is_reboot(cron: str | None) -> bool:
    return cron is not None and cron.strip().lower() == "@reboot"


def _as_text(value: Any) -> Any:
    """TOML's unquoted dates as the text they were written in, so that settings survive being kept as JSON."""
    if isinstance(value, list):
        return [_as_text(item) for item in value]
    if isinstance(value, dict):
        return {key: _as_text(item) for key, item in value.items()}
    return value.isoformat() if isinstance(value, date) else value
