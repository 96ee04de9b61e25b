"""The `[reports.NAME]` sections of tick.toml."""

import re
from difflib import get_close_matches
from typing import Any, Literal

from msgspec import field

from minutely import Config, ConfigError, Settings

VARIABLE = re.compile(r"\$\{?(\w+)\}?")


class Timing(Settings, frozen=True):
    """The keys of a trigger, which the engine checks."""

    cron: Any = None
    every: Any = None
    at: Any = None
    timezone: Any = None
    calendar: Any = None
    catch_up: Any = None
    delay: Any = None
    jitter: Any = None
    from_: Any = field(default=None, name="from")
    until: Any = None
    overlap: Any = None


class ReportSettings(Timing, frozen=True, kw_only=True):
    query: str
    database: str | None = None
    title: str | None = None
    group_by: list[str] = []
    sums: list[str] = []
    when_empty: Literal["send", "skip"] = "send"

    def __post_init__(self) -> None:
        if self.database is not None and not (VARIABLE.fullmatch(self.database) or "://" in self.database):
            raise ValueError('database must be a URL such as "sqlite:///shop.db", or "$NAME" from .env')
        if str(self.cron).strip().lower() == "@reboot":
            raise ValueError("a report needs a period, and @reboot has none")


def triggers(reports: dict[str, ReportSettings]) -> dict[str, dict[str, Any]]:
    return {
        name: {"job": "query_report", "args": {"report": name}}
        | {
            key.removesuffix("_"): getattr(report, key)
            for key in Timing.__struct_fields__
            if getattr(report, key) is not None
        }
        for name, report in reports.items()
    }


def check(config: Config, reports: dict[str, ReportSettings]) -> None:
    for name in reports:
        if not re.fullmatch(r"\w[\w-]{0,59}", name):  # It names a folder.
            raise ConfigError(f"reports: {name!r} cannot name a report. Use up to 60 letters, digits and _ -")
    if len({name.casefold() for name in reports}) < len(reports):
        raise ConfigError("reports: two have names that differ only in case. Rename one.")
    # A misspelt list would send its report to the general recipients.
    unlisted = {name.lower(): name for name in reports.keys() - config.mail.lists.keys()}
    for name in sorted(config.mail.lists.keys() - config.triggers.keys()):
        for near in get_close_matches(name.lower(), unlisted, cutoff=0.85):
            raise ConfigError(f"mail.lists.{name}: no report has this name. Did you mean {unlisted[near]!r}?")
