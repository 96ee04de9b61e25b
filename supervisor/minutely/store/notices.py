"""Notices: things that happened once, and that a tick tells as it tells a problem.

One about a job's failure is kept after it has been told, so that the next can be compared with it.
"""

from collections.abc import Iterable

import msgspec

from minutely.problems import Problem
from minutely.store.db.database import Database, columns

TABLES = [
    """CREATE TABLE notices (
    id {id},
    key TEXT NOT NULL,
    cause TEXT NOT NULL,
    cure TEXT NOT NULL,
    quote TEXT NOT NULL,
    at {time} NOT NULL,
    job TEXT,
    claim BIGINT,
    told_at {time}
)"""
]


class Notice(msgspec.Struct):
    id: int
    key: str
    cause: str
    cure: str
    quote: str
    at: float
    job: str | None
    """The name of the job, if this is a failure for good."""
    claim: int | None
    told_at: float | None
    """None until a tick has come across it, and 0 if it was no news."""

    @property
    def problem(self) -> Problem:
        return Problem(self.key, self.cause, self.cure, self.quote)


def add(db: Database, what: Problem, now: float, job: str | None = None, claim: int | None = None) -> None:
    db.execute(
        "INSERT INTO notices (key, cause, cure, quote, at, job, claim) VALUES (?, ?, ?, ?, ?, ?, ?)",
        (*msgspec.structs.astuple(what), now, job, claim),
    )


def keys(db: Database) -> dict[str, bool]:
    """For each key, whether it has notices that no tick has come across."""
    return {
        key: count > seen
        for key, count, seen in db.query("SELECT key, count(*), count(told_at) FROM notices GROUP BY key")
    }


def every(db: Database) -> list[Notice]:
    return db.rows(Notice, f"SELECT {columns(Notice)} FROM notices ORDER BY id")


def mark(db: Database, notices: Iterable[Notice], told_at: float) -> None:
    db.execute_many("UPDATE notices SET told_at = ? WHERE id = ?", [(told_at, each.id) for each in notices])


def remove(db: Database, notices: Iterable[Notice]) -> None:
    if ids := [(each.id,) for each in notices]:
        db.execute_many("DELETE FROM notices WHERE id = ?", ids)


def any_stands(db: Database, name: str | None, claim: int) -> bool:
    """Whether a failure of that job, from that claim or an earlier one, is yet to be dealt with."""
    sql = "SELECT 1 FROM jobs WHERE state = 'failed' AND dismissed = 0 AND name = ? AND claim <= ? LIMIT 1"
    return bool(db.value(sql, (name, claim)))


def succeeded_between(db: Database, first: Notice, last: Notice) -> bool:
    """Whether a job of their name was started after the one failure, and was done before the other."""
    sql = """SELECT 1 FROM jobs WHERE finished_at IS NOT NULL AND finished_at BETWEEN ? AND ?
        AND state = 'done' AND name = ? AND claim BETWEEN ? AND ? LIMIT 1"""
    return bool(db.value(sql, (first.at, last.at, last.job, first.claim, last.claim)))
