"""What an import did, as figures and in words."""

from datetime import datetime

from msgspec import Struct, field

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
    totals: dict[str, Quantity] = field(
        default_factory=dict
    )  # of the added rows, by unit; costs in minor units
    first: datetime | None = None  # of the added rows
    last: datetime | None = None
    new_names: list[str] = field(default_factory=list)
    revised: list[str] = field(default_factory=list)  # reports, by path
    unpaid: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def known(self) -> int:
        return self.rows - self.added - self.corrected

    @property
    def total(self) -> Quantity | None:
        """Of the added rows, unless they have several units."""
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
        return lines + ["This was a dry run: nothing was stored."] * self.dry_run

    def consequences(self) -> list[str]:
        lines = self.unpaid[:20] + [f"And {len(self.unpaid) - 20:,} more are unpaid."] * (
            len(self.unpaid) > 20
        )
        if self.new_names:
            subject = "products" if self.kind == "production" else "incident types"
            lines.append(f"New {subject}: {listed(self.new_names, 50)}.")
        if self.revised:
            lines.append(f"To be revised by the next tick: {listed(self.revised, 5)}.")
        return lines + self.notes
