"""What an import did, as figures and in words."""

from datetime import datetime

from msgspec import Struct, field

from jobs.factory.intake.settings import Kind
from jobs.factory.money import Currency, Quantity
from jobs.factory.wording import counted, listed


class Imported(Struct):
    kind: Kind
    file: str
    rows: int
    dry_run: bool = False
    added: int = 0
    corrected: int = 0
    voided: int = 0  # of the known rows
    history: int = 0  # of the added incidents
    without_employee: int = 0  # likewise
    total: Quantity = 0  # of the added rows: their quantity, or their cost in minor units
    first: datetime | None = None  # of the added rows
    last: datetime | None = None
    new_names: list[str] = field(default_factory=list)
    revised: list[str] = field(default_factory=list)  # reports, by path
    notes: list[str] = field(default_factory=list)

    @property
    def known(self) -> int:
        return self.rows - self.added - self.corrected

    def lines(self, currency: Currency) -> list[str]:
        counts = f"{self.added:,} added, {self.corrected:,} corrected, {self.known:,} already known"
        voided = f" ({self.voided:,} voided and not brought back)" if self.voided else ""
        lines = [f"{self.file}: {counted(self.rows, 'row')} of {self.kind}: {counts}{voided}."]
        if self.first and self.last:
            production = self.kind == "production"
            total = f"quantity {self.total:,}" if production else f"cost {currency.spell(int(self.total))}"
            lines.append(f"Added: {self.first:%Y-%m-%d %H:%M} to {self.last:%Y-%m-%d %H:%M}, total {total}.")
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
        lines = []
        if self.new_names:
            subject = "products" if self.kind == "production" else "incident types"
            lines.append(f"New {subject}: {listed(self.new_names, 50)}.")
        if self.revised:
            lines.append(f"To be revised by the next tick: {listed(self.revised, 5)}.")
        return lines + self.notes
