"""The outbox's tables. An unsent mail is waiting or failed as its job is, so the two cannot disagree."""

from collections.abc import Iterable

import msgspec

from minutely.store.db.database import Database, columns

TRIES_KEPT_PER_OUTCOME = 5

TABLES = [
    """CREATE TABLE mails (
        id {id},
        message_id TEXT NOT NULL,
        job_id BIGINT,
        created_at {time} NOT NULL,
        sent_at {time},
        tries BIGINT NOT NULL DEFAULT 0,
        transport TEXT,
        provider_id TEXT,
        error TEXT,
        mailing_list TEXT,
        subject TEXT NOT NULL
    )""",
    "CREATE INDEX mails_unsent ON mails (job_id) WHERE sent_at IS NULL",
    "CREATE INDEX mails_sent ON mails (sent_at) WHERE sent_at IS NOT NULL",
    # Apart from `mails`, so that recording a try does not rewrite the body.
    """CREATE TABLE mail_bodies (
        mail_id BIGINT PRIMARY KEY,
        named_recipients TEXT,
        plain TEXT NOT NULL,
        html TEXT
    )""",
    """CREATE TABLE mail_attachments (
        mail_id BIGINT NOT NULL,
        number BIGINT NOT NULL,
        filename TEXT NOT NULL,
        content_type TEXT NOT NULL,
        location TEXT,
        sha256 TEXT NOT NULL,
        content {blob},
        PRIMARY KEY (mail_id, number)
    )""",
    """CREATE TABLE mail_tries (
        mail_id BIGINT NOT NULL,
        number BIGINT NOT NULL,
        started_at {time} NOT NULL,
        outcome TEXT NOT NULL,
        detail TEXT NOT NULL,
        PRIMARY KEY (mail_id, number)
    )""",
    """CREATE TABLE mail_recipients (
        mail_id BIGINT NOT NULL,
        address TEXT NOT NULL,
        outcome TEXT NOT NULL,
        detail TEXT NOT NULL,
        PRIMARY KEY (mail_id, address)
    )""",
    # A later migration drops it.
    """CREATE TABLE mail_outage (
        id BIGINT PRIMARY KEY CHECK (id = 1),
        failures BIGINT NOT NULL,
        retry_at {time} NOT NULL,
        reason TEXT NOT NULL
    )""",
]

_PARTS = ("mail_bodies", "mail_attachments", "mail_tries", "mail_recipients")
_WITH_JOB = "mails LEFT JOIN jobs ON jobs.id = mails.job_id"
_LIVE = "jobs.state IN ('waiting', 'running')"
_STATE = f"CASE WHEN mails.sent_at IS NOT NULL THEN 'sent' WHEN {_LIVE} THEN 'waiting' ELSE 'failed' END"
_SELECT = f"""SELECT mails.*, {_STATE} AS state, jobs.state AS job_state, jobs.error AS job_error, jobs.run_at
    FROM {_WITH_JOB}"""


class Mail(msgspec.Struct):
    id: int
    message_id: str
    job_id: int
    created_at: float
    sent_at: float | None
    tries: int
    transport: str | None
    provider_id: str | None
    error: str | None
    mailing_list: str | None
    subject: str
    or_default: int
    state: str
    job_state: str | None
    job_error: str | None
    run_at: float | None


class Body(msgspec.Struct):
    named_recipients: str | None
    plain: str
    html: str | None


class File(msgspec.Struct):
    filename: str
    content_type: str | None
    location: str | None
    sha256: str
    content: bytes | None
    """None once the mail is sent, or if the file was too large to attach."""


class Try(msgspec.Struct):
    number: int
    started_at: float
    outcome: str
    detail: str


class Recipient(msgspec.Struct):
    address: str
    outcome: str
    detail: str


def add(
    db: Database, id: int, message_id: str, subject: str, list_name: str | None, or_default: bool, now: float
) -> int:
    """Insert a mail, and return its id. `id` is one that was reserved, or 0 for the next."""
    names = "message_id, subject, mailing_list, or_default, created_at"
    values = (message_id, subject, list_name, int(or_default), now)
    if id:
        return db.insert(f"INSERT INTO mails (id, {names}) VALUES (?, ?, ?, ?, ?, ?)", (id, *values))
    return db.insert(f"INSERT INTO mails ({names}) VALUES (?, ?, ?, ?, ?)", values)


def add_content(db: Database, mail_id: int, body: Body, files: Iterable[File]) -> None:
    sql = "INSERT INTO mail_bodies (mail_id, named_recipients, plain, html) VALUES (?, ?, ?, ?)"
    db.execute(sql, (mail_id, *msgspec.structs.astuple(body)))
    db.execute_many(
        """INSERT INTO mail_attachments (mail_id, number, filename, content_type, location, sha256, content)
        VALUES (?, ?, ?, ?, ?, ?, ?)""",
        [(mail_id, number, *msgspec.structs.astuple(file)) for number, file in enumerate(files, 1)],
    )


def set_job(db: Database, mail_id: int, job_id: int) -> None:
    db.execute("UPDATE mails SET job_id = ? WHERE id = ?", (job_id, mail_id))


def get(db: Database, mail_id: int) -> Mail | None:
    return db.row(Mail, f"{_SELECT} WHERE mails.id = ?", (mail_id,))


def newest(db: Database, state: str | None, limit: int) -> list[Mail]:
    if state is None:
        return db.rows(Mail, f"{_SELECT} ORDER BY mails.id DESC LIMIT ?", (limit,))
    sent = "IS NOT NULL" if state == "sent" else "IS NULL"
    return db.rows(
        Mail,
        f"{_SELECT} WHERE mails.sent_at {sent} AND {_STATE} = ? ORDER BY mails.id DESC LIMIT ?",
        (state, limit),
    )


