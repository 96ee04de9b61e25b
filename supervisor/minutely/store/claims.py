"""A running job's changes of state. Each is one write, guarded by the job's id, state and claim.

A claim is a number that no other claim of the job has. The attempt's number would not do, because
a job that is handed back gets its attempt back.
"""

from collections.abc import Sequence

from minutely.outcomes import FREE, AttemptResult, Outcome, Step
from minutely.store.db.database import Database, among, columns
from minutely.store.strays import ATTEMPTS, LAST_TIME, SHORT_NAME, Tolerant

_OURS = "id = ? AND {unindexed:state = 'running'} AND claim = ?"
_NO_EXPIRY = "expires_at = NULL, "


class ClaimedJob(Tolerant):
    id: int
    name: str
    attempts: int
    host: str
    slot: str
    claim: int
    started_at: float | None
    cancelling: int

    def result(self, outcome: Outcome) -> AttemptResult:
        return AttemptResult(self.id, self.claim, self.attempts, outcome)


class Progress(Tolerant):
    """How far a running job has come through its attempts."""

    name: str
    unique_key: str | None
    used: int
    committed: int
    cancelling: int
    kills: int
    snoozes: int
    postponed: int
    """How often the host has cut this attempt short."""
    advanced_in: int | None
    """The claim under which its checkpoint last moved."""


class Origin(Tolerant):
    """The firing that made a job, if one did."""

    trigger_name: str | None = None
    due_at: float | None = None
    period_start: float | None = None
    period_end: float | None = None
    period_label: str | None = None


def claim(db: Database, ids: Sequence[int], claim: int, host: str, slot: str, now: float) -> None:
    """Mark jobs as running. They were read as waiting, and locked, in this transaction."""
    unbroken = max(ids) - min(ids) == len(ids) - 1
    which = "id BETWEEN ? AND ?" if unbroken else f"id {among(ids)}"
    waiting = db.render("{unindexed:state = 'waiting'}")
    db.execute(
        f"""UPDATE jobs SET state = 'running', attempts = {ATTEMPTS} + 1, claim = ?, host = ?, slot = ?,
        forgiven = CASE WHEN forgiven BETWEEN 0 AND {ATTEMPTS} THEN forgiven ELSE 0 END,
        started_at = ? WHERE {waiting} AND {which}""",
        (claim, host, slot, now, *((min(ids), max(ids)) if unbroken else ())),
    )


def stands(db: Database, id: int, claim: int) -> bool:
    """Whether the job is still this claim's. In a transaction, it then stays so."""
    return bool(db.value(db.render(f"SELECT 1 FROM jobs WHERE {_OURS} {{for_share}}"), (id, claim)))


def running(db: Database) -> list[ClaimedJob]:
    return db.rows(ClaimedJob, f"SELECT {columns(ClaimedJob)} FROM jobs WHERE state = 'running' ORDER BY id")


def any_running(db: Database) -> bool:
    return db.value("SELECT min(id) FROM jobs WHERE state = 'running'") is not None


def cancelling(db: Database) -> set[int]:
    return set(db.values("SELECT id FROM jobs WHERE state = 'running' AND cancelling = 1"))


def last_finish(db: Database) -> float | None:
    sql = "SELECT max(finished_at) FROM jobs WHERE finished_at IS NOT NULL AND finished_at <= ?"
    at: float | None = db.value(sql, (LAST_TIME,))
    return at


def origin(db: Database, id: int) -> Origin:
    return db.row(Origin, f"SELECT {columns(Origin)} FROM jobs WHERE id = ?", (id,)) or Origin()


def mark_committed(db: Database, id: int, claim: int) -> bool:
    """Mark the final transaction. False if the job was cancelled, taken over, or has committed before."""
    sql = f"UPDATE jobs SET committed = 1 WHERE {_OURS} AND cancelling = 0 AND committed = 0"
    return db.execute(db.render(sql), (id, claim)) > 0


def uncommitted(db: Database, ids: Sequence[int]) -> set[int]:
    """Those of these jobs that lack the mark of a final transaction."""
    sql = f"SELECT id FROM jobs WHERE id {among(ids)} AND committed = 0"
    return set(db.values(sql)) if ids else set()


