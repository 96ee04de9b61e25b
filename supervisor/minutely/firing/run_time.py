"""Schedules made at run time. Each is checked and given its cursor at once, so ticks read only those due."""

import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import date, datetime, timedelta
from typing import Any, NamedTuple, TypedDict

import msgspec

from minutely.config.base import convert, plain
from minutely.config.schedule import CatchUp, CommandOverrides, Moment, TriggerSettings
from minutely.config.sections import NAME, check_name
from minutely.errors import UsageError
from minutely.firing import definitions, timetables
from minutely.firing.ledger import Ledger
from minutely.queue import arguments
from minutely.schedule import build
from minutely.site.context import Context
from minutely.store import holds, schedules


class Keys(TypedDict, total=False):
    """Those of [triggers.NAME]. `from_` stands for `from`."""

    cron: str | None
    every: str | float | timedelta | None
    at: Moment | None
    timezone: str | None
    calendar: str | None
    catch_up: CatchUp | None
    delay: str | float | timedelta | None
    jitter: str | float | timedelta | None
    from_: str | date | None
    until: str | date | None
    overlap: bool


class Schedule(NamedTuple):
    """A schedule that was made at run time."""

    name: str
    job: str
    args: dict[str, Any]
    keys: dict[str, Any]
    """Such as `cron` and `timezone`, as `Site.schedule` takes them."""
    next_due: datetime | None
    paused: bool
    error: str | None
    """Why it cannot tell when it is due, if so."""


def put(site: Context, name: str, job: str, args: Mapping[str, Any] | None, keys: Mapping[str, Any]) -> None:
    check_name("schedule", name)
    try:
        text = _checked(site, name, job, args, keys)
    except UsageError as error:
        cause = str(error).replace(f"triggers.{name}.", "").replace(f"triggers.{name}: ", "")
        raise UsageError(f"The schedule {name} is refused: {cause}") from None
    if schedules.definition(site.db, name) != text:
        with site.db.transaction() as db:
            Ledger(site, alone=name).define(name, text)
            db.after_commit(site.ring)


def _checked(
    site: Context, name: str, job: str, args: Mapping[str, Any] | None, keys: Mapping[str, Any]
) -> str:
    """The definition as it is stored, which is the same for any spelling of the same values."""
    if name in definitions.declared(site):
        raise UsageError("tick.toml or the code has a trigger of that name.")
    for key in keys:
        if key == "command" or key in CommandOverrides.__struct_fields__:
            raise UsageError(f"it takes no {key}. It names a job, and that has the options it declares.")
    spec = site.spec(job, exact=site.is_behind)
    given = {"from" if key == "from_" else key: value for key, value in keys.items() if value is not None}
    given |= {"job": job, "args": arguments.decode_args(job, arguments.encode_args(job, spec, args))}
    settings = convert(given, TriggerSettings, f"triggers.{name}")
    if settings.at_boot:
        raise UsageError("@reboot is only for tick.toml.")
    arguments.concurrency_key(job, spec, settings.args)
    what = definitions.of_settings(name, settings)
    build.require_firing(timetables.timetable(site, what).eras[-1], site.time())
    stored = {key: value for key, value in plain(settings).items() if key in given and value not in (0, {})}
    return msgspec.json.encode(stored, order="sorted").decode()


def remove(site: Context, name: str) -> bool:
    check_name("schedule", name)
    with site.db.transaction() as db:
        found = schedules.drop_definition(db, name)
        if name not in definitions.declared(site):
            if found:
                schedules.forget(db, name)
        elif not found:
            raise UsageError(f"The trigger {name} is in tick.toml or the code. Remove it there, or pause it.")
    return found


def listed(site: Context, prefix: str, limit: int = 2**62) -> list[Schedule]:
    if prefix and not re.fullmatch(NAME, prefix):
        return []
    paused, zone, found = holds.held(site.db, "trigger"), site.zone, []
    for row in schedules.starting(site.db, prefix, limit):
        keys: dict[str, Any] = {}
        with suppress(ValueError):
            keys = msgspec.json.decode(row.schedule, type=dict[str, Any])
        if "from" in keys:
            keys["from_"] = keys.pop("from")
        due = None if row.error or row.next_due_at is None else datetime.fromtimestamp(row.next_due_at, zone)
        job, args = keys.pop("job", ""), keys.pop("args", {})
        found.append(Schedule(row.name, job, args, keys, due, row.name in paused, row.error))
    return found
