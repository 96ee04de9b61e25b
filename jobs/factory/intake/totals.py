"""Rows that are sums of others. One that adds up is left out, and any other is a question."""

import calendar
import re
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from functools import cache
from itertools import chain, compress, islice
from operator import eq
from typing import NamedTuple

from jobs.factory.intake.cells import shown
from jobs.factory.intake.grid import BETWEEN_DETAILS, Grid
from jobs.factory.intake.questions import answer, question
from jobs.factory.intake.selection import NOT_DONE
from jobs.factory.money import Currency, Quantity, exact
from jobs.factory.settings import folded
from jobs.factory.units import converted, unit_named

TOTAL = "totals"

_SUM = re.compile(
    r"(sub|sous)?total(s|e|es|i)?|totaux|totaal|tot|ttl|sum|suma|somm[ae]|\w*summe|(ins)?gesamt\w*"
    r"|[wmy]td|cumulative|ergebnis|result|\u03c3|合計|合计|итого"
)
_IN_SUMS = "tot", "ttl", "sum", "somm", "gesamt", "all", "combined", "cumul", "forward"
_AVERAGES = {"average", "avg", "mean"}
_ALL = {"all", "alle", "overall", "combined", *_AVERAGES}
_FILLERS = re.compile(
    r"grand|sub|day|daily|(week|month|year)(ly)?|[ck]?w\d*|wk|of|for|the|per|\d+"
    r"|(product|item|line|shift)s?|plant|factory|output|production|produkte|"
    + "|".join(f"{name}|{name[:3]}" for name in (*calendar.month_name[1:], *calendar.day_name)).lower()
)
# A form lists these among its products.
_FIGURE = re.compile(
    r"(plan(ned)?|target|budget|forecast|variance|scrap|rejects|downtime|efficiency|oee)( ?[(%].*)?"
    r"|daily|weekly|monthly|(week|wk|[ck]w) ?\d+"
)
# And a daily log these among its incidents.
_NO_INCIDENT = re.compile(r"(none|nil|no (incident|accident)s?|nothing)( (to )?report(ed)?)?\.?")


class Rows(NamedTuple):
    """The values of a grid's rows, with None where a row has none."""

    walls: Sequence[int]  # the date and time as written, in seconds, or 0
    names: Sequence[str | None]
    numbers: Sequence[Quantity | None]


def total_words(texts: Sequence[str]) -> set[str]:
    """Those that say no more than `Total`, `All lines` or `Subtotal week 41` do."""
    whole = " ".join(texts).casefold()
    if whole.isascii() and not any(part in whole for part in _IN_SUMS):
        return set()
    return {text for text in set(texts) if len(text) < 40 and _beside_total(text) == ""}


def _says_total(text: str) -> bool:
    return any(map(_SUM.fullmatch, _words(text)))


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", re.sub("∑|to.date$|(carried|brought) forward", " total", folded(text)))


def _beside_total(text: str) -> str | None:
    """What a label has beside a word for a total: `jam` for `Total Jam`. None if it has no such word."""
    words = _words(text)
    rest = [word for word in words if not (_SUM.fullmatch(word) or word in _ALL)]
    if len(rest) == len(words):
        return None
    if all(map(_FILLERS.fullmatch, rest)):
        return ""
    return " ".join(rest) if _says_total(text) else None


