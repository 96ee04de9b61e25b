"""Exact numbers: money in whole minor units, and quantities that may have decimals."""

from decimal import Decimal
from functools import cache
from typing import NamedTuple

from minutely import UsageError, suggestion

Quantity = int | Decimal

# A spreadsheet cell and an SQLite REAL both keep 15 digits.
MOST_DIGITS = 15
TOO_LARGE = 10**MOST_DIGITS
QUANTITY_DECIMALS = 6


class Currency(NamedTuple):
    code: str
    symbol: str
    decimals: int

    def minor(self, amount: Decimal | int) -> int:
        """An amount such as 12.50 in minor units. It is refused, never rounded, if it does not fit."""
        units = Decimal(amount).scaleb(self.decimals) if _fits(Decimal(amount), self.decimals) else None
        if units is None:
            raise UsageError(
                f"{amount} is not an amount of {self.code}, which has {self.decimals} decimals "
                f"and at most {MOST_DIGITS} digits."
            )
        return int(units)

    def major(self, units: int) -> Decimal:
        return Decimal(units).scaleb(-self.decimals)

    def spell(self, units: int) -> str:
        """Minor units for a person, such as ₦1,250.00."""
        gap = " " if self.symbol[-1].isalpha() else ""
        return f"{'-' if units < 0 else ''}{self.symbol}{gap}{self.major(abs(units)):,.{self.decimals}f}"


@cache
def find_currency(code: str, decimals: int | None = None) -> Currency:
    """The currency with an ISO 4217 code, with its usual number of decimals unless another is given."""
    from babel import numbers

    if code not in (codes := numbers.list_currencies()):
        hint = suggestion(code, codes) or " Use an ISO 4217 code, such as NGN, EUR or USD."
        raise UsageError(f"{code!r} is not a currency.{hint}")
    # Nigerian English has the naira sign as well as the signs that all English shares.
    symbol = numbers.get_currency_symbol(code, "en_NG")
    return Currency(code, symbol, numbers.get_currency_precision(code) if decimals is None else decimals)


def exact(number: float | Decimal) -> Quantity:
    """A quantity as the database returned it, as an int if it is whole and otherwise as a Decimal."""
    if isinstance(number, int):
        return number
    value = Decimal(str(number))
    return int(value) if value.is_finite() and value == value.to_integral_value() else value.normalize()


def checked_quantity(number: float | Decimal) -> Quantity:
    """`number` as a quantity that can be stored and shown without rounding. Below 0 it is a reversal."""
    if type(number) is int and abs(number) < TOO_LARGE:
        return number
    if isinstance(number, int | float | Decimal) and not isinstance(number, bool):
        value = Decimal(str(number))
        if any(_fits(value, places) for places in range(QUANTITY_DECIMALS + 1)):
            return exact(value)
    raise UsageError(
        f"{number} is not a quantity. It may have at most {QUANTITY_DECIMALS} decimals "
        f"and {MOST_DIGITS} digits."
    )


def _fits(value: Decimal, decimals: int) -> bool:
    small = value.is_finite() and value.copy_abs() < 10 ** (MOST_DIGITS - decimals)
    return small and value == round(value, decimals)
