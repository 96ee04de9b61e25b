"""A row as the record that it would be stored as: in its product's unit, and with its employee and cost."""

from collections.abc import Iterable, Iterator
from datetime import date, datetime
from functools import cache, partial

from msgspec.structs import astuple

from jobs.factory.batch import Batch
from jobs.factory.intake.entries import Entry
from jobs.factory.intake.grid import Grid
from jobs.factory.intake.questions import answer, question
from jobs.factory.kinds import Table
from jobs.factory.money import Quantity
from jobs.factory.records import Incident, Production, Record, RecordError
from jobs.factory.settings import folded
from jobs.factory.units import converted

Values = tuple[float, str, str | None, float | None]  # the instant, the name, the employee, the number


class Valuer:
    """Makes the records of one source. `sound` comes first, as it settles the units."""

    def __init__(self, batch: Batch, table: Table, source: str, grid: Grid) -> None:
        self.batch, self.table, self.source, self.grid = batch, table, source, grid
        self.units: dict[str, str | None] = {}  # by product, as written
        self._fold = cache(folded)

    def sound(self, entries: list[Entry]) -> list[Entry]:
        """The rows that can be stored. The others become faults and questions in the grid."""
        if self.table == "production":
            self._settle_units(entries)
        for entry in entries if self.table == "incidents" or any(self.units.values()) else ():
            try:
                if self.table == "incidents" or entry.unit not in ("", self.units[entry.name]):
                    self.batch.values(self.record(entry))
            except RecordError as error:
                self.grid.fault(entry.row, str(error))
        return [entry for entry in entries if entry.row not in self.grid.faults]

    def record(self, entry: Entry) -> Record:
        return next(self.records([entry]))

    def records(self, entries: Iterable[Entry]) -> Iterator[Record]:
        source, details_of, units = self.source, self.grid.details_of, self.units
        has_details = bool(self.grid.detail_names)
        for row, own_id, at, name, employee, number, unit, fingerprint in map(astuple, entries):
            kept = details_of(row) if has_details else None
            if self.table == "incidents":
                cost = None if number is None else int(number)
                yield Incident(
                    at, name, None, cost, source, own_id or None, fingerprint, kept, employee or None
                )
            else:
                quantity = self._in_own_unit(name, number or 0, unit) if unit else number or 0
                yield Production(at, name, quantity, source, own_id or None, fingerprint, kept, units[name])

    def row_values(self, entry: Entry) -> Values:
        """What a row comes to, to compare with the `values` of a stored record."""
        at, name, *rest = self.batch.values(self.record(entry))
        if self.table == "production":
            return at, self._fold(name), None, float(rest[0])
        return self.values(Incident(at, name, rest[0], rest[1], employee_name=rest[2]))

    def values(self, record: Record) -> Values:
        if isinstance(record, Production):
            return record.occurred_at, self._fold(record.product), None, float(record.quantity)
        employee = record.employee_id or self._fold(record.employee_name or "")
        return record.occurred_at, self._fold(record.type), employee, record.cost

    def same_day(self, values: Values) -> tuple[date, str, str | None]:
        """What an incident keeps when its time or cost is corrected."""
        return datetime.fromtimestamp(values[0], self.batch.site.zone).date(), values[1], values[2]

    def _settle_units(self, entries: list[Entry]) -> None:
        """A product keeps the unit that it has. A new one takes the first that the file gives it."""
        given: dict[str, dict[str, None]] = {}
        spellings = dict.fromkeys((entry.name, entry.unit) for entry in entries)
        product = cache(partial(self.batch.spelling, "production"))
        for name, unit in spellings:
            given.setdefault(product(name), {})[unit] = None
        for name in dict.fromkeys(name for name, _ in spellings):
            self.units[name] = self.batch.unit(name) or next(filter(None, given[product(name)]), None)
        mixed = {name for name, units in given.items() if "" in units and len(units) > 2}
        for entry in entries if mixed else ():
            if not entry.unit and product(entry.name) in mixed:
                self.grid.fault(entry.row, f"It has no unit, and other rows of {entry.name} have several.")

    def _in_own_unit(self, product: str, quantity: Quantity, unit: str) -> Quantity:
        own = self.units[product]
        if own is None or unit == own:
            return quantity
        if (number := converted(quantity, unit, own)) is not None:
            return number
        all_in_own = f"If all of the file is in {own}"
        if header := self.grid.titles.get("unit"):
            answers = [
                answer(f"To take only the rows in {own}", where={header: own}),
                answer(all_in_own, set={"unit": own}, columns={"unit": ""}),
            ]
        else:
            answers = [answer(all_in_own, set={"unit": own})]
        clash = f"{product} is counted in {own}, and {unit} cannot be converted to that."
        self.grid.ask(question(f"{clash} If they are two products, give them two names.", *answers))
        raise RecordError(f"{product} is counted in {own}, not in {unit}.")
