"""What a file changes: which rows are new, known or corrections, and which stored records it lacks."""

from collections.abc import Callable, Hashable, Iterator
from datetime import datetime
from operator import attrgetter

import msgspec

from jobs.factory.imports import find_imports
from jobs.factory.intake.entries import Entry
from jobs.factory.intake.outcome import Imported
from jobs.factory.intake.pairing import Pairing, details_agree, details_in
from jobs.factory.intake.questions import answer, question
from jobs.factory.intake.valuing import Valuer
from jobs.factory.money import exact
from jobs.factory.records import Incident, Production, Record, Stored, standing, voided, with_ids
from jobs.factory.wording import counted, listed
from minutely import DAY, readable


class Changes:
    """Found when it is made, and written by `store`. `span` is the time that the file speaks for."""

    def __init__(
        self, valuer: Valuer, entries: list[Entry], span: tuple[float, float], mode: str | None
    ) -> None:
        self.valuer, self.span, self.mode = valuer, span, mode
        self.batch, self.table, self.grid = valuer.batch, valuer.table, valuer.grid
        self.entries = valuer.sound(entries)
        self.corrections: list[tuple[Entry, Stored]] = []
        self.returning: list[tuple[Entry, Stored]] = []  # rows whose record an import or an undo voided
        self.known = self.stay_voided = 0
        self._enriched: list[tuple[int, Record]] = []  # known records that gain details or a unit
        self._renewed: list[tuple[str | None, str, int]] = []  # and those that gain an id or a fingerprint
        imports = find_imports(
            self.batch.tx, "kind = ? AND (voided > 0 OR undone_batch IS NOT NULL)", self.table
        )
        self._replacements = {each.batch for each in imports}
        self._undos = {each.undone_batch for each in imports}
        rows, by_id = self._by_id()
        self._rows = Pairing(rows)
        found = self._nearby(standing, "source = ?")
        left = self._pair(each for each in found if each.id not in by_id)
        self.lacking = [each for each in left if span[0] <= each.record.occurred_at < span[1]]
        self._pair(each for each in self._nearby(voided, "source = ?") if each.id not in by_id)

    @property
    def new(self) -> list[Entry]:
        return self._rows.waiting

    def ask(self, unreadable: set[float], filtered: set[float]) -> None:
        """Without a mode, ask if the file looks like an earlier one that was changed, not added to."""
        if self.mode or not self.entries:
            return
        lacking = [
            each.record for each in self._suspicious(filtered) if each.record.occurred_at not in unreadable
        ]
        returning = [each.record for _, each in self.returning if each.ended_by in self._replacements]
        told = []
        if lacking:
            told.append(f"it lacks {self._told(lacking, 'stored record', 'of its days')}")
        if returning:
            told.append(f"it has {self._told(returning, 'row', 'that a later file withdrew')}")
        if told:
            self.grid.ask(
                question(
                    f"{' and '.join(told)}. Does it replace what is stored?",
                    answer("If it is the whole truth for its days", mode="replace"),
                    answer("If it only adds", mode="add"),
                )
            )

    def ask_about_ids(self) -> None:
        """Ask if the ids begin at 1 again, so that the rows would overwrite the records of another time."""
        if not self.corrections or self.known > self.stay_voided or all(e.id != "1" for e in self.entries):
            return
        first, last = self._extent()
        moved = [pair for pair in self.corrections if not first <= pair[1].record.occurred_at <= last]
        if not moved:
            return
        entry, each = moved[0]
        if len(moved) == 1 and self.valuer.row_values(entry)[1:] == self.valuer.values(each.record)[1:]:
            return  # It only corrects a date.
        header, records = self.grid.titles.get("id", "id"), [each.record for _, each in moved]
        self.grid.ask(
            question(
                f"its ids are those of {self._told(records, 'stored record', 'of another time')}.",
                answer(f"If {header!r} only numbers the lines of each file", columns={"id": ""}),
                answer("If the rows correct those records", columns={"id": header}),
            )
        )

    def store(self, outcome: Imported, cut_short: int | None) -> None:
        """Write the changes. The record `cut_short` came from half a line, and goes if the file lacks it."""
        batch, reason = self.batch, f"import of {self.grid.name}"
        gone = [each for each in self.lacking if self.mode == "replace" or each.id == cut_short]
        gone = self._pair_changed(gone)
        self._note_other_sources()
        for name in (self.table, f"{self.table}_history"):
            batch.tx.execute_many(
                f"UPDATE {name} SET external_id = ?, fingerprint = ? WHERE id = ?", self._renewed
            )
        for each in gone:
            batch.void(self.table, each.id, f"replaced by {self.grid.name}")
        for record_id, record in self._enriched:
            batch.correct(record_id, record, reason, revise=self.table == "incidents")
        for entry, each in self.corrections:
            record = self.valuer.record(entry)
            if entry.fingerprint == each.record.fingerprint:  # Only its details differ.
                record = each.record._replace(details=record.details)
            batch.correct(each.id, record, reason)
        for entry, each in self.returning:
            batch.restore(each.id, self.valuer.record(entry))
        batch.add_all(self.valuer.records(self.new))
        outcome.corrected += len(self.corrections)
        outcome.removed += len(gone)
        outcome.voided += self.stay_voided
        self._count_added([*self.new, *(entry for entry, _ in self.returning)], outcome)
        if ids := [entry.id for entry, _ in self.corrections if entry.id]:
            self.grid.notes.append(f"Corrected: id {listed(ids, 10)}.")

    def _extent(self) -> tuple[float, float]:
        """The first and last instants of the rows."""
        instants = [entry.occurred_at for entry in self.entries]
        return min(instants), max(instants)

    def _nearby(self, find: Callable[..., Iterator[Stored]], condition: str) -> Iterator[Stored]:
        """The records within a day of the span, as a date without a time moves when the shifts change."""
        condition, (start, end) = f"{condition} AND occurred_at BETWEEN ? AND ?", self.span
        return find(self.batch.tx, self.table, condition, self.valuer.source, start - DAY, end + DAY)

    def _by_id(self) -> tuple[list[Entry], set[int]]:
        """The rows that no known id accounts for, and the records that one does."""
        if "id" not in self.grid.columns:
            return self.entries, set()
        by_id: dict[str, Entry] = {}
        for entry in self.entries:
            if entry.id and (first := by_id.setdefault(entry.id, entry)).fingerprint != entry.fingerprint:
                other = self.grid.place(first.row)
                self.grid.fault(entry.row, f"is also on {other}, with other values", "id")
                no_id = answer("If the column is no record's id", columns={"id": ""})
                self.grid.ask(question("an id is on several rows.", no_id))
        found = set()
        for each in with_ids(self.batch.tx, self.table, self.valuer.source, list(by_id)):
            found.add(each.id)
            self._paired(by_id.pop(each.record.external_id or ""), each)
        return [entry for entry in self.entries if not entry.id or by_id.get(entry.id) is entry], found

    def _pair(self, records: Iterator[Stored]) -> list[Stored]:
        """Pair records with rows, the likest first. Returns the records that are left."""
        zone, details_of, pair = self.batch.site.zone, self.grid.details_of, self._rows.pair

        def written(key: Callable[[Entry], Hashable]) -> Callable[[Entry], Hashable]:
            # The second pass of a repeated hour is written like the first.
            return lambda entry: None if datetime.fromtimestamp(entry.occurred_at, zone).fold else key(entry)

        def suits(entry: Entry, record: Record) -> bool:
            return details_agree(details_of(entry.row), record.details)

        exact_row = written(lambda entry: (entry.fingerprint, details_of(entry.row)))
        left = pair(records, exact_row, lambda record: (record.fingerprint, record.details), self._paired)
        left = pair(left, written(lambda e: e.fingerprint), lambda r: r.fingerprint, self._paired, suits)
        left = pair(left, self.valuer.row_values, self.valuer.values, self._paired, suits)
        return pair(left, written(lambda e: e.old_fingerprint), lambda r: r.fingerprint, self._paired)

    def _paired(self, entry: Entry, each: Stored) -> None:
        """Sort a row that has a record: it brings that back, corrects it, or is known."""
        old, details = each.record, self.grid.details_of(entry.row)
        if each.ended_by and (each.ended_by in self._replacements or each.ended_by in self._undos):
            self.returning.append((entry, each))
            return
        if each.ended_by is None and not (
            self._says_the_same(entry, old) and details_agree(details, old.details)
        ):
            self.corrections.append((entry, each))
            return
        self.known += 1
        self.stay_voided += each.ended_by is not None
        # A record takes its row's id, and one of the first release what the row says of a shift or a unit.
        says_more = old.fingerprint == entry.old_fingerprint and not entry.fingerprint.endswith("||")
        if says_more or (entry.id and (entry.id, entry.fingerprint) != (old.external_id, old.fingerprint)):
            old = old._replace(external_id=entry.id or old.external_id, fingerprint=entry.fingerprint)
            self._renewed.append((old.external_id, entry.fingerprint, each.id))
        if each.ended_by is None and (new := self._enrich(entry, old, details)) != old:
            self._enriched.append((each.id, new))

    def _says_the_same(self, entry: Entry, old: Record) -> bool:
        if old.fingerprint == entry.fingerprint or f"{old.fingerprint}||" == entry.fingerprint:
            return True
        ours, theirs = self.valuer.row_values(entry), self.valuer.values(old)
        if isinstance(old, Incident) and old.fingerprint == entry.old_fingerprint:
            return ours[0] == theirs[0]  # The tariff may have changed since.
        return ours == theirs

    def _enrich(self, entry: Entry, old: Record, details: str | None) -> Record:
        """A record takes up details that were filled in later. One that has none is left alone."""
        if isinstance(old, Production) and entry.unit and not old.unit:
            old = old._replace(unit=self.valuer.units[entry.name])
        if details == old.details or not (old.details or self.mode == "replace"):
            return old
        ours, theirs = details_in(details), details_in(old.details)
        if self.mode == "replace":
            return old if ours.keys() == theirs.keys() else old._replace(details=details)
        merged = msgspec.json.encode(dict((ours | theirs).values())).decode()
        return old._replace(details=merged) if ours.keys() - theirs.keys() else old

    def _suspicious(self, filtered: set[float]) -> Iterator[Stored]:
        """The lacking records that the file would have, if it were a later export of the same log."""
        if not self.lacking:
            return
        valuer, (first, last) = self.valuer, self._extent()
        edges: dict[Hashable, set[Hashable]] = {}
        for entry in self.entries:
            if entry.occurred_at in (first, last):
                values = valuer.row_values(entry)
                edges.setdefault(values[:2], set()).add(values)
        days: dict[Hashable, set[bool]] = {}  # whether the new incidents of a day, type and employee have ids
        for entry in self.new if self.table == "incidents" else ():
            days.setdefault(valuer.same_day(valuer.row_values(entry)), set()).add(bool(entry.id))
        for each in self.lacking:
            values = valuer.values(each.record)
            rivals, ids = edges.get(values[:2], set()), days.get(valuer.same_day(values), set())
            is_inside = first < values[0] < last
            # If the file was seen before, a row that differs only in a detail is a changed one too.
            is_changed = rivals - {values} or (rivals and self.known and self.new)
            may_be_cancelled = values[0] in filtered
            may_be_retimed = False in ids or (ids and not each.record.external_id)
            if is_inside or is_changed or may_be_cancelled or may_be_retimed:
                yield each

    def _pair_changed(self, lacking: list[Stored]) -> list[Stored]:
        """A new row that takes the place of a record corrects it. Returns the records that are left."""
        valuer, pair = self.valuer, self._rows.pair

        def corrects(entry: Entry, each: Stored) -> None:
            self.corrections.append((entry, each))

        keys: list[Callable[..., Hashable]] = [tuple, lambda values: values[:3]]
        if self.table == "incidents":
            keys += [valuer.same_day, lambda values: values[:2]]
        for key in keys:
            lacking = pair(lacking, _after(key, valuer.row_values), _after(key, valuer.values), corrects)
        return lacking

    def _told(self, records: list[Record], noun: str, which: str) -> str:
        """Such as `2 rows of its days (2027-01-04 07:00 Jam 5; 2027-01-04 08:00 Jam 7)`."""
        first = []
        for each in records[:3]:
            what = f"{each.product} {exact(each.quantity):,}" if isinstance(each, Production) else each.type
            first.append(f"{readable(each.occurred_at, self.batch.site.zone)[:16]} {what}")
        return f"{counted(len(records), noun)} {which} ({'; '.join(first)}{'; ...' if records[3:] else ''})"

    def _note_other_sources(self) -> None:
        """Note the new rows that another source has too, since a forgotten --source doubles a file."""
        found = self._nearby(standing, "source <> ?") if self.new else ()
        others = {each.record.fingerprint: each.record.source for each in found}
        if equal := [others[entry.fingerprint] for entry in self.new if entry.fingerprint in others]:
            source = f"source {max(equal)!r}" if max(equal) else "no source"
            self.grid.notes.append(
                f"Also stored under {source}, and counted for both: {counted(len(equal), 'row')}."
            )

    def _count_added(self, entries: list[Entry], outcome: Imported) -> None:
        if not entries:
            return
        outcome.added += len(entries)
        instants = [pick(map(attrgetter("occurred_at"), entries)) for pick in (min, max)]
        instants += [moment.timestamp() for moment in (outcome.first, outcome.last) if moment]
        zone = self.batch.site.zone
        outcome.first, outcome.last = (datetime.fromtimestamp(pick(instants), zone) for pick in (min, max))
        if self.table == "production" and not any(self.valuer.units.values()):
            outcome.count("", sum(entry.number or 0 for entry in entries))
            return
        for record in self.valuer.records(entries):
            if isinstance(record, Production):
                outcome.count(record.unit or "", record.quantity)
            else:
                outcome.count("", self.batch.values(record)[3] or 0)
                outcome.without_employee += not record.employee_name


def _after(key: Callable[..., Hashable], values: Callable[..., Hashable]) -> Callable[..., Hashable]:
    return lambda each: key(values(each))
