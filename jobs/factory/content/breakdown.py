"""The details that a report names: their columns, their sums, and a table for each group."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property

from jobs.factory.content.tally import Tally
from jobs.factory.details import Values
from jobs.factory.intake.numbers import read_numbers
from jobs.factory.money import Quantity
from jobs.factory.reports import Report
from jobs.factory.settings import folded
from jobs.factory.snapshots import Record
from jobs.factory.wording import listed
from jobs.workbook import Column, Figure, Table, Value
from minutely import Site

NOT_GIVEN = "Not given"


class Details:
    """Those of one report's records. Each record ends with their texts, in the order of its shape's names."""

    def __init__(self, site: Site, report: Report, records: Iterable[Record] | None = None) -> None:
        self.shape = shape = report.shaping
        keys = [folded(name) for name in shape.names]
        self.place = {name: keys.index(folded(name)) for name in shape.columns + shape.sums + shape.group_by}
        self._records = report.snapshot.records(site) if records is None and shape.names else records or ()

    @cached_property
    def _texts(self) -> dict[str, set[str]]:
        """The different texts of each sum, and one of each other detail that any record has."""
        texts: dict[str, set[str]] = {}
        for record in self._records:
            for name, at in self.place.items():
                found = texts.setdefault(name, set())
                if record[-1][at] and (not found or name in self.shape.sums):
                    found.add(record[-1][at])
        return texts

    @cached_property
    def _numbers(self) -> dict[str, dict[str, Quantity | None] | None]:
        """What each text of a sum comes to, unless one is no number or could be read in two ways."""
        numbers: dict[str, dict[str, Quantity | None] | None] = {}
        for name in self.shape.sums:
            read = read_numbers(sorted(self._texts.get(name, ())), None, self.shape.decimal)
            good = {str(text): v for text, v in read.values.items() if isinstance(v, Quantity | None)}
            numbers[name] = good if len(good) == len(read.values) and not read.question else None
        return numbers

    @cached_property
    def sums(self) -> list[str]:
        """Those that can be added up. A total of only some of the records would mislead."""
        return [name for name in self.shape.sums if self._numbers[name]]

    def amounts(self, values: Values) -> list[Quantity]:
        return [(self._numbers[name] or {}).get(values[self.place[name]] or "") or 0 for name in self.sums]

    def columns(self) -> list[Column]:
        return [Column(name, "quantity" if name in self.sums else "text") for name in self.shape.columns]

    def cells(self, values: Values) -> list[Value]:
        texts = [(name, values[self.place[name]]) for name in self.shape.columns]
        return [(self._numbers[n] or {}).get(text or "") if n in self.sums else text for n, text in texts]

    def notes(self) -> list[str]:
        absent = [name for name, texts in self._texts.items() if not texts]
        notes = [f"No record of this period has {listed(absent, 10)}."] if absent else []
        for name in (name for name in self.shape.sums if self._numbers[name] is None):
            read = read_numbers(sorted(self._texts[name]), None, self.shape.decimal).values
            if bad := [repr(str(t)[:30]) for t, v in read.items() if not isinstance(v, Quantity | None)]:
                notes.append(f"{name} is not added up, as not all of it is numbers: {listed(bad, 3)}.")
            else:
                notes.append(
                    f"{name} is not added up, as no number shows its decimal mark. "
                    'Set decimal = "point" or "comma" for this report in tick.toml.'
                )
        return notes


class Breakdown:
    """The sums of details over some records, in all and by group, beside the records' own amounts."""

    def __init__(self, details: Details) -> None:
        self._details = details
        self.totals: list[Quantity] = [0] * len(details.sums)
        self._groups = {name: Tally() for name in details.shape.group_by}
        self._sums: dict[tuple[str, str], Counter[int]] = defaultdict(Counter)

    def add(self, values: Values, amount: Quantity, count: int = 1, *, with_sums: bool = True) -> None:
        """Add a record to its groups. Its details are added up only if it counts, and `with_sums`."""
        amounts = self._details.amounts(values) if count and with_sums else []
        for at, each in enumerate(amounts):
            self.totals[at] += each
        for name, tally in self._groups.items():
            group = values[self._details.place[name]] or NOT_GIVEN
            tally.add(group, amount, count)
            if amounts:
                self._sums[name, folded(group)].update(dict(enumerate(amounts)))

    def figures(self, suffix: str = "") -> list[Figure]:
        totals = zip(self._details.sums, self.totals, strict=True)
        return [Figure(name + suffix, total, "quantity") for name, total in totals]

    def tables(self, amount: Column, count: Sequence[Column] = ()) -> list[Table]:
        sums, places = [Column(name, "count") for name in self._details.sums], range(len(self.totals))
        return [
            Table(
                f"By {name}",
                [Column(name), *count, amount, *sums],
                [
                    (
                        tally.names[key],
                        *[tally.counts[key]] * len(count),
                        tally.sums[key],
                        *(self._sums[name, key][at] for at in places),
                    )
                    for key in tally.largest_first()
                ],
                total=("Total", *[tally.count] * len(count), tally.total, *self.totals),
                whole=True,
            )
            for name, tally in self._groups.items()
            if set(tally.names.values()) - {NOT_GIVEN}
        ]
