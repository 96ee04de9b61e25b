"""Records as they stood after a batch, and what changed between two batches."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from jobs.factory.plant import Reader
from jobs.factory.records import Table
from jobs.factory.tables import VALUES

Record = tuple[Any, ...]  # the id, then the columns of tables.VALUES, then the source


class Change(NamedTuple):
    """A record's two versions. One is None if the record entered or left the span."""

    before: Record | None
    after: Record | None
    voided: bool = False


def latest_batch(db: Reader) -> int:
    return int(db.query("SELECT coalesce(max(id), 0) FROM batches")[0][0])


class Snapshot(NamedTuple):
    """The records of the half-open span from `start` to `end`, once `batch` had been committed."""

    table: Table
    start: float
    end: float
    batch: int

    def records(self, db: Reader) -> Iterator[Record]:
        """In the order of time."""
        return map(tuple, db.stream(*self._select("", "ORDER BY 2, 1")))

    def last(self, db: Reader) -> Record | None:
        row = db.query_one(*self._select("", "ORDER BY 2 DESC LIMIT 1"))
        return None if row is None else tuple(row)

    def has_sources(self, db: Reader) -> bool:
        return db.query_one(*self._select("AND source <> ''", "LIMIT 1")) is not None

    def has_units(self, db: Reader) -> bool:
        return self.table == "production" and self.unit(db) is not None

    def unit(self, db: Reader, product: str | None = None) -> str | None:
        """A product's one unit, which any of its records may have given, or else some product's."""
        where = "WHERE unit IS NOT NULL AND batch <= ?" + (" AND product = ?" if product else "")
        params = (self.batch, product) if product else (self.batch,)
        row = db.query_one(
            f"""SELECT unit FROM production {where}
            UNION ALL SELECT unit FROM production_history {where} AND ended_batch > ? LIMIT 1""",
            (*params, *params, self.batch),
        )
        return None if row is None else str(row[0])

    def changes(self, db: Reader, earlier: int) -> Iterator[Change]:
        """How the records differ from those after the batch `earlier`."""
        ended = db.query(
            f"""SELECT {self._columns} FROM {self.table}_history
            WHERE occurred_at >= ? AND occurred_at < ? AND batch <= ? AND ended_batch > ? AND ended_batch <= ?
            ORDER BY 2, 1""",
            (self.start, self.end, earlier, earlier, self.batch),
        )
        gone = {row[0]: tuple(row) for row in ended}
        for after in map(tuple, db.stream(*self._select("AND batch > ?", "ORDER BY 2, 1", earlier))):
            if (before := gone.pop(after[0], None)) != after:
                yield Change(before, after)
        for record_id, before in gone.items():
            voided = db.query_one(
                f"SELECT 1 FROM {self.table}_history WHERE id = ? AND ending = 'voided' AND ended_batch <= ?",
                (record_id, self.batch),
            )
            yield Change(before, None, voided is not None)

    @property
    def _columns(self) -> str:
        return ", ".join(["id", *VALUES[self.table], "source"])

    def _select(self, condition: str, ending: str, *values: int) -> tuple[str, tuple[float, ...]]:
        # One statement, so that a row which a correction is moving to history is seen exactly once.
        where = f"WHERE occurred_at >= ? AND occurred_at < ? AND batch <= ? {condition}"
        params = (self.start, self.end, self.batch, *values)
        statement = f"""SELECT {self._columns} FROM {self.table} {where} UNION ALL
            SELECT {self._columns} FROM {self.table}_history {where} AND ended_batch > ? {ending}"""
        return statement, (*params, *params, self.batch)
