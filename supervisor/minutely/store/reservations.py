"""Ids that are handed out before their jobs or mails are stored."""

import msgspec

from minutely.store.db.database import Database, columns
from minutely.store.jobs import NewJob


def new_id(db: Database) -> int:
    """An id that no other job will get, since none is ever used again."""
    return _use_up(db, "jobs", "(name) VALUES ('')")


def new_mail_id(db: Database) -> int:
    return _use_up(db, "mails", "(message_id, subject, created_at) VALUES ('', '', 0)")


def _use_up(db: Database, table: str, blank_row: str) -> int:
    with db.transaction(synced=False):
        id = db.insert(f"INSERT INTO {table} {blank_row}", ())
        db.execute(f"DELETE FROM {table} WHERE id = ?", (id,))
    return id


def insert(db: Database, job: NewJob, id: int) -> int:
    """`id`, or 0 if another job has that id or the key."""
    values = (id, *msgspec.structs.astuple(job))
    sql = f"INSERT INTO jobs (id, {columns(type(job))}) VALUES ({', '.join('?' * len(values))})"
    return db.insert(f"{sql} ON CONFLICT DO NOTHING", values)
