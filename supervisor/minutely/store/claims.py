"""A running job's changes of state. Each is one write, guarded by the job's id, state and claim.

A claim is a number that no other claim of the job has. The attempt's number would not do, because
a job that is handed back gets its attempt back.
"""

from collections.abc import Sequence

from minutely.outcomes import FREE, Ending, Step
from minutely.store.database import Database, Row

_OURS = "id = ? AND {provided:state = 'running'} AND claim = ?"


def claim(db: Database, ids: Sequence[int], claim: int, host: str, slot: str, now: float) -> None:
    """The jobs were read as waiting, and locked, in this transaction."""
    unbroken = max(ids) - min(ids) == len(ids) - 1
    which = "id BETWEEN ? AND ?" if unbroken else f"id IN ({', '.join(map(str, ids))})"
    waiting = db.spell("{provided:state = 'waiting'}")
    db.execute(
        f"""UPDATE jobs SET state = 'running', attempts = attempts + 1, claim = ?, host = ?, slot = ?,
        started_at = ? WHERE {waiting} AND {which}""",
        (claim, host, slot, now, *((min(ids), max(ids)) if unbroken else ())),
    )


def lock_slot(db: Database, host: str, slot: str) -> None:
    """Wait for the slot's last commit, which a server may still be making after its sender has gone."""
    db.lock(f"slot {host} {slot}")


def lock_if_unchanged(db: Database, id: int, attempts: int) -> bool:
    """Lock a job that was read as waiting. False if it no longer is as it was read."""
    sql = "SELECT 1 FROM jobs WHERE id = ? AND {provided:state = 'waiting'} AND attempts = ? {for_update}"
    return bool(db.value(db.spell(sql), (id, attempts)))


def stands(db: Database, id: int, claim: int) -> bool:
    """Whether the job is still this claim's. In a transaction, it then stays so."""
    return bool(db.value(db.spell(f"SELECT 1 FROM jobs WHERE {_OURS} {{for_share}}"), (id, claim)))


def running(db: Database) -> list[Row]:
    return db.query(
        """SELECT id, name, attempts, host, slot, claim, started_at, cancelling FROM jobs
        WHERE state = 'running' ORDER BY id"""
    )


def firing_of(db: Database, id: int) -> Row:
    return db.query_one(
        "SELECT trigger_name, due_at, period_start, period_end, period_label FROM jobs WHERE id = ?", (id,)
    )


def mark_committed(db: Database, id: int, claim: int) -> bool:
    """False if the job was cancelled, is no longer this claim's, or has committed and lost the reply."""
    sql = f"UPDATE jobs SET committed = 1 WHERE {_OURS} AND cancelling = 0 AND committed = 0"
    return db.execute(db.spell(sql), (id, claim)) > 0


def standing(db: Database, ending: Ending) -> Row | None:
    sql = f"""SELECT name, attempts - forgiven AS used, committed, cancelling,
            (SELECT count(*) FROM attempts
            WHERE job_id = id AND outcome = 'killed' AND number > forgiven) AS kills
        FROM jobs WHERE {_OURS} {{for_update}}"""
    return db.query_one(db.spell(sql), (ending.job_id, ending.claim))


def finish(db: Database, endings: Sequence[Ending]) -> None:
    """The step of a job that returned, which needs no look at the job first."""
    # Here and below, '' stands in for None, which Python's sqlite3 is slow to bind.
    sql = f"""UPDATE jobs SET state = 'done', started_at = ?, finished_at = ?, result = NULLIF(?, ''),
        error = NULL WHERE {_OURS}"""
    db.execute_set(
        db.spell(sql),
        (float, float, str, int, int),
        [(end.started_at, end.finished_at, end.result or "", end.job_id, end.claim) for end in endings],
    )


def take_step(db: Database, ending: Ending, step: Step, now: float) -> None:
    sql = f"""UPDATE jobs SET state = ?, run_at = COALESCE(?, run_at), attempts = attempts - ?,
        started_at = ?, finished_at = ?, error = COALESCE(?, error) WHERE {_OURS}"""
    db.execute(
        db.spell(sql),
        (
            step.state,
            None if step.delay is None else now + step.delay,
            int(step.refund),
            ending.started_at,
            None if step.state == "waiting" else now,
            ending.error,
            ending.job_id,
            ending.claim,
        ),
    )
    if ending.outcome in FREE and ending.outcome != "unstarted":
        # These can recur without end, so history keeps only the latest of each.
        db.execute("DELETE FROM attempts WHERE job_id = ? AND outcome = ?", (ending.job_id, ending.outcome))


def keep_history(db: Database, endings: Sequence[Ending]) -> None:
    db.execute_set(
        """INSERT INTO attempts (job_id, claim, number, outcome, started_at, seconds, error, output)
        VALUES (?, ?, ?, ?, ?, ?, NULLIF(?, ''), NULLIF(?, '')) ON CONFLICT (job_id, claim) DO NOTHING""",
        (int, int, int, str, float, float, str, str),
        [
            (e.job_id, e.claim, e.number, e.outcome, e.started_at, e.seconds, e.error or "", e.output or "")
            for e in endings
        ],
    )
