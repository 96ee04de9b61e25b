"""Which rows of a file are new, which are known, and which are corrections.

A row with an id is the record with that id. Any other row is paired with at most one stored record of its
source, first by what the file said and then by the values that it comes to. Voided records and earlier
versions take part, so that no file brings them back.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator
from datetime import datetime
from functools import cache
from hashlib import sha256
from typing import Any, NamedTuple

from jobs.factory.intake.entries import Entry
from jobs.factory.intake.grid import Grid
from jobs.factory.intake.outcome import Imported
from jobs.factory.intake.staff import Roster
from jobs.factory.money import exact
from jobs.factory.records import Batch, Incident, Production, RecordError, Table
from jobs.factory.settings import folded
from jobs.factory.wording import counted, listed
from minutely import DAY

_VALUES = {"production": "product, NULL, quantity", "incidents": "type, employee_id, cost"}

Values = tuple[float, str, str | None, Any]  # the instant, the product or type, the employee, the number


class Version(NamedTuple):
    id: int
    source: str
    external_id: str | None
    fingerprint: str | None
    ending: str | None  # None for a record as it stands
    occurred_at: float
    name: str
    employee_id: str | None
    number: Any

    def values(self) -> Values:
        number = None if self.number is None else float(self.number)
        return self.occurred_at, folded(self.name), self.employee_id, number


def content_mark(table: Table, source: str, entries: Iterable[Entry]) -> str:
    """Part of a batch's origin, by which the same rows are recognised under any file name."""
    digest = sha256(f"{table} {source}".encode())
    for entry in entries:
        digest.update(f"\n{entry.id}|{entry.fingerprint}".encode())
    return f"[{digest.hexdigest()[:16]}]"


