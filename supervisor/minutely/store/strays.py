"""Coping with the rows of `jobs` that other programs write. SQLite keeps any value in any column."""

from functools import cache
from typing import Any, get_args

import msgspec

from minutely.store import waits
from minutely.store.db.database import Database

LAST_TIME = 99_999_999_999
LAST_ID = 2**62

ATTEMPTS = "CASE WHEN attempts BETWEEN 0 AND 2000000000 THEN CAST(attempts AS INTEGER) ELSE 0 END"
"""SQL for a waiting job's attempts, as a number to which one can be added."""
SHORT_NAME = "substr(CAST(name AS TEXT), 1, 500)"
"""SQL for a name that fits PostgreSQL's index of failed jobs."""


class Tolerant(msgspec.Struct):
    """A row whose fields have their declared types, whatever was stored. Its floats are times or spans."""

    def __post_init__(self) -> None:
        for name, kind in _kinds(type(self)):
            value = getattr(self, name)
            if value is None or (type(value) is kind and (kind is not float or 0 <= value <= LAST_TIME)):
                continue
            fits = isinstance(value, int | float) and (0 if kind is float else -LAST_ID) <= value <= LAST_TIME
            setattr(self, name, as_text(value) if kind is str else kind(value if fits else 0))


@cache
def _kinds(struct: type[msgspec.Struct]) -> list[tuple[str, Any]]:
    fields = msgspec.structs.fields(struct)
    kinds = ((field.name, (get_args(field.type) or [field.type])[0]) for field in fields)
    return [(name, kind) for name, kind in kinds if kind in (str, int, float)]


def as_text(value: object) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def can_be_looked_up(*texts: str | bytes) -> bool:
    """Whether these were read as they are stored, and together fit an index."""
    joined = "".join(map(as_text, texts))
    return "\ufffd" not in joined and len(joined.encode()) < 2600


def mend_queue(db: Database, queue: object, id: int) -> None:
    """Give the queue of job `id` the name that it reads back as, if that is not the one that is stored."""
    if isinstance(queue, bytes) or "\ufffd" in str(queue):
        stored = "(SELECT queue FROM jobs WHERE id = ?)"
        if db.value(f"SELECT {stored} <> ?", (id, as_text(queue))):
            sql = f"UPDATE jobs SET queue = ? WHERE state = 'waiting' AND queue = {stored}"
            db.execute(sql, (as_text(queue), id))


def fail_unclaimed(db: Database, now: float) -> None:
    """Nobody would ever finish or recover a job that is running without a claim."""
    for id, host, slot, claim in db.query("SELECT id, host, slot, claim FROM jobs WHERE state = 'running'"):
        if not (isinstance(claim, int) and isinstance(host, str | None) and isinstance(slot, str | None)):
            with db.transaction():
                db.execute(
                    f"""UPDATE jobs SET state = 'failed', name = {SHORT_NAME}, finished_at = ?, error = ?
                    WHERE id = ? AND state = 'running'""",
                    (now, "This row was inserted as running, which only a worker can make it.", id),
                )
                waits.pass_on(db, [id], now)


def free_ids(db: Database) -> None:
    """SQLite goes on from the highest id ever given, and after the last there is it takes no more rows."""
    if db.shared or (db.value("SELECT seq FROM sqlite_sequence WHERE name = 'jobs'") or 0) <= LAST_ID:
        return
    with db.transaction():
        if db.value("SELECT 1 FROM jobs WHERE id > ? AND state = 'running'", (LAST_ID,)):
            return
        last = db.value("SELECT max(id) FROM jobs WHERE id BETWEEN 0 AND ?", (LAST_ID,)) or 0
        for id in db.values("SELECT id FROM jobs WHERE id > ? ORDER BY id", (LAST_ID,)):
            last += 1
            db.execute("UPDATE jobs SET id = ? WHERE id = ?", (last, id))
            for table in ("attempts", "job_progress", "job_waits"):
                db.execute(f"UPDATE {table} SET job_id = ? WHERE job_id = ?", (last, id))
            db.execute("UPDATE job_waits SET parent_id = ? WHERE parent_id = ?", (last, id))
        db.execute("UPDATE sqlite_sequence SET seq = ? WHERE name = 'jobs'", (last,))
