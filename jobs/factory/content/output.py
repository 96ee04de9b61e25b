"""The production report's figures and tables for the products of one unit. Nothing is added across units."""

from collections import defaultdict

from jobs.factory.content.breakdown import Breakdown
from jobs.factory.content.tally import Tally, ratio
from jobs.factory.money import Quantity
from jobs.factory.rota import Day, Rota
from jobs.workbook import Column, Figure, Row, Table, Value

OUTSIDE, OVERTIME = "Outside shifts", "Closed days"
_QUANTITY = Column("Quantity", "quantity")
_AGAINST_TARGET = [Column("Target", "quantity", in_mail=False), Column("Of target", "percent")]


class Output:
    def __init__(self, rota: Rota, breakdown: Breakdown) -> None:
        self.rota, self.breakdown = rota, breakdown
        self.products, self.before, self.targets = Tally(), Tally(), Tally()
        self.month, self.month_targets = Tally(), Tally()
        self.shifts: dict[str, Tally] = {name: Tally() for _, _, name in rota.shifts}
        self.days: dict[Day | None, Quantity] = defaultdict(int)

    def add(self, product: str, quantity: Quantity, shift: str, day: Day | None) -> None:
        self.products.add(product, quantity)
        if shift not in self.shifts:
            self.shifts[shift] = Tally()
        self.shifts[shift].add(product, quantity)
        self.days[day] += quantity

    def complete(self) -> None:
        """A product that was expected and not made gets its row."""
        for name in (*self.before.names.values(), *self.targets.names.values()):
            self.products.add(name, 0, count=0)
        for name in self.month_targets.names.values():
            self.month.add(name, 0, count=0)

    @property
    def _overtime(self) -> Tally:
        return self.shifts.get(OVERTIME, Tally())

    def _on_open_days(self, key: str) -> Quantity:
        """A closed day has no target, so what was made on it counts towards no other day's."""
        return self.products.sums[key] - self._overtime.sums.get(key, 0)

    def figures(self, unit: str, suffix: str, alone: bool) -> list[Figure]:
        """Beside other units, the comparison with the previous period is left to the tables."""
        products, before, targets, apart = self.products, self.before, self.targets, suffix * (not alone)
        figures = [Figure(f"Total quantity{suffix}", products.total, "quantity", unit)]
        if alone:
            figures.append(
                Figure("Previous period", before.total if before.count else "no records", "quantity", unit)
            )
        if alone and before.total:
            figures.append(Figure("Change", _change(products.total, before.total), "change"))
        if targets.total:
            made = sum(map(self._on_open_days, targets.sums))
            figures.append(Figure(f"Of target{apart}", ratio(made, targets.total), "percent"))
        if self.month_targets.total:
            share = ratio(
                sum(self.month.sums[key] for key in self.month_targets.sums), self.month_targets.total
            )
            figures.append(Figure(f"Month to date, of target{apart}", share, "percent"))
        # "Downtime (kg)" would read as if the detail were in the products' unit.
        whose = "" if alone else f" (products in {unit})" if unit else " (products with no unit)"
        return figures + (self.breakdown.figures(whose) if products.count else [])

    def tables(self) -> list[Table]:
        tables = [self._by_product()]
        if self.products.count:
            tables += [self._by_shift()] if self.rota.shifts else []
            tables += [self._product_by_shift()] if self.rota.shifts and len(self.products.names) > 1 else []
            tables += self.breakdown.tables(_QUANTITY)
            tables += [self._by_day()] if self.rota.has_trend else []
        return tables + self._month_to_date()

    def notes(self) -> list[str]:
        notes = []
        if self.targets.total and self.targets.names.keys() != self.products.names.keys():
            notes.append("Only products that have a target count towards it.")
        if self.targets.total and self._overtime.count:
            notes.append(
                "Output on closed days is in the totals, and not in this period's share of the target."
            )
        return notes

    def _by_product(self) -> Table:
        products, before, targets = self.products, self.before, self.targets

        def row(name: str, made: Quantity, earlier: Quantity, target: Quantity | None, due: Quantity) -> Row:
            cells: list[Value] = [name, made]
            cells += [earlier, _change(made, earlier)] if before.count else []
            return [*cells, target, ratio(due, target)] if targets.count else cells

        columns = [Column("Product"), _QUANTITY]
        if before.count:
            columns += [Column("Previous", "quantity", in_mail=not targets.count), Column("Change", "change")]
        columns += _AGAINST_TARGET if targets.count else []
        rows = [
            row(
                products.names[key],
                products.sums[key],
                before.sums.get(key, 0),
                targets.sums.get(key),
                self._on_open_days(key),
            )
            for key in products.largest_first()
        ]
        target, due = _whole_target(products, targets), products.total - self._overtime.total
        return Table(
            "By product",
            columns,
            rows,
            total=row("Total", products.total, before.total, target, due),
            chart=[column.header for column in columns if column.kind == "quantity"],
            not_summed=["Of target"],
        )

    def _by_shift(self) -> Table:
        total = self.products.total
        return Table(
            "By shift",
            [Column("Shift"), _QUANTITY, Column("Share", "percent")],
            [(name, each.total, ratio(each.total, total)) for name, each in self.shifts.items()],
            total=("Total", total, ratio(total, total)),
        )

    def _product_by_shift(self) -> Table:
        return Table(
            "Product by shift",
            [Column("Product"), *(Column(name, "quantity") for name in self.shifts)],
            [
                (self.products.names[key], *(each.sums.get(key, 0) for each in self.shifts.values()))
                for key in self.products.largest_first()
                if self.products.counts[key]
            ],
            total=("Total", *(each.total for each in self.shifts.values())),
            whole=True,
        )

    def _by_day(self) -> Table:
        rows = [(day.name, self.days[day]) for day in self.rota.days if day.is_open or day in self.days]
        total = "Total", self.products.total
        return Table("By day", [Column("Day"), _QUANTITY], rows, total, ["Quantity"], whole=True, trend=True)

    def _month_to_date(self) -> list[Table]:
        if self.rota.month is None:
            return []
        made, targets, first = self.month, self.month_targets, self.rota.month.first

        def row(name: str, quantity: Quantity, target: Quantity | None) -> Row:
            return (name, quantity, target, ratio(quantity, target)) if targets.count else (name, quantity)

        table = Table(
            f"Month to date, from {first.day} {first:%B}",
            [Column("Product"), _QUANTITY, *(_AGAINST_TARGET if targets.count else [])],
            [row(made.names[key], made.sums[key], targets.sums.get(key)) for key in made.largest_first()],
            total=row("Total", made.total, _whole_target(made, targets)),
            not_summed=["Of target"],
            whole=True,
        )
        return [table]


def _whole_target(made: Tally, targets: Tally) -> Quantity | None:
    """A total of some products' targets beside the total of all products would read as a wrong sum."""
    return targets.total if targets.names.keys() == made.names.keys() else None


def _change(now: Quantity, earlier: Quantity) -> float | None:
    return ratio(now - earlier, earlier)
