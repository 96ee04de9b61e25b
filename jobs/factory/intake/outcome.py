"""What an import did, as figures and in words."""

from datetime import datetime

from msgspec import Struct

from jobs.factory.intake.settings import Kind
from jobs.factory.money import Currency, Quantity, exact
from jobs.factory.wording import counted, listed


class Imported(Struct):
    kind: Kind
    file: str
    rows: int
    dry_run: bool = False
    number: int | None = None  # as `tick factory imports` lists it
    added: int = 0
    corrected: int = 0
    removed: int = 0  # stored records that the file lacked, and that it voided
    voided: int = 0  # of the known rows: those that stay voided
    history: int = 0  # of the added incidents
    without_employee: int = 0  # likewise
    totals: dict[str, Quantity] = {}  # of the added rows, by unit; costs in minor units
    first: datetime | None = None  # of the added rows
    last: datetime | None = None
    new_names: list[str] = []
    revised: list[str] = []  # reports, by path
    unpaid: list[str] = []
    notes: list[str] = []

    @property
    def known(self) -> int:
        return self.rows - self.added - self.corrected

    @property
    def total(self) -> Quantity | None:
        """The total of the added rows, unless they have several units."""
        return None if len(self.totals) > 1 else sum(self.totals.values())

    def count(self, unit: str, number: Quantity) -> None:
        self.totals[unit] = exact(self.totals.get(unit, 0) + number)

    def lines(self, currency: Currency) -> list[str]:
        counts = f"{self.added:,} added, {self.corrected:,} corrected, {self.known:,} already known"
        voided = f" ({self.voided:,} voided and not brought back)" if self.voided else ""
        lines = [f"{self.file}: {counted(self.rows, 'row')} of {self.kind}: {counts}{voided}."]
        if self.first and self.last:
            production = self.kind == "production"
            quantities = ", ".join(f"{number:,} {unit}".strip() for unit, number in self.totals.items())
            total = f"quantity {quantities}" if production else f"cost {currency.spell(int(self.total or 0))}"
            lines.append(f"Added: {self.first:%Y-%m-%d %H:%M} to {self.last:%Y-%m-%d %H:%M}, total {total}.")
        if self.removed:
            lines.append(f"Voided, as the file lacks them: {counted(self.removed, 'stored record')}.")
        if self.history:
            lines.append(
                f"History, from before factory.since and never paid: {counted(self.history, 'incident')}."
            )
        if self.without_employee:
            number = counted(self.without_employee, "incident")
            lines.append(f"Without an employee, so reported and not compensated: {number}.")
        lines += self.consequences()
        return [*lines, "This was a dry run: nothing was stored."] if self.dry_run else lines

    def consequences(self) -> list[str]:
        lines = self.unpaid[:20]
        if more := len(self.unpaid[20:]):
            lines.append(f"And {more:,} more are unpaid.")
        if self.new_names:
            subject = "products" if self.kind == "production" else "incident types"
            lines.append(f"New {subject}: {listed(self.new_names, 50)}.")
        if self.revised:
            lines.append(f"To be revised by the next tick: {listed(self.revised, 5)}.")
        return lines + self.notes
