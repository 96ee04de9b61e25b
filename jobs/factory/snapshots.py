"""Records as they stood after a batch, and what changed between two batches."""

from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from typing import Any, NamedTuple

from jobs.factory.details import WIDE_ROW, picker
from jobs.factory.kinds import Table
from jobs.factory.money import Quantity, exact
from jobs.factory.plant import Reader
from jobs.factory.tables import VALUES

# The id, the columns of tables.VALUES, the source, and a tuple of the texts of the details asked for.
Record = tuple[Any, ...]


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
    details: tuple[str, ...] = ()

    def records(self, db: Reader) -> Iterator[Record]:
        """In the order of time."""
        return self._read(db.stream(*self._select("", "ORDER BY 2, 1")))

    def of_wide_rows(self, db: Reader) -> Iterable[Any]:
        """The records that came from a wide table, in the order of time, with all their details as JSON."""
        whole = self._replace(details=(WIDE_ROW,))
        return db.stream(*whole._select("AND details LIKE ?", "ORDER BY 2, 1", f"%{WIDE_ROW}%"))

    def quantities(self, db: Reader) -> list[tuple[str, Quantity]]:
        """Of each product. A sum of binary fractions is rounded to the decimals that quantities have."""
        records, params = self._select("", "")
        rows = db.query(f"SELECT product, sum(quantity) FROM ({records}) r GROUP BY 1 ORDER BY 1", params)
        return [(name, exact(Decimal(f"{round(n, 6):.15g}") if type(n) is float else n)) for name, n in rows]

    def last_of_each_type(self, db: Reader) -> dict[str, float]:
        """The instant of the last incident. It steps along an index, so that long histories cost no more."""
        step = "SELECT type FROM incidents_versions WHERE type > ? ORDER BY type LIMIT 1"
        found, kind = {}, ""
        while row := db.query_one(step, (kind,)):
            kind = row[0]
            if last := db.query_one(*self._select("AND type = ?", "ORDER BY 2 DESC LIMIT 1", kind)):
                found[kind] = last[1]
        return found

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
        gone = {record[0]: record for record in self._read(ended)}
        for after in self._read(db.stream(*self._select("AND batch > ?", "ORDER BY 2, 1", earlier))):
            if (before := gone.pop(after[0], None)) != after:
                yield Change(before, after)
        for record_id, before in gone.items():
            voided = db.query_one(
                f"SELECT 1 FROM {self.table}_history WHERE id = ? AND ending = 'voided' AND ended_batch <= ?",
                (record_id, self.batch),
            )
            yield Change(before, None, voided is not None)

    def _read(self, rows: Iterable[Any]) -> Iterator[Record]:
        if not self.details:
            return ((*row, ()) for row in rows)
        pick = picker(self.details)
        return ((*cells, pick(details)) for *cells, details in rows)

    @property
    def _columns(self) -> str:
        return ", ".join(["id", *VALUES[self.table], "source", *["details"] * bool(self.details)])

    def _select(self, condition: str, ending: str, *values: object) -> tuple[str, Sequence[object]]:
        # One statement, so that a row which a correction is moving to history is seen exactly once.
        where = f"WHERE occurred_at >= ? AND occurred_at < ? AND batch <= ? {condition}"
        params = (self.start, self.end, self.batch, *values)
        statement = f"""SELECT {self._columns} FROM {self.table} {where} UNION ALL
            SELECT {self._columns} FROM {self.table}_history {where} AND ended_batch > ? {ending}"""
        return statement, (*params, *params, self.batch)
