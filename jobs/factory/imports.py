"""The `imports` table: one row for each file that was taken, and taking one back."""

from typing import NamedTuple

from jobs.factory.batch import Batch, changing
from jobs.factory.kinds import Table
from jobs.factory.plant import Reader
from jobs.factory.records import ended
from jobs.factory.tables import insertion
from minutely import Site, Transaction, UsageError

# Keeps two arrivals in order when the clock gives them one instant.
A_MOMENT = 0.001


class Import(NamedTuple):
    id: int
    made_at: float
    received_at: float  # earlier than `made_at` for a file that had been rejected
    kind: str
    source: str
    file: str
    first_at: float | None  # the span that it speaks for: its rows', or with --replace its whole days
    last_at: float | None
    added: int
    corrected: int
    voided: int
    batch: int | None  # None if it changed nothing
    mark: str | None  # by which the same rows with ids are recognised under any file name
    open_end: str | None  # the size and hash of a CSV file that ended within a line
    undone_at: float | None = None
    undone_batch: int | None = None


class Undone(NamedTuple):
    file: str
    voided: int
    restored: int
    revised: list[str]  # reports, by path


def find_imports(db: Reader, condition: str = "1 = 1", *params: object, last: int = 2**31) -> list[Import]:
    """The `last` imports that meet a condition, the oldest first."""
    sql = f"SELECT {', '.join(Import._fields)} FROM imports WHERE {condition} ORDER BY id DESC LIMIT ?"
    return [Import(*row) for row in reversed(db.query(sql, (*params, last)))]


def add_import(tx: Transaction, made: Import) -> int:
    return tx.insert(insertion("imports", Import._fields[1:]), made[1:])


def arrival(site: Site, db: Reader) -> float:
    """Now, as an instant after the arrival of every file that was imported."""
    latest = db.query("SELECT max(received_at) FROM imports")[0][0]
    return max(site.time(), (latest or 0) + A_MOMENT)


def undo(site: Site, number: int) -> Undone:
    """Take an import back: void what it added, and restore what it corrected or voided."""
    with site.transaction() as tx:
        with changing(site, tx, f"undo of import {number}") as batch:
            made = _undoable(tx, number)
            voided, restored = _reverse(batch, made) if made.batch else (0, 0)
        tx.execute(
            "UPDATE imports SET undone_at = ?, undone_batch = ? WHERE id = ?",
            (site.time(), None if batch.is_empty else batch.id, number),
        )
    return Undone(made.file, voided, restored, batch.revised)


def _undoable(tx: Transaction, number: int) -> Import:
    if not (found := find_imports(tx, "id = ?", number) if 0 < number < 2**63 else []):
        raise UsageError(f"There is no import {number}. `tick factory imports` lists them.")
    made = found[0]
    if made.undone_at is not None:
        raise UsageError(f"Import {number} has been undone already.")
    if made.kind == "employees":
        raise UsageError("Employees are never removed. To change their details, import the right list.")
    versions = f"{made.kind}_versions"
    if later := tx.query(
        f"""SELECT id FROM imports WHERE id > ? AND undone_at IS NULL AND batch IN (
            SELECT CASE WHEN ended_batch > ? THEN ended_batch END FROM {versions} WHERE id IN (
                SELECT id FROM {versions} WHERE batch = ?)
            UNION SELECT batch FROM {versions} WHERE id IN (
                SELECT id FROM {made.kind}_history WHERE ended_batch = ?))
        ORDER BY id DESC""",
        (number, *[made.batch or 0] * 3),
    ):
        numbers = ", then ".join(str(row[0]) for row in later)
        raise UsageError(f"Later imports have changed the records of import {number}. First undo {numbers}.")
    return made


def _reverse(batch: Batch, made: Import) -> tuple[int, int]:
    table: Table = "production" if made.kind == "production" else "incidents"
    reason, tx = f"undo of import {made.id}", batch.tx
    written = f"SELECT id FROM {table}_versions WHERE batch = ?"
    standing = {row[0] for row in tx.query(f"SELECT id FROM {table} WHERE id IN ({written})", (made.batch,))}
    by_it = "ended_batch = ? AND ending = ?"
    corrected = {each.id: each.record for each in ended(tx, table, by_it, made.batch, "corrected")}
    for record_id in sorted(standing):
        if record_id in corrected:
            batch.correct(record_id, corrected[record_id], reason)
        else:
            batch.void(table, record_id, reason)
    restored = len(standing & corrected.keys())
    voided = len(standing) - restored
    for record_id, _, record in list(ended(tx, table, by_it, made.batch, "voided")):
        # Its own id may have been recorded again by hand.
        if not record.external_id or not tx.query_one(
            f"SELECT 1 FROM {table} WHERE source = ? AND external_id = ?", (record.source, record.external_id)
        ):
            batch.restore(record_id, record)
            restored += 1
    return voided, restored
