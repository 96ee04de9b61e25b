"""Schedules made at run time: the rows of `triggers` that carry their own definition, in `schedule`."""

import msgspec

from minutely.store import holds
from minutely.store.db.database import Database, columns


class Stored(msgspec.Struct):
    name: str
    schedule: str
    next_due_at: float | None
    error: str | None


def definition(db: Database, name: str) -> str | None:
    text: str | None = db.value("SELECT schedule FROM triggers WHERE name = ?", (name,))
    return text


def starting(db: Database, prefix: str, limit: int = 2**62) -> list[Stored]:
    where, params = _starting(db, prefix)
    sql = f"SELECT {columns(Stored)} FROM triggers WHERE {where} ORDER BY name LIMIT ?"
    return db.rows(Stored, sql, [*params, limit])


def count(db: Database, prefix: str) -> int:
    where, params = _starting(db, prefix)
    return int(db.value(f"SELECT count(*) FROM triggers WHERE {where}", params))


def _starting(db: Database, prefix: str) -> tuple[str, list[object]]:
    if db.shared:  # A server's collation need not keep names with one prefix together.
        return "schedule IS NOT NULL AND starts_with(name, ?)", [prefix]
    return "schedule IS NOT NULL AND name >= ? AND name < ?", [prefix, f"{prefix}\U0010ffff"]


def drop_definition(db: Database, name: str) -> bool:
    """Make a schedule's row an ordinary trigger's. False if it is none."""
    sql = "UPDATE triggers SET schedule = NULL, revision = 0 WHERE name = ? AND schedule IS NOT NULL"
    return db.execute(sql, (name,)) > 0


def forget(db: Database, name: str) -> None:
    """Remove all that is known of a trigger, but for its jobs."""
    for table in ("triggers", "trigger_rules", "trigger_skips"):
        db.execute(f"DELETE FROM {table} WHERE name = ?", (name,))
    holds.lift(db, "trigger", name)