def any_committed(db: Database) -> bool:
    """Whether any job has made its final transaction, and is yet to be recorded."""
    return bool(db.value("SELECT 1 FROM jobs WHERE state = 'running' AND committed = 1 LIMIT 1"))


def progress(db: Database, result: AttemptResult) -> Progress | None:
    """Lock the job, if the claim still stands."""
    sql = f"""SELECT name, unique_key, attempts - forgiven AS used, committed, cancelling,
            (SELECT count(*) FROM attempts
            WHERE job_id = id AND outcome = 'killed' AND number > forgiven) AS kills,
            (SELECT count(*) FROM attempts WHERE job_id = id AND outcome = 'snoozed') AS snoozes,
            (SELECT count(*) FROM attempts
            WHERE job_id = id AND outcome = 'postponed' AND number = jobs.attempts AND seconds IS NOT NULL
            ) AS postponed, advanced_in
        FROM jobs WHERE {_OURS} {{for_update}}"""
    return db.row(Progress, db.render(sql), (result.job_id, result.claim))


def finish(db: Database, results: Sequence[AttemptResult]) -> None:
    """The step of a job that returned, which needs no look at the job first."""
    # Here and below, '' stands in for None, which Python's sqlite3 is slow to bind.
    sql = f"""UPDATE jobs SET state = 'done', started_at = ?, finished_at = ?, result = NULLIF(?, ''),
        error = NULL WHERE {_OURS}"""
    db.execute_set(
        db.render(sql),
        (float, float, str, int, int),
        [(r.started_at, r.finished_at, r.result or "", r.job_id, r.claim) for r in results],
    )


def hand_back(db: Database, results: Sequence[AttemptResult]) -> list[AttemptResult]:
    """The step of jobs that never started. Returns those that need a look first, such as the cancelled."""
    sql = f"""UPDATE jobs SET state = 'waiting', attempts = attempts - 1, started_at = NULL,
        finished_at = NULL WHERE {_OURS} AND cancelling = 0 AND committed = 0"""
    if db.execute_set(db.render(sql), (int, int), [(r.job_id, r.claim) for r in results]) == len(results):
        return []
    standing = {(id, claim) for id, claim in db.query("SELECT id, claim FROM jobs WHERE state = 'running'")}
    return [result for result in results if (result.job_id, result.claim) in standing]


def take_step(db: Database, result: AttemptResult, step: Step, now: float) -> None:
    shorten = f"name = {SHORT_NAME}, " if step.state == "failed" else ""
    started = "" if result.outcome in ("unstarted", "postponed") and result.seconds is None else _NO_EXPIRY
    sql = f"""UPDATE jobs SET state = ?, run_at = COALESCE(?, run_at), attempts = attempts - ?,
        {shorten}{started}started_at = ?, finished_at = ?, error = COALESCE(?, error) WHERE {_OURS}"""
    db.execute(
        db.render(sql),
        (
            step.state,
            None if step.delay is None else now + step.delay,
            int(step.refund),
            result.started_at,
            None if step.state == "waiting" else now,
            result.error,
            result.job_id,
            result.claim,
        ),
    )
    if result.outcome in FREE and result.outcome != "unstarted":
        # These can recur without end, so history keeps only the latest of each.
        db.execute(
            """DELETE FROM attempts WHERE job_id = ? AND outcome = ?
            AND (outcome <> 'postponed' OR seconds IS NULL)""",
            (result.job_id, result.outcome),
        )


def keep_history(db: Database, results: Sequence[AttemptResult]) -> None:
    db.execute_set(
        """INSERT INTO attempts (job_id, claim, number, outcome, started_at, seconds, error, output)
        VALUES (?, ?, ?, ?, ?, ?, NULLIF(?, ''), NULLIF(?, '')) ON CONFLICT (job_id, claim) DO NOTHING""",
        (int, int, int, str, float, float, str, str),
        [
            (r.job_id, r.claim, r.number, r.outcome, r.started_at, r.seconds, r.error or "", r.output or "")
            for r in results
        ],
    )
