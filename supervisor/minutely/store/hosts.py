"""The hosts that share a database: their leases, their ticks, and the problems that they have told.

Whatever one host judges about another is timed by the database's clock.
"""

from collections.abc import Iterable

import msgspec

from minutely.store.db.database import Database, columns

ANNOUNCEMENT = "pg_notify('minutely', current_schema())"

TABLES = [
    """CREATE TABLE hosts (
    name TEXT PRIMARY KEY,
    seen_at {time} NOT NULL DEFAULT {now},
    lease_until {time} NOT NULL DEFAULT 0,
    doubted INTEGER NOT NULL DEFAULT 0,
    ticks BIGINT NOT NULL DEFAULT 0,
    ticked_at {time},
    silent_after {time} NOT NULL DEFAULT 0,
    clock_ahead {time},
    stopped INTEGER NOT NULL DEFAULT 0,
    jobs TEXT NOT NULL DEFAULT '',
    digest TEXT NOT NULL DEFAULT '',
    digest_since {time} NOT NULL DEFAULT 0
)""",
    "CREATE TABLE told (key TEXT PRIMARY KEY, text TEXT NOT NULL, host TEXT NOT NULL)",
]

_PRESENT = "(seen_at + silent_after > {now} OR (lease_until > {now} AND doubted = 0))"
_ACTIVE = f"{_PRESENT} AND stopped = 0"


class Host(msgspec.Struct):
    name: str
    ticks: int
    ticked_at: float | None
    clock_ahead: float | None
    stopped: int
    doubted: int
    digest: str
    present: bool
    lease_left: float
    running: int


class Release(msgspec.Struct):
    """What one host has: a digest of its triggers, and the names of its jobs."""

    name: str
    digest: str
    jobs: str


class Told(msgspec.Struct):
    key: str
    text: str
    host: str
    """The one that saw the problem last."""
    returns: bool
    """Whether that host will be back to clear it."""


def session_name(host: str) -> str:
    """The server keeps 63 bytes of ASCII, and a host's name ends in what makes it unique."""
    return f"minutely {host.encode('ascii', 'replace').decode()[-54:]}"


def announce(db: Database) -> None:
    """Tell the processes that listen, on any host, to look at the queue."""
    db.query(f"SELECT {ANNOUNCEMENT}")


def end_transactions_of(db: Database, host: str, older_than: float) -> None:
    """Roll back what a frozen host has left open."""
    db.query(
        """SELECT pg_terminate_backend(pid) FROM pg_stat_activity
        WHERE application_name = ? AND usename = current_user AND datname = current_database()
        AND xact_start < clock_timestamp() - make_interval(secs => ?)""",
        (session_name(host), older_than),
    )


def renew(db: Database, name: str, lease: float) -> None:
    sql = """INSERT INTO hosts (name, lease_until) VALUES (?, {now} + ?) ON CONFLICT (name)
        DO UPDATE SET lease_until = excluded.lease_until, seen_at = excluded.seen_at, doubted = 0"""
    db.execute(db.render(sql), (name, lease))


def lease_of(db: Database, name: str) -> tuple[float, bool]:
    """The seconds that are left, and whether they are a last chance. A transaction holds back renewals."""
    sql = "SELECT lease_until - {now}, doubted FROM hosts WHERE name = ? {for_update}"
    left, doubted = db.query_one(db.render(sql), (name,)) or (0, False)
    return left, bool(doubted)


def doubt(db: Database, name: str, seconds: float) -> None:
    """Give a host whose lease has lapsed a last chance to renew it."""
    sql = """INSERT INTO hosts (name, lease_until, doubted) VALUES (?, {now} + ?, 1) ON CONFLICT (name)
        DO UPDATE SET lease_until = excluded.lease_until, doubted = 1
        WHERE hosts.lease_until <= {now} AND hosts.doubted = 0"""
    db.execute(db.render(sql), (name, seconds))


def note_tick(db: Database, name: str, at: float, clock: float, silent_after: float, stopped: bool) -> None:
    sql = """INSERT INTO hosts (name, ticks, ticked_at, clock_ahead, silent_after, stopped)
        VALUES (?, 1, ?, ? - {now}, ?, ?) ON CONFLICT (name) DO UPDATE SET ticks = hosts.ticks + 1,
        seen_at = excluded.seen_at, ticked_at = excluded.ticked_at, clock_ahead = excluded.clock_ahead,
        silent_after = excluded.silent_after, stopped = excluded.stopped"""
    db.execute(db.render(sql), (name, at, clock, silent_after, int(stopped)))


def note_stopped(db: Database, name: str, stopped: bool) -> None:
    db.execute("UPDATE hosts SET stopped = ? WHERE name = ?", (int(stopped), name))


def note_release(db: Database, name: str, digest: str, jobs: Iterable[str]) -> None:
    """The digest of a host's triggers, and the names of its jobs."""
    sql = """UPDATE hosts SET digest_since = CASE WHEN digest = ? THEN digest_since ELSE {now} END,
        digest = ?, jobs = ? WHERE name = ? AND (digest <> ? OR jobs <> ?)"""
    names = " ".join(sorted(jobs))
    db.execute(db.render(sql), (digest, digest, names, name, digest, names))


def releases(db: Database) -> list[Release]:
    """Those of the active hosts. The one whose triggers changed last comes first."""
    sql = f"SELECT {columns(Release)} FROM hosts WHERE {_ACTIVE} AND digest <> '' ORDER BY digest_since DESC"
    return db.rows(Release, db.render(sql))


def last_ticks(db: Database, after: float, count: int) -> list[float]:
    """The latest tick of each host, oldest first."""
    sql = "SELECT ticked_at FROM hosts WHERE ticked_at > ? ORDER BY ticked_at DESC LIMIT ?"
    return db.values(sql, (after, count))[::-1]


def every(db: Database) -> list[Host]:
    sql = f"""SELECT name, ticks, ticked_at, clock_ahead, stopped, doubted, digest, {_PRESENT} AS present,
        lease_until - {{now}} AS lease_left,
        (SELECT count(*) FROM jobs WHERE state = 'running' AND host = hosts.name) AS running
        FROM hosts ORDER BY name"""
    return db.rows(Host, db.render(sql))


def prune(db: Database, steady: float, passing: float) -> int:
    """Forget hosts that were last seen so many seconds ago. One that ticked only once is passing."""
    sql = """DELETE FROM hosts WHERE seen_at < {now} - CASE WHEN ticks > 1 THEN ? ELSE ? END
        AND NOT EXISTS (SELECT 1 FROM jobs WHERE state = 'running' AND host = hosts.name)"""
    return db.execute(db.render(sql), (steady, passing))


def told(db: Database) -> list[Told]:
    sql = f"""SELECT key, text, host,
        host IN (SELECT name FROM hosts WHERE {_ACTIVE} AND ticks > 1) AS returns FROM told ORDER BY key"""
    return db.rows(Told, db.render(sql))


def note_told(db: Database, host: str, standing: dict[str, str], cleared: Iterable[str]) -> None:
    db.execute_many(
        """INSERT INTO told (key, text, host) VALUES (?, ?, ?)
        ON CONFLICT (key) DO UPDATE SET host = excluded.host WHERE told.host <> excluded.host""",
        [(key, text, host) for key, text in standing.items()],
    )
    db.execute_many("DELETE FROM told WHERE key = ?", [(key,) for key in cleared])
