"""Rows that are sums of others. One that adds up is left out, and any other is a question."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

from jobs.factory.intake.cells import shown
from jobs.factory.intake.grid import Grid
from jobs.factory.intake.questions import answer, question
from jobs.factory.money import Currency, Quantity, exact
from jobs.factory.settings import folded

TOTAL = "totals"

_SUM = re.compile(
    r"(sub|sous)?total(s|e|es|i)?|totaux|totaal|ttl|sum|suma|somm[ae]|\w*summe|(ins)?gesamt\w*"
    r"|\u03c3|合計|合计|итого"
)
_IN_SUMS = "tot", "ttl", "sum", "somm", "gesamt"
_AVERAGES = {"average", "avg", "mean"}
_ALL = {"all", "alle", "overall", "combined", *_AVERAGES}
_FILLERS = re.compile(
    r"grand|sub|day|daily|(week|month|year)(ly)?|[ck]?w\d*|wk|[my]td|of|for|the|per|\d+"
    r"|(product|item|line|shift)s?|plant|factory|output|production|produkte"
)


class Rows(NamedTuple):
    """The values of a grid's rows, with None where a row has none."""

    walls: Sequence[int]  # the date and time as written, in seconds, or 0
    names: Sequence[str | None]
    numbers: Sequence[Quantity | None]


def total_words(texts: Sequence[str]) -> set[str]:
    """Those that say no more than `Total`, `Day total` or `Subtotal week 41` do."""
    whole = " ".join(texts).casefold()
    if whole.isascii() and not any(part in whole for part in _IN_SUMS):
        return set()
    short = (text for text in set(texts) if len(text) < 40)
    return {text for text in short if _SUM.search(text.casefold()) and _beside_total(text) == ""}


def _beside_total(text: str) -> str | None:
    """What a label has beside a word for a total: `jam` for `Total Jam`. None if it has no such word."""
    words = re.findall(r"[^\W_]+", folded(text).replace("∑", "\u03c3"))
    rest = [word for word in words if not (_SUM.fullmatch(word) or word in _ALL)]
    if len(rest) == len(words):
        return None
    if all(map(_FILLERS.fullmatch, rest)):
        return ""
    return " ".join(rest) if any(map(_SUM.fullmatch, words)) else None


class Totals:
    def __init__(self, grid: Grid, rows: Rows, currency: Currency | None) -> None:
        self.grid, self.rows, self.currency = grid, rows, currency
        self._beside = cache(_beside_total)
        self._names = {folded(name): name for name in set(rows.names) if name}
        self._suspects = dict(self._find_suspects())

    def settle(self, choice: str | None) -> None:
        """`choice` says what to do with the rows in doubt: `skip` or `keep` them."""
        doubtful = {}
        sums = cache(self._sums)
        for row, (label, is_plain) in self._suspects.items():
            figure, dated = self.rows.numbers[row], bool(self.rows.walls[row])
            shape = self._shape(row)
            tried = {shape, tuple(part for part in shape if part != "day")}
            adds_up = figure is not None and any(row in sums(each) for each in tried)
            has_nothing_to_check = not figure or folded(label) in _AVERAGES
            if (label and is_plain and (adds_up or (has_nothing_to_check and row in self.grid.faults))) or (
                not label and adds_up and not dated
            ):
                self.grid.left_out[row] = TOTAL
            elif adds_up:
                doubtful[row] = f"{self.grid.place(row)} holds the sum of other rows"
            elif not label and figure and not dated:
                doubtful[row] = self._disagreement(row, "with only a figure")
            elif label and is_plain and (figure or self.currency):
                doubtful[row] = self._disagreement(row, repr(label))
        # If a product has such a name, one of its rows may add up by chance.
        products = {self.rows.names[row] for row in doubtful if row not in self.grid.faults}
        for row, (label, _) in self._suspects.items():
            if choice == "keep" and label in products and self.grid.left_out.get(row) == TOTAL:
                del self.grid.left_out[row]
        for row in self._sums_under_any_name() if self.currency is None else ():
            doubtful[row] = (
                f"{self.grid.place(row)}, {self.rows.names[row]!r}, holds the sum of its day's other rows"
            )
        if doubtful and choice is None:
            more = f", and {len(doubtful) - 5:,} more rows are in doubt" * (len(doubtful) > 5)
            answers = [answer("If the other rows are right and complete, to leave it out", totals="skip")]
            if any(row not in self.grid.faults for row in doubtful):
                answers.append(answer("If it is a record like the others", totals="keep"))
            self.grid.ask(question(f"{'; '.join(list(doubtful.values())[:5])}{more}.", *answers))
        self.grid.left_out |= {row: TOTAL for row in doubtful if choice != "keep"}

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
                yield row, (labels[0], True)
            elif (name := names[row]) and name in named:
                rest = self._beside(name)
                yield row, (name, not rest or rest in self._names or not walls[row])
            elif not name:
                yield row, ("", False)

    def _shape(self, row: int) -> tuple[str, ...]:
        """What a total shares with the rows that it sums."""
        return tuple(part for part in ("day", "name", "unit", "shift") if self._part(row, part))

    def _part(self, row: int, part: str) -> Hashable:
        if part == "day":
            return self.rows.walls[row] // 86400
        text = (self.rows.names[row] or self._suspects.get(row, ("", False))[0]) if part == "name" else ""
        if part != "name" and part in self.grid.columns:
            text = shown(self.grid.columns[part][row])
        rest = self._beside(text) if row in self._suspects else None
        return folded(text) if rest is None else rest if part == "name" and rest in self._names else ""

    def _sums(self, shape: tuple[str, ...]) -> set[int]:
        """The suspects that hold the sum of their group: all of it, or its rows up to another suspect."""
        running: dict[tuple[Hashable, ...], Quantity] = defaultdict(int)
        stops: dict[Hashable, set[Quantity]] = defaultdict(lambda: {0})
        seen = []
        for row, number in enumerate(self.rows.numbers):
            if number is not None and row not in self.grid.left_out and row not in self._suspects:
                running[tuple(self._part(row, part) for part in shape)] += number
            elif number is not None and row in self._suspects:
                group = tuple(self._part(row, part) for part in shape)
                stops[group].add(running[group])
                seen.append((row, number, group, running[group]))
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
        total = sum(
            number or 0
            for other, number in enumerate(self.rows.numbers)
            if other not in self._suspects and other not in self.grid.left_out
            if [self._part(other, part) for part in shape] == group
        )
        return f"{told}, but its rows add up to {spelt(total)}"

    def _sums_under_any_name(self) -> list[int]:
        """The rows of a name that is, each time, the sum of the others of its day. Once may be chance."""
        walls, names, numbers = self.rows
        if len(set(walls)) * 3 > len(walls):
            return []
        groups: dict[Hashable, list[int]] = defaultdict(list)
        for row, group in enumerate(zip(walls, self.grid.column("shift"), strict=True)):
            if numbers[row] and row not in self._suspects and row not in self.grid.left_out:
                groups[group].append(row)
        found: dict[str | None, list[int]] = defaultdict(list)
        counts: Counter[str | None] = Counter()
        for rows in (rows for rows in groups.values() if len(rows) > 2):
            whole = sum(numbers[row] or 0 for row in rows)
            counts.update(names[row] for row in rows)
            for row in rows:
                found[names[row]] += [row] if 2 * (numbers[row] or 0) == whole else []
        always = [rows for name, rows in found.items() if len(rows) == counts[name]]
        return [row for rows in always if len({numbers[row] for row in rows}) > 1 for row in rows]
