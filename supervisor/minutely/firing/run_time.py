"""Schedules made at run time. Each is checked and given its cursor at once, so ticks read only those due."""

import re
import time
from collections.abc import Mapping
from contextlib import suppress
from datetime import date, datetime, timedelta
from typing import Any, NamedTuple, TypedDict

import msgspec

from minutely.config.base import convert, plain
from minutely.config.schedule import CatchUp, CommandOverrides, Moment, TriggerSettings
from minutely.config.sections import NAME, check_name
from minutely.errors import UsageError
from minutely.firing import checking, definitions
from minutely.firing.cursors import Cursor
from minutely.queue import outer
from minutely.schedule import build
from minutely.site.context import Context
from minutely.store import holds, schedules
from minutely.store import triggers as store
from minutely.store.triggers import TriggerRow

_ONLY_FOR_COMMANDS = {"command", *CommandOverrides.__struct_fields__}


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
    """Make a schedule, or replace the one of that name if it differs."""
    check_name("schedule", name)
    try:
        try:
            new = _checked(site, name, job, args, keys)
        except UsageError:
            if site.in_transaction or not site.refresh():  # An edit may just have added what it needs.
                raise
            new = _checked(site, name, job, args, keys)
    except UsageError as error:
        raise UsageError(f"The schedule {name} is refused: {error}") from None
    outer.store(site, outer.transactions(site), lambda _: _write(site, new), lambda: False)


def _write(site: Context, new: TriggerRow) -> bool:
    """Store a schedule. False if it is stored already."""
    db = site.db
    if site.in_transaction and store.add(db, new):  # Then a new one takes one statement, and no savepoint.
        db.after_commit(site.ring)
    elif schedules.definition(db, new.name) == new.schedule:
        return False
    else:
        with db.transaction():
            _add_or_edit(site, new)
            db.after_commit(site.ring)
    return True


def _checked(
    site: Context, name: str, job: str, args: Mapping[str, Any] | None, keys: Mapping[str, Any]
) -> TriggerRow:
    """The row of a new schedule. Its definition is the same for any spelling of the same values."""
    if name in definitions.declared(site):
        raise UsageError("tick.toml or the code has a trigger of that name.")
    if foreign := keys.keys() & _ONLY_FOR_COMMANDS:
        raise UsageError(f"it takes no {min(foreign)}. It names a job, and that has the options it declares.")
    if empty := [key for key, value in keys.items() if value == ""]:  # As from a form that was left blank.
        raise UsageError(f"{empty[0]} is empty. Give a value, or None for the default.")
    site.spec(job)  # It notices an edit, and refuses an unknown job.
    plan = site.plan
    given = {"from" if key == "from_" else key: value for key, value in keys.items() if value is not None}
    given |= {
        "job": job,
        "args": checking.checked_args(plan, job, args, checking.function_at_hand(plan, job)),
    }
    settings = convert(given, TriggerSettings)
    if settings.at_boot:
        raise UsageError("@reboot is only for tick.toml.")
    stored = {key: value for key in given if (value := getattr(settings, "from_" if key == "from" else key))}
    now, text = site.time(), msgspec.json.encode(plain(stored), order="sorted").decode()
    cursor = Cursor(site, TriggerRow(name, now, now, schedule=text, revision=time.time_ns()))
    cursor.definition = definitions.of_settings(name, settings)
    cursor.begin(now)
    if cursor.row.next_at is None:
        build.require_firing(cursor.table.eras[-1], now)
    return cursor.row


def _add_or_edit(site: Context, new: TriggerRow) -> None:
    """Save its row. If there is a schedule of that name, this is an edit of it."""
    db, row = site.db, store.row(site.db, new.name, locking=True)
    if row and row.schedule:
        row.schedule, row.revision = new.schedule, new.revision
        cursor = Cursor(site, row, store.unfinished_rules(db, [row.name]).get(row.name, ()))
        cursor.follow_edit(site.time())
        cursor.store_retired_rules()
        row.error = None
    else:
        if row:  # A trigger of that name was once declared, and what it owed is not this one's.
            schedules.forget(db, new.name)
        row = new
    store.save(db, [row])


def remove(site: Context, name: str) -> bool:
    """Remove a schedule. Its row stays if a declared trigger has taken the name. False if there is none."""
    check_name("schedule", name)
    is_declared = name in definitions.declared(site)

    def exists() -> bool:
        return schedules.definition(site.db, name) is not None

    def drop(_: int) -> bool:
        with site.db.transaction() as db:
            found = schedules.drop_definition(db, name)
            if found and not is_declared:
                schedules.forget(db, name)
        return found

    found = outer.store(site, outer.transactions(site), drop, exists)
    if is_declared and not found:
        raise UsageError(f"The trigger {name} is in tick.toml or the code. Remove it there, or pause it.")
    return bool(found)


def listed(site: Context, prefix: str) -> list[Schedule]:
    """Those whose names start with `prefix`, by name."""
    if not isinstance(prefix, str):
        raise UsageError(f"A prefix is text, not {prefix!r:.60}.")
    if prefix and not re.fullmatch(NAME, prefix):
        return []
    paused, zone, found = holds.held(site.db, "trigger"), site.zone, []
    for row in schedules.starting(site.db, prefix):
        keys: dict[str, Any] = {}
        with suppress(ValueError):
            keys = msgspec.json.decode(row.schedule, type=dict[str, Any])
        if "from" in keys:
            keys["from_"] = keys.pop("from")
        due = None if row.error or row.next_due_at is None else datetime.fromtimestamp(row.next_due_at, zone)
        job, args = keys.pop("job", ""), keys.pop("args", {})
        found.append(Schedule(row.name, job, args, keys, due, row.name in paused, row.error))
    return found
