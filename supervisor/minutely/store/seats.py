"""What a rate remembers. A queue that may start N jobs in a period has N seats, each with its latest start.

No seat is taken twice within the period, so no window of that length holds more than N starts.
"""

from collections.abc import Sequence

from minutely.store.db.database import Database

TABLES = [
    """CREATE TABLE seats (
    queue TEXT NOT NULL,
    number INTEGER NOT NULL,
    taken_at {time} NOT NULL,
    job_id BIGINT NOT NULL,
    claim BIGINT NOT NULL,
    PRIMARY KEY (queue, number)
) {clustered}""",
    "CREATE INDEX seats_taken ON seats (queue, taken_at)",
    "CREATE INDEX seats_job ON seats (job_id)",
]


def server_time(db: Database) -> float:
    return float(db.value(db.render("SELECT {now}")))


def used(db: Database, queue: str) -> int:
    """How many seats have ever been taken."""
    return int(db.value("SELECT COALESCE(max(number) + 1, 0) FROM seats WHERE queue = ?", (queue,)))


def earliest(db: Database, queue: str) -> float:
    return float(db.value("SELECT min(taken_at) FROM seats WHERE queue = ?", (queue,)))


def latest(db: Database, queue: str) -> float:
    return float(db.value("SELECT max(taken_at) FROM seats WHERE queue = ?", (queue,)))


def taken_before(db: Database, queue: str, before: float, most: int) -> list[int]:
    sql = "SELECT number FROM seats WHERE queue = ? AND taken_at <= ? ORDER BY taken_at LIMIT ?"
    return db.values(sql, (queue, before, most))


def remove(db: Database, queue: str, from_number: int) -> None:
    db.execute("DELETE FROM seats WHERE queue = ? AND number >= ?", (queue, from_number))


def take(db: Database, queue: str, at: float, claim: int, seated: Sequence[tuple[int, int]]) -> None:
    """`seated` pairs the numbers of seats with the ids of jobs."""
    db.execute_set(
        """INSERT INTO seats (queue, taken_at, claim, number, job_id) VALUES (?, ?, ?, ?, ?)
        ON CONFLICT (queue, number) DO UPDATE
        SET taken_at = excluded.taken_at, claim = excluded.claim, job_id = excluded.job_id""",
        (str, float, int, int, int),
        [(queue, at, claim, *pair) for pair in seated],
    )


def redate(db: Database, starts: Sequence[tuple[float, int, int]]) -> None:
    """Each is a time, a job's id and its claim."""
    db.execute_set("UPDATE seats SET taken_at = ? WHERE job_id = ? AND claim = ?", (float, int, int), starts)


def vacate(db: Database, queue: str, at: float, claims: Sequence[tuple[int, int]]) -> None:
    """Date back the seats of these jobs' ids and claims."""
    sql = "UPDATE seats SET taken_at = ? WHERE queue = ? AND job_id = ? AND claim = ?"
    db.execute_set(sql, (float, str, int, int), [(at, queue, *claim) for claim in claims])


def bring_back(db: Database, queue: str, now: float) -> None:
    db.execute("UPDATE seats SET taken_at = ? WHERE queue = ? AND taken_at > ?", (now, queue, now))
