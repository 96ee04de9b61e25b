"""The `[factory]` section of tick.toml."""

from collections.abc import Iterable
from datetime import date
from decimal import Decimal
from typing import Annotated, Literal
from unicodedata import normalize

from msgspec import Meta, field

from jobs.factory.intake.settings import IntakeSettings
from jobs.factory.money import Currency, checked_quantity, find_currency
from minutely import Settings

PRODUCTS = ("Food", "Beverage", "Textile", "Chemical")
TARIFFS = {
    "Burn": 50_000,
    "Harmful exposure": 100_000,
    "Machine Fault": 10_000,
    "Negligent management": 1_000_000,
}


def folded(name: str) -> str:
    """What two spellings of one product or incident type have in common."""
    return " ".join(normalize("NFKC", name).casefold().split())


class WhenEmpty(Settings, frozen=True):
    """Whether a report without records is mailed. Its workbook is written either way."""

    incident_report: Literal["send", "skip"] = "send"
    production_report: Literal["send", "skip"] = "send"
    compensation_report: Literal["send", "skip"] = "send"


class Shape(Settings, frozen=True):
    """The details that one report shows, by their headers."""

    columns: list[str] = []
    sums: list[str] = []
    group_by: list[str] = []
    decimal: Literal["point", "comma"] | None = None

    def __post_init__(self) -> None:
        for key in ("columns", "sums", "group_by"):
            _check_names(key, getattr(self, key))

    @property
    def names(self) -> tuple[str, ...]:
        return tuple({folded(name): name for name in self.columns + self.sums + self.group_by}.values())


def _check_names(key: str, names: Iterable[str]) -> None:
    keys = [folded(name) for name in names]
    if "" in keys or len(set(keys)) < len(keys):
        raise ValueError(f"{key} has an empty name, or one name twice (case makes no difference).")


class FactorySettings(Settings, frozen=True):
    name: Annotated[str, Meta(min_length=1, max_length=200)] = "Factory"
    calendar: str = "plant"
    since: date | None = None
    currency: str = "NGN"
    decimals: Annotated[int, Meta(ge=0, le=4)] | None = None
    products: list[str] = field(default_factory=lambda: list(PRODUCTS))
    tariffs: dict[str, Decimal] = field(default_factory=lambda: {k: Decimal(v) for k, v in TARIFFS.items()})
    targets: dict[str, Decimal] = {}
    outsiders: list[str] = []
    unpaid_types: list[str] = []
    reports: dict[str, Shape] = {}
    when_empty: WhenEmpty = WhenEmpty()
    inbox: IntakeSettings = field(default_factory=IntakeSettings)

    simulate: bool = False
    seed: int = 1
    employees: Annotated[int, Meta(ge=1, le=10_000)] = 100
    max_incidents: Annotated[int, Meta(ge=1, le=100_000)] = 3

    def __post_init__(self) -> None:
        for key in ("products", "tariffs", "targets", "unpaid_types"):
            _check_names(key, getattr(self, key))
        if self.simulate and not (self.products and self.tariffs):
            raise ValueError("a simulated plant needs at least one product and one tariff.")
        for target in self.targets.values():
            if checked_quantity(target) < 0:
                raise ValueError("a target cannot be negative.")

    @property
    def money(self) -> Currency:
        return find_currency(self.currency, self.decimals)

    def is_paid(self, incident_type: str) -> bool:
        return folded(incident_type) not in map(folded, self.unpaid_types)

    def tariff(self, incident_type: str) -> int | None:
        """The cost of a type of incident in minor units, or None if it has no tariff."""
        for name, amount in self.tariffs.items():
            if folded(name) == folded(incident_type):
                return self.money.minor(amount)
        return None
