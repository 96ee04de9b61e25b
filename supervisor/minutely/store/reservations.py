"""Ids that are handed out before their jobs are stored."""

import msgspec

from minutely.store.db.database import Database, columns
from minutely.store.jobs import NewJob


def new_id(db: Database) -> int:
    """An id that no other job will get, since none is ever used again."""
    with db.transaction(synced=False):
        id = db.insert("INSERT INTO jobs (name) VALUES ('')", ())
        db.execute("DELETE FROM jobs WHERE id = ?", (id,))
    return id


def insert(db: Database, job: NewJob, id: int) -> int:
    """`id`, or 0 if another job has that id or the key."""
    values = (id, *msgspec.structs.astuple(job))
    sql = f"INSERT INTO jobs (id, {columns(type(job))}) VALUES ({', '.join('?' * len(values))})"
    return db.insert(f"{sql} ON CONFLICT DO NOTHING", values)
