"""The outbox's tables. An unsent mail is waiting or failed as its job is, so the two cannot disagree."""

from collections.abc import Iterable

from minutely.store.database import Database, Row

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


def add(db: Database, message_id: str, subject: str, mailing_list: str | None, now: float) -> int:
    return db.insert(
        "INSERT INTO mails (message_id, subject, mailing_list, created_at) VALUES (?, ?, ?, ?)",
        (message_id, subject, mailing_list, now),
    )


def add_body(db: Database, mail_id: int, named_recipients: str | None, text: str, html: str | None) -> None:
    db.execute(
        "INSERT INTO mail_bodies (mail_id, named_recipients, plain, html) VALUES (?, ?, ?, ?)",
        (mail_id, named_recipients, text, html),
    )


def add_attachments(
    db: Database, mail_id: int, files: Iterable[tuple[str, str | None, str | None, str, bytes | None]]
) -> None:
    db.execute_many(
        """INSERT INTO mail_attachments (mail_id, number, filename, content_type, location, sha256, content)
        VALUES (?, ?, ?, ?, ?, ?, ?)""",
        [(mail_id, number, *file) for number, file in enumerate(files, 1)],
    )


def set_job(db: Database, mail_id: int, job_id: int) -> None:
    db.execute("UPDATE mails SET job_id = ? WHERE id = ?", (job_id, mail_id))


def get(db: Database, mail_id: int) -> Row | None:
    return db.query_one(f"{_SELECT} WHERE mails.id = ?", (mail_id,))


def newest(db: Database, state: str | None, limit: int) -> list[Row]:
    if state is None:
        return db.query(f"{_SELECT} ORDER BY mails.id DESC LIMIT ?", (limit,))
    sent = "IS NOT NULL" if state == "sent" else "IS NULL"
    return db.query(
        f"{_SELECT} WHERE mails.sent_at {sent} AND {_STATE} = ? ORDER BY mails.id DESC LIMIT ?",
        (state, limit),
    )


def counts(db: Database) -> dict[str, int]:
    unsent = f"SELECT {_STATE}, count(*) FROM {_WITH_JOB} WHERE mails.sent_at IS NULL GROUP BY 1"
    rows = db.query(f"{unsent} UNION ALL SELECT 'sent', count(*) FROM mails WHERE sent_at IS NOT NULL")
    return {"waiting": 0, "failed": 0} | {row[0]: row[1] for row in rows}


def any_waiting(db: Database, queued_by: float, but: int | None = None) -> bool:
    sql = f"""SELECT 1 FROM {_WITH_JOB}
        WHERE mails.sent_at IS NULL AND {_LIVE} AND mails.created_at <= ? AND mails.id <> ? LIMIT 1"""
    return db.query_one(sql, (queued_by, but or 0)) is not None


def lists_used(db: Database) -> set[str]:
    return {row[0] for row in db.query("SELECT DISTINCT mailing_list FROM mails") if row[0]}


def body(db: Database, mail_id: int) -> Row:
    return db.query_one("SELECT * FROM mail_bodies WHERE mail_id = ?", (mail_id,))


def attachments(db: Database, mail_id: int) -> list[Row]:
    return db.query(
        """SELECT filename, content, content_type, location FROM mail_attachments
        WHERE mail_id = ? AND content IS NOT NULL ORDER BY number""",
        (mail_id,),
    )


def digests(db: Database, mail_id: int) -> dict[str, str]:
    sql = "SELECT filename, sha256 FROM mail_attachments WHERE mail_id = ? ORDER BY number"
    return {row[0]: row[1] for row in db.query(sql, (mail_id,))}


def tries(db: Database, mail_id: int) -> list[Row]:
    sql = "SELECT number, started_at, outcome, detail FROM mail_tries WHERE mail_id = ? ORDER BY number"
    return db.query(sql, (mail_id,))


def recipients(db: Database, mail_id: int) -> list[Row]:
    return db.query("SELECT address, outcome, detail FROM mail_recipients WHERE mail_id = ?", (mail_id,))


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
    """By outcome, so that days of refused connections cannot push out the record of a lost reply."""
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
    """The attachments' bytes are dropped, and their digests stay."""
    db.execute("UPDATE mails SET sent_at = ?, error = NULL WHERE id = ?", (now, mail_id))
    db.execute("UPDATE mail_attachments SET content = NULL WHERE mail_id = ?", (mail_id,))


def outage(db: Database) -> Row | None:
    return db.query_one("SELECT failures, retry_at, reason FROM mail_outage")


def set_outage(db: Database, failures: int, retry_at: float, reason: str) -> None:
    db.execute(
        """INSERT INTO mail_outage (id, failures, retry_at, reason) VALUES (1, ?, ?, ?) ON CONFLICT (id)
        DO UPDATE SET failures = excluded.failures, retry_at = excluded.retry_at, reason = excluded.reason""",
        (failures, retry_at, reason),
    )


def end_outage(db: Database) -> None:
    db.execute("DELETE FROM mail_outage")


def reschedule(db: Database, run_at: float, stagger: float) -> None:
    """Make every waiting mail due at `run_at`, plus `stagger` for each try that it has had."""
    db.execute(
        """UPDATE jobs
        SET run_at = ? + ? * (SELECT max(tries) FROM mails WHERE job_id = jobs.id AND sent_at IS NULL)
        WHERE state = 'waiting' AND id IN (SELECT job_id FROM mails WHERE sent_at IS NULL)""",
        (run_at, stagger),
    )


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