def counts(db: Database) -> dict[str, int]:
    unsent = f"SELECT {_STATE}, count(*) FROM {_WITH_JOB} WHERE mails.sent_at IS NULL GROUP BY 1"
    rows = db.query(f"{unsent} UNION ALL SELECT 'sent', count(*) FROM mails WHERE sent_at IS NOT NULL")
    return {"waiting": 0, "failed": 0} | dict(map(tuple, rows))


def any_waiting(db: Database, queued_by: float, but: int | None = None) -> bool:
    sql = f"""SELECT 1 FROM {_WITH_JOB}
        WHERE mails.sent_at IS NULL AND {_LIVE} AND mails.created_at <= ? AND mails.id <> ? LIMIT 1"""
    return db.query_one(sql, (queued_by, but or 0)) is not None


def lists_used(db: Database) -> set[str]:
    return set(filter(None, db.values("SELECT DISTINCT mailing_list FROM mails")))


def body(db: Database, mail_id: int) -> Body:
    return db.rows(Body, f"SELECT {columns(Body)} FROM mail_bodies WHERE mail_id = ?", (mail_id,))[0]


def attachments(db: Database, mail_id: int) -> list[File]:
    sql = f"SELECT {columns(File)} FROM mail_attachments WHERE mail_id = ? ORDER BY number"
    return db.rows(File, sql, (mail_id,))


def digests(db: Database, mail_id: int) -> dict[str, str]:
    sql = "SELECT filename, sha256 FROM mail_attachments WHERE mail_id = ? ORDER BY number"
    return dict(map(tuple, db.query(sql, (mail_id,))))


def tries(db: Database, mail_id: int) -> list[Try]:
    return db.rows(
        Try, f"SELECT {columns(Try)} FROM mail_tries WHERE mail_id = ? ORDER BY number", (mail_id,)
    )


def recipients(db: Database, mail_id: int) -> list[Recipient]:
    sql = f"SELECT {columns(Recipient)} FROM mail_recipients WHERE mail_id = ? ORDER BY address"
    return db.rows(Recipient, sql, (mail_id,))


def begin_try(db: Database, mail_id: int, transport: str, detail: str, now: float) -> int:
    """Record a try as unknown, which is what it stays if its worker is killed. Gives its number."""
    db.execute("UPDATE mails SET tries = tries + 1, transport = ? WHERE id = ?", (transport, mail_id))
    number: int = db.value("SELECT tries FROM mails WHERE id = ?", (mail_id,))
    _trim_tries(db, mail_id, "unknown")
    db.execute(
        """INSERT INTO mail_tries (mail_id, number, started_at, outcome, detail)
        VALUES (?, ?, ?, 'unknown', ?)""",
        (mail_id, number, now, detail),
    )
    return number


def end_try(db: Database, mail_id: int, number: int, outcome: str, detail: str) -> None:
    db.execute(
        "UPDATE mail_tries SET outcome = ?, detail = ? WHERE mail_id = ? AND number = ?",
        (outcome, detail, mail_id, number),
    )
    _trim_tries(db, mail_id, outcome)


def _trim_tries(db: Database, mail_id: int, outcome: str) -> None:
    """Keep the last few of each outcome, so that days of refused connections cannot hide a lost reply."""
    same = "mail_tries WHERE mail_id = ? AND outcome = ?"
    db.execute(
        f"DELETE FROM {same} AND number NOT IN (SELECT number FROM {same} ORDER BY number DESC LIMIT ?)",
        (mail_id, outcome, mail_id, outcome, TRIES_KEPT_PER_OUTCOME),
    )


def note_recipients(db: Database, mail_id: int, answers: Iterable[tuple[str, str, str]]) -> None:
    db.execute_many(
        """INSERT INTO mail_recipients (mail_id, address, outcome, detail) VALUES (?, ?, ?, ?)
        ON CONFLICT (mail_id, address) DO UPDATE SET outcome = excluded.outcome, detail = excluded.detail""",
        [(mail_id, *answer) for answer in answers],
    )


def note_result(db: Database, mail_id: int, error: str | None, provider_id: str | None = None) -> None:
    db.execute(
        "UPDATE mails SET error = ?, provider_id = COALESCE(?, provider_id) WHERE id = ?",
        (error, provider_id, mail_id),
    )


def mark_sent(db: Database, mail_id: int, now: float) -> None:
    """Record that it has gone. The attachments' bytes are dropped, and their digests stay."""
    db.execute("UPDATE mails SET sent_at = ?, error = NULL WHERE id = ?", (now, mail_id))
    db.execute("UPDATE mail_attachments SET content = NULL WHERE mail_id = ?", (mail_id,))


def prune(db: Database, before: float, limit: int) -> int:
    """Remove up to `limit` mails that were sent before `before`. Mail that is not sent always stays."""
    old = "SELECT id FROM mails WHERE sent_at < ? ORDER BY sent_at, id LIMIT ?"
    if db.query_one(old, (before, 1)) is None:
        return 0
    with db.transaction():
        db.lock("mails")  # Or another host's pruning would change which mails these are, half-way.
        for table in _PARTS:
            db.execute(f"DELETE FROM {table} WHERE mail_id IN ({old})", (before, limit))
        return db.execute(f"DELETE FROM mails WHERE id IN ({old})", (before, limit))