class Totals:
    def __init__(self, grid: Grid, rows: Rows, currency: Currency | None) -> None:
        self.grid, self.rows, self.currency = grid, rows, currency
        self._beside = cache(_beside_total)
        self._unit = cache(lambda cell: unit_named(shown(cell)))
        self._names = {folded(name): name for name in set(rows.names) if name}
        self._suspects = dict(self._find_suspects())

    def settle(self, choice: str | None) -> None:
        """Leave out the totals that add up. Ask about those in doubt, unless `choice` is `skip` or `keep`."""
        grid, doubtful = self.grid, self._check_suspects()
        # If a product has such a name, one of its rows may add up by chance.
        products = {self.rows.names[row] for row in doubtful if row not in self.grid.faults}
        for row, (label, _) in self._suspects.items():
            if choice == "keep" and label in products and self.grid.left_out.get(row) == TOTAL:
                del self.grid.left_out[row]
        for row in self._filled_down_sums():
            doubtful[row] = f"{grid.place(row)} holds only the sum of the rows above it"
        if self.currency is None:
            for row in self._sums_under_any_name():
                doubtful[row] = f"{grid.place(row)} holds the sum of its day's other rows"
        doubtful |= self._named_as_no_records()
        if doubtful and choice is None:
            more = f", and {len(doubtful) - 5:,} more rows are in doubt" * (len(doubtful) > 5)
            answers = [answer("If the other rows are right and complete, to leave it out", totals="skip")]
            if any(row not in self.grid.faults for row in doubtful):
                answers.append(answer("If it is a record like the others", totals="keep"))
            self.grid.ask(question(f"{'; '.join(list(doubtful.values())[:5])}{more}.", *answers))
        self.grid.left_out |= {row: TOTAL for row in doubtful if choice != "keep"}

    def _check_suspects(self) -> dict[int, str]:
        """Leave out each that is evidently a total. Returns those in doubt, with the reason."""
        doubtful, sums = {}, cache(self._sums)
        for row, (label, is_plain) in self._suspects.items():
            figure, shape = self.rows.numbers[row], self._shape(row)
            tried = {shape, tuple(part for part in shape if part != "day")}
            adds_up = figure is not None and any(row in sums(each) for each in tried)
            is_labelled, is_bare = label and is_plain, not label and not self.rows.walls[row]
            has_nothing_to_check = (not figure or folded(label) in _AVERAGES) and row in self.grid.faults
            if (is_labelled and (adds_up or has_nothing_to_check)) or (is_bare and adds_up):
                self.grid.left_out[row] = TOTAL
            elif adds_up:
                doubtful[row] = f"{self.grid.place(row)} holds the sum of other rows"
            elif is_bare and figure:
                doubtful[row] = self._disagreement(row, "with only a figure")
            elif is_labelled and (figure or self.currency):
                doubtful[row] = self._disagreement(row, repr(label))
        return doubtful

    def _find_suspects(self) -> Iterator[tuple[int, tuple[str, bool]]]:
        """Each row that may be a total, with its label, and whether that can mean nothing else."""
        grid, (walls, names, _) = self.grid, self.rows
        named = {name for name in set(names) if name and self._beside(name) is not None}
        rows = {row for row, name in enumerate(names) if name in named} if named else set()
        # A label in a column of dates, times or shifts has made its row faulty.
        for row in sorted((rows | grid.faults.keys() | grid.marked.keys()) - grid.left_out.keys()):
            fields = [field for field in ("date", "time", "shift", "id") if field in grid.columns]
            texts = [shown(grid.columns[field][row]) for field in fields] if row in grid.faults else []
            marked = grid.marked.get(row) if self.currency is None or row in grid.faults else None
            labels = [text for text in (*texts, marked) if text and self._beside(text) is not None]
            if labels:
                # A record's customer or line may well be `All`.
                is_plain = row in grid.faults or names[row] in named or _says_total(labels[0])
                yield row, (labels[0], is_plain)
            elif (name := names[row]) and name in named:
                rest = self._beside(name)
                yield row, (name, not rest or rest in self._names or not walls[row])
            elif not name or (walls[row] and row in grid.faults and self._lacks_shift(row)):
                yield row, ("", False)

    def _lacks_shift(self, row: int) -> bool:
        return "shift" in self.grid.columns and not shown(self.grid.columns["shift"][row])

    def _shape(self, row: int) -> tuple[str, ...]:
        """What a total shares with the rows that it sums."""
        return tuple(part for part in ("day", "name", "unit", "shift") if self._part(row, part))

    def _part(self, row: int, part: str) -> Hashable:
        """A row's day, name, unit or shift. A total has none where it only says that it is one."""
        if part == "day":
            return self.rows.walls[row] // 86400
        if part == "name":
            text = self.rows.names[row] or (self._suspects[row][0] if row in self._suspects else "")
        else:
            text = shown(self.grid.columns[part][row]) if part in self.grid.columns else ""
        if row in self._suspects and (rest := self._beside(text)) is not None:
            return rest if part == "name" and rest in self._names else ""  # `Total Jam` is of Jam.
        return _measure(self._unit(text)) if part == "unit" else folded(text)

    def _number(self, row: int, shape: tuple[str, ...], into: str = "") -> Quantity:
        """A row's figure. Under a total that has a unit, tonnes and kilograms are converted first."""
        number = self.rows.numbers[row] or 0
        if "unit" not in shape:
            return number
        unit = self._unit(self.grid.columns["unit"][row])
        return converted(number, unit, into or _measure(unit)) or number

    def _sums(self, shape: tuple[str, ...]) -> set[int]:
        """The suspects that hold the sum of their group: all of it, or its rows up to another suspect."""
        running: dict[tuple[Hashable, ...], Quantity] = defaultdict(int)
        stops: dict[Hashable, set[Quantity]] = defaultdict(lambda: {0})
        seen = []
        for row, number in enumerate(self.rows.numbers):
            if number is not None and row not in self.grid.left_out and row not in self._suspects:
                running[tuple(self._part(row, part) for part in shape)] += self._number(row, shape)
            elif number is not None and row in self._suspects:
                group = tuple(self._part(row, part) for part in shape)
                stops[group].add(running[group])
                seen.append((row, self._number(row, shape), group, running[group]))
        for group, whole in running.items():
            stops[group].add(whole)
        return {
            row
            for row, number, group, so_far in seen
            if number == running[group] or not stops[group].isdisjoint([so_far - number, so_far + number])
        }

    def _disagreement(self, row: int, label: str) -> str:
        def spelt(number: Quantity) -> str:
            return self.currency.spell(int(number)) if self.currency else f"{exact(number):,}"

        told = f"{self.grid.place(row)}, {label}, says {spelt(self.rows.numbers[row] or 0)}"
        if row != next(iter(self._suspects)) and len(self._suspects) > 20:
            return f"{told}, which is not the sum of its rows"
        shape = self._shape(row)
        group = [self._part(row, part) for part in shape]
        unit = self._unit(self.grid.columns["unit"][row]) if "unit" in shape else ""
        total = sum(
            self._number(other, shape, unit)
            for other in range(len(self.grid))
            if other not in self._suspects and other not in self.grid.left_out
            if [self._part(other, part) for part in shape] == group
        )
        return f"{told}, but its rows add up to {spelt(total)}"

    def _named_as_no_records(self) -> dict[int, str]:
        """Rows like `Target`, `Jam (plan)` or `No incidents`, each with the reason for doubt."""

        def is_odd(name: str) -> object:
            if self.currency:
                return _NO_INCIDENT.fullmatch(name)
            product, _, last = name.rpartition(" ")
            is_of_a_product = product in self._names and NOT_DONE.fullmatch(last.strip("()"))
            return is_of_a_product or _FIGURE.fullmatch(name)

        odd = {name for name in set(self.rows.names) if name and is_odd(folded(name))}
        subject = "incident" if self.currency else "product"
        return {
            row: f"{self.grid.place(row)}, {name!r}, may be no {subject}"
            for row, name in enumerate(self.rows.names if odd else ())
            if name in odd and (self.currency or self.rows.numbers[row]) and row not in self.grid.left_out
        }

    def _filled_down_sums(self) -> list[int]:
        """The rows that had only a figure, which is the sum of the rows since one that had more."""
        grid = self.grid
        if not grid.bare:
            return []
        columns: dict[Hashable, list[int]] = defaultdict(list)
        for row, column in enumerate(grid.column(grid.wide or "")):
            if self.rows.numbers[row] and row not in grid.left_out and row not in self._suspects:
                columns[column].append(row)
        summed: dict[int, int] = {}  # how many rows each is the sum of
        for rows in columns.values():
            so_far: Quantity = 0
            count, starts = 0, {so_far: 0}  # how many rows there were when the sum so far was this
            for row in rows:
                number = self.rows.numbers[row] or 0
                if row in grid.bare and so_far - number in starts:
                    summed[row] = count - starts[so_far - number]
                    continue
                if row not in grid.bare:
                    starts[so_far] = count
                so_far, count = so_far + number, count + 1
        # A figure that only repeats the one above may well be a second batch.
        return list(summed) if max(summed.values(), default=0) > 1 else []

    def _sums_under_any_name(self) -> list[int]:
        """The rows of a product or a detail that is, each time, the sum of the others. Once may be chance."""
        (walls, names, numbers), shifts = self.rows, self.grid.column("shift")
        ordered = sorted(walls)
        crowded = set(compress(ordered, map(eq, ordered, islice(ordered, 2, None))))  # by three rows or more
        found: set[int] = set()
        for by_name in (False, True) if crowded else ():
            groups: dict[Hashable, list[int]] = defaultdict(list)
            for row, wall in enumerate(walls):
                is_record = row not in self._suspects and row not in self.grid.left_out
                if wall in crowded and numbers[row] and is_record:
                    groups[wall, shifts[row], by_name and names[row]].append(row)
            found.update(self._labelled_sums([rows for rows in groups.values() if len(rows) > 2]))
        return sorted(found)

    def _labelled_sums(self, groups: list[list[int]]) -> list[int]:
        def labels(row: int) -> Iterator[tuple[int, str | None]]:
            details = self.grid.details[row].split(BETWEEN_DETAILS) + [""] * len(self.grid.detail_names)
            return enumerate([self.rows.names[row], *details[: len(self.grid.detail_names)]])

        numbers, sums = self.rows.numbers, set()
        for rows in groups:
            whole = sum(numbers[row] or 0 for row in rows)
            sums.update([row for row in rows if 2 * (numbers[row] or 0) == whole])
        by_label = defaultdict(list)
        for row in sums:
            for label in labels(row):
                by_label[label].append(row)
        # A long file has sums by chance, but they share no label that only they have.
        common = {
            label
            for label, rows in by_label.items()
            if 4 * len(rows) >= len(sums) and len({numbers[row] for row in rows}) > 1
        }
        for row in chain.from_iterable(groups):
            if common and row not in sums:
                common.difference_update(labels(row))
        return [row for label in common for row in by_label[label]]


@cache
def _measure(unit: str) -> str:
    """The smallest unit that this one converts to."""
    return next((small for small in ("mg", "ml") if converted(1, unit, small)), unit)
