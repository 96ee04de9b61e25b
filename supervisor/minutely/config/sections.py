"""The engine's sections of tick.toml."""

import re
from contextlib import suppress
from typing import Literal, NamedTuple

import msgspec

from minutely.config.base import Settings, Size
from minutely.config.mail import MailSettings
from minutely.config.schedule import CalendarSettings, Tell, TriggerSettings
from minutely.errors import UsageError
from minutely.times import DAY, HOUR, MINUTE, Duration, Timeout, seconds

NAME = r"\w[\w.:-]{0,99}"
PRIORITY_LIMIT = 10**9
DEFAULT_MODULES = ["jobs/*.py"]


def check_name(kind: str, name: object) -> None:
    if not (isinstance(name, str) and re.fullmatch(NAME, name)):
        raise UsageError(f"{name!r} cannot name a {kind}. Use up to 100 letters, digits and _ . : -")


def check_range(section: object, **ranges: tuple[float, float | None]) -> None:
    """Refuse any of these keys that is not from its least to its most, which may be None."""
    for key, (least, most) in ranges.items():
        value = getattr(section, key)
        if value is not None and not (least <= value and (most is None or value <= most)):
            bounds = f"at least {least:g}" if most is None else f"from {least:g} to {most:g}"
            raise ValueError(f"{key} must be {bounds}, not {value:g}")


class WorkerSettings(Settings, frozen=True):
    max: int = 2
    min: int = 0
    idle: Duration = Duration(2)
    max_age: Duration = Duration(HOUR)
    max_memory: Size = Size(256 * 1024**2)
    grace: Duration = Duration(5)

    def __post_init__(self) -> None:
        check_range(self, max=(1, 256), min=(0, self.max), max_age=(1, None))


class Rate(NamedTuple):
    """At most `starts` jobs in any `period` seconds."""

    starts: int
    period: float

    @classmethod
    def read(cls, text: str) -> "Rate":
        words = {"second": "s", "sec": "s", "minute": "m", "min": "m", "hour": "h", "day": "d", "week": "w"}
        if match := re.fullmatch(r" *([1-9][0-9]{0,8}) */ *([0-9.]*) *(\w+) *", text.lower()):
            with suppress(UsageError):
                if period := seconds((match[2] or "1") + words.get(match[3].removesuffix("s"), match[3])):
                    return cls(int(match[1]), period)
        raise ValueError(f'rate must be a whole number and a period, such as "5/s" or "100/1h", not {text!r}')


class QueueSettings(Settings, frozen=True):
    limit: int | None = None
    per_worker: int = 1
    rate: str | None = None

    def __post_init__(self) -> None:
        check_range(self, limit=(1, None), per_worker=(1, 1000))
        if self.rate is not None:
            Rate.read(self.rate)


class JobOptions(Settings, frozen=True):
    """What `@job(...)` and `[jobs.NAME]` have in common."""

    attempts: int = 3
    timeout: Timeout = Timeout(10 * MINUTE)
    backoff: Duration = Duration(10)
    queue: str = "default"
    priority: int = 0
    concurrency_key: str | None = None
    alert: bool = True
    expires: Duration | None = None

    def __post_init__(self) -> None:
        check_range(
            self,
            attempts=(1, 10**9),
            timeout=(0.001, None),
            expires=(0.001, None),
            priority=(-PRIORITY_LIMIT, PRIORITY_LIMIT),
        )
        check_name("queue", self.queue)


class CommandOptions(JobOptions, frozen=True):
    """With what only a command takes."""

    env: dict[str, str] = {}
    inherit_env: bool = True
    cwd: str = "."
    stdin: str | None = None
    """In place of the job's args as JSON."""
    tell: Tell = "failure"