class Matcher:
    def __init__(self, batch: Batch, table: Table, source: str, grid: Grid) -> None:
        self.batch, self.table, self.source, self.grid = batch, table, source, grid
        self._find_employee = cache(Roster(batch.employees.values() if table == "incidents" else ()).find)
        self._paired: set[int] = set()
        self._span, self._zone = (0.0, 0.0), batch.site.zone

    def store(self, entries: list[Entry], outcome: Imported, mark: str) -> None:
        """Write what is new or corrected, unless the grid has a fault."""
        if entries:
            # A date without a time moves within its day when the shifts are changed.
            instants = [entry.occurred_at for entry in entries]
            self._span = min(instants) - DAY, max(instants) + DAY
        entries, corrections = self._by_id(entries, outcome, mark)
        entries = self._unpaired(entries, self._as_written, lambda v: v.fingerprint, outcome)
        entries = self._unpaired(entries, self.values, Version.values, outcome)
        if self.table == "incidents":
            self.refuse_doubles(entries)
        self._note_other_sources(entries)
        entries = [entry for entry in entries if self.table == "production" or self.values(entry)]
        if self.grid.faults:
            return
        for record_id, entry in corrections:
            self.batch.correct(record_id, self.record(entry), f"import of {self.grid.name}")
        self._add(entries, outcome)
        outcome.corrected += len(corrections)
        if corrections:
            self.grid.notes.append(f"Corrected: id {listed([entry.id for _, entry in corrections], 10)}.")

    def record(self, entry: Entry) -> Production | Incident:
        origin = self.source, entry.id or None, entry.fingerprint
        if self.table == "production":
            return Production(entry.occurred_at, entry.name, entry.number or 0, *origin)
        named = self.grid.columns["employee"][entry.row] if "employee" in self.grid.columns else ""
        employee = self._find_employee(entry.employee, named) if entry.employee else None
        cost = None if entry.number is None else int(entry.number)
        return Incident(entry.occurred_at, entry.name, employee, cost, *origin)

    def values(self, entry: Entry) -> Values | None:
        """What the row would store, or None, and a fault in the grid, if it cannot be stored."""
        if self.table == "production":
            return entry.occurred_at, folded(entry.name), None, float(entry.number or 0)
        if entry.row in self.grid.faults:
            return None
        try:
            instant, name, employee, cost, *_ = self.batch.values(self.record(entry))
        except RecordError as error:
            self.grid.fault(entry.row, str(error))
            return None
        return instant, folded(name), employee, None if cost is None else float(cost)

    def versions(self, condition: str, *params: object) -> Iterator[Version]:
        columns = f"id, source, external_id, fingerprint, ending, occurred_at, {_VALUES[self.table]}"
        sql = f"SELECT {columns} FROM {self.table}_versions WHERE {condition}"
        return map(Version._make, self.batch.tx.stream(sql, params))

    def with_ids(self, ids: list[str]) -> Iterator[Version]:
        """The last version of each record that has one of these ids."""
        for start in range(0, len(ids), 900):
            some = ids[start : start + 900]
            condition = f"source = ? AND external_id IN ({', '.join('?' * len(some))})"
            found = [v for v in self.versions(condition, self.source, *some) if v.ending != "corrected"]
            # An id that was voided may have been recorded again by hand.
            yield from {v.external_id: v for v in sorted(found, key=lambda version: version.id)}.values()

    def refuse_doubles(self, entries: list[Entry]) -> None:
        """Refuse each incident that differs only in cost from one that stands, unless ids tell them apart."""
        if not entries:
            return
        instants = [entry.occurred_at for entry in entries]
        condition = "source = ? AND ending IS NULL AND occurred_at BETWEEN ? AND ?"
        standing: dict[Hashable, list[Version]] = {}
        for version in self.versions(condition, self.source, min(instants) - DAY, max(instants) + DAY):
            for key in (version.values()[:3], (version.fingerprint or "").rpartition("|")[0]):
                standing.setdefault(key, []).append(version)
        for entry in entries if standing else ():
            if not (values := self.values(entry)):
                continue
            for twin in standing.get(values[:3]) or standing.get(entry.fingerprint.rpartition("|")[0], []):
                told_apart = entry.id and (twin.external_id or twin.id in self._paired)
                if not told_apart and (twin.number != values[3] or twin.id not in self._paired):
                    self.grid.fault(entry.row, self._double(twin))
                    break

    def _double(self, twin: Version) -> str:
        cost = (
            "no cost" if twin.number is None else f"a cost of {self.batch.settings.money.spell(twin.number)}"
        )
        void = f"void the stored one first: tick factory void incidents {twin.id}"
        cure = f"give its id, {twin.external_id}" if twin.external_id else void
        return (
            f"Incident {twin.id} has the same time, type and employee, and {cost}; it would be paid twice. "
            f"If this is a second incident, give it another time. To change the cost, {cure}"
        )

    def _by_id(
        self, entries: list[Entry], outcome: Imported, mark: str
    ) -> tuple[list[Entry], list[tuple[int, Entry]]]:
        """The rows that no known id accounts for, and the corrections."""
        by_id: dict[str, Entry] = {}
        for entry in entries:
            if entry.id and (first := by_id.setdefault(entry.id, entry)).fingerprint != entry.fingerprint:
                self.grid.fault(
                    entry.row, f"is also on {self.grid.place(first.row)}, with other values", "id"
                )
        corrections, renewed = [], []
        for version in self.with_ids(list(by_id)):
            entry = by_id.pop(version.external_id or "")
            self._paired.add(version.id)
            if version.ending:
                outcome.voided += 1
            elif version.fingerprint != entry.fingerprint and (values := self.values(entry)):
                if values == version.values():
                    renewed.append((entry.fingerprint, version.id))
                else:
                    corrections.append((version.id, entry))
        self.batch.tx.execute_many(f"UPDATE {self.table} SET fingerprint = ? WHERE id = ?", renewed)
        if corrections and self.batch.tx.query_one(
            "SELECT 1 FROM batches WHERE origin LIKE ?", (f"%{mark}",)
        ):
            self.grid.notes.append(
                f"These rows were imported before, so later corrections stand: id "
                f"{listed([entry.id for _, entry in corrections], 10)}. `tick factory record` can undo one."
            )
            corrections = []
        return [entry for entry in entries if not entry.id or by_id.get(entry.id) is entry], corrections

    def _as_written(self, entry: Entry) -> str | None:
        """None in the second pass of a repeated hour, whose wall time would pair it with the first."""
        return None if datetime.fromtimestamp(entry.occurred_at, self._zone).fold else entry.fingerprint

    def _unpaired(
        self,
        entries: list[Entry],
        entry_key: Callable[[Entry], Hashable],
        version_key: Callable[[Version], Hashable],
        outcome: Imported,
    ) -> list[Entry]:
        """Pair rows with stored records that have the same key, one to one. Returns the rows left over."""
        if not entries:
            return entries
        waiting: dict[bool, dict[Hashable, list[Entry]]] = {}  # by whether they have an id, and by key
        taken, named = bytearray(len(self.grid)), []
        for version in self.versions("source = ? AND occurred_at BETWEEN ? AND ?", self.source, *self._span):
            if version.id in self._paired or not (key := version_key(version)):
                continue
            if not waiting:
                waiting = {False: {}, True: {}}
                for entry in reversed(entries):
                    waiting[bool(entry.id)].setdefault(entry_key(entry), []).append(entry)
            # Two different ids are two records. One id and none are the same, exported in two ways.
            if twins := waiting[False].get(key) or (not version.external_id and waiting[True].get(key)):
                entry = twins.pop()
                taken[entry.row] = True
                self._paired.add(version.id)
                outcome.voided += version.ending == "voided"
                if entry.id:
                    named.append((entry.id, entry.fingerprint, version.id))
        for table in (self.table, f"{self.table}_history"):
            self.batch.tx.execute_many(
                f"UPDATE {table} SET external_id = ?, fingerprint = ? WHERE id = ?", named
            )
        return [entry for entry in entries if not taken[entry.row]]

    def _note_other_sources(self, entries: list[Entry]) -> None:
        """A forgotten --source doubles a file, so it should not pass without a word."""
        condition = "source <> ? AND ending IS NULL AND occurred_at BETWEEN ? AND ?"
        fingerprints: set[str] = set()
        equal: dict[str, str] = {}
        for version in self.versions(condition, self.source, *self._span) if entries else ():
            fingerprints = fingerprints or {entry.fingerprint for entry in entries}
            if version.fingerprint in fingerprints:
                equal[version.fingerprint] = f"source {version.source!r}" if version.source else "no source"
        if equal:
            source, rows = min(equal.values()), sum(entry.fingerprint in equal for entry in entries)
            self.grid.notes.append(
                f"Also stored under {source}, and counted for both: {counted(rows, 'row')}."
            )

    def _add(self, entries: list[Entry], outcome: Imported) -> None:
        if not entries:
            return
        records = map(self.record, entries)
        if self.table == "production":
            self.batch.add_production(record for record in records if isinstance(record, Production))
            outcome.total = exact(outcome.total + sum(entry.number or 0 for entry in entries))
        else:
            self.batch.add_incidents(record for record in records if isinstance(record, Incident))
            tariff = cache(self.batch.settings.tariff)
            costs = (tariff(e.name) if e.number is None and e.employee else e.number for e in entries)
            outcome.total += sum(filter(None, costs))
            outcome.without_employee += sum(not entry.employee for entry in entries)
        instants = [entry.occurred_at for entry in entries]
        instants += [moment.timestamp() for moment in (outcome.first, outcome.last) if moment]
        outcome.first, outcome.last = (
            datetime.fromtimestamp(f(instants), self.batch.site.zone) for f in (min, max)
        )
        outcome.added += len(entries)