class CommandSettings(CommandOptions, frozen=True, kw_only=True):
    command: str | list[str]

    def __post_init__(self) -> None:
        JobOptions.__post_init__(self)
        _check_command(self.command)
        for name, value in self.env.items():
            if not name or "=" in name or "\0" in name + value:
                raise ValueError(f"env: {name!r} cannot name a variable, or its value has a NUL in it")
        if "\0" in self.cwd:
            raise ValueError("cwd has a NUL in it")


class ServiceSettings(Settings, frozen=True):
    command: str | list[str]
    count: int = 1
    timeout: Duration | None = None
    idle_timeout: Duration | None = None
    max_memory: Size | None = None
    stop_signal: Literal["TERM", "INT", "QUIT", "HUP", "USR1", "USR2", "KILL"] = "TERM"
    grace: Duration = Duration(5)
    env: dict[str, str] = {}
    cwd: str = "."
    nice: int = 0

    def __post_init__(self) -> None:
        check_range(self, count=(0, 256), nice=(0, 19), timeout=(0.1, None), idle_timeout=(0.1, None))
        _check_command(self.command)


class RetentionSettings(Settings, frozen=True):
    jobs: Duration = Duration(60 * DAY)
    events: Duration = Duration(14 * DAY)
    log_size: Size = Size(1024**2)

    def __post_init__(self) -> None:
        check_range(self, log_size=(1024, None))


class AlertSettings(Settings, frozen=True):
    mail: bool = False
    overdue: Duration = Duration(15 * MINUTE)
    heartbeat: str | None = None
    heartbeat_every: Duration = Duration(5 * MINUTE)

    def __post_init__(self) -> None:
        if self.heartbeat and not re.fullmatch(r"https?://[!-~]+", self.heartbeat):
            raise ValueError("heartbeat must be an http:// or https:// URL")


class StatusSettings(Settings, frozen=True):
    html: str | None = None
    every: Duration = Duration(5 * MINUTE)
    args: bool = False


class Config(Settings, frozen=True):
    """The engine's part of tick.toml, with a field for each key and section. See docs/config.md."""

    timezone: str = "UTC"
    modules: list[str] = msgspec.field(default_factory=DEFAULT_MODULES.copy)
    apps: list[str] = []
    sandbox: bool = False
    database: str = "state/tick.db"
    lease: Duration = Duration(MINUTE)
    pass_env: list[str] = []
    workers: WorkerSettings = WorkerSettings()
    queues: dict[str, QueueSettings] = {}
    jobs: dict[str, CommandSettings] = {}
    calendars: dict[str, CalendarSettings] = {}
    triggers: dict[str, TriggerSettings] = {}
    services: dict[str, ServiceSettings] = {}
    mail: MailSettings = MailSettings()
    retention: RetentionSettings = RetentionSettings()
    alerts: AlertSettings = AlertSettings()
    status: StatusSettings = StatusSettings()

    def __post_init__(self) -> None:
        check_range(self, lease=(1, DAY))
        for pattern in self.modules:
            if not re.fullmatch(r"(\./)?([\w*-]+/)*[\w*-]+\.py", pattern):
                raise ValueError(
                    f'modules: {pattern!r} is not a path inside the site, such as "background/*.py"'
                )
        for kind, names in (("queue", self.queues), ("job", self.jobs), ("trigger", self.triggers)):
            for name in names:
                check_name(kind, name)
        for name in self.services:
            # It becomes part of a file's name.
            if not re.fullmatch(r"\w[\w.-]{0,59}", name):
                raise ValueError(f"{name!r} cannot name a service. Use up to 60 letters, digits and _ . -")
        if len({name.casefold() for name in self.services}) < len(self.services):
            raise ValueError("two services have names that differ only in case. Rename one")

    @property
    def longest_grace(self) -> float:
        return max([self.workers.grace, *(service.grace for service in self.services.values())])


def _check_command(command: str | list[str]) -> None:
    words = [command] if isinstance(command, str) else command
    if not words or not words[0].strip() or any("\0" in word for word in words):
        raise ValueError("the command is empty, or has a NUL in it")
