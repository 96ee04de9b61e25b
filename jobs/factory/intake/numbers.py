"""A column of quantities or costs, exactly."""

import re
from collections.abc import Iterable
from decimal import Decimal
from functools import cache
from typing import NamedTuple

from jobs.factory.intake.cells import Cell, Fault, label, settle, shown
from jobs.factory.intake.questions import answer, question
from jobs.factory.money import MOST_DIGITS, QUANTITY_DECIMALS, Currency, Quantity, checked_quantity
from minutely import UsageError

_PARTS = re.compile(
    r"([^\d.,]{0,12}(?:(?<=[^\W\d])\. ?)?)([\d.,](?:[\d.,' ]*\d)?(?:[eE][+-]?\d{1,3})?)(\D{0,12})"
)
_SPELLING = {
    # Groups are of three digits, or of two as in India.
    way: re.compile(
        rf"(\d*|[^\D0]\d{{0,2}}([{group}' ])(?:(?:\d{{3}}\2)*|(?:\d\d\2)*)\d{{3}})"
        rf"(?:[{mark}](\d+))?([eE].*)?"
    )
    for way, mark, group in (("point", ".", ","), ("comma", ",", "."))
}
_PLAIN = str.maketrans("\u2019\u2212\u2013\u2014\uff0c\uff0e", "'---,.")
_NOT_A_NUMBER = Fault("is not a number")


class Numbers(NamedTuple):
    values: dict[Cell, Quantity | Fault | None]  # by distinct cell; None for an empty one
    question: str = ""  # the values are provisional until it is answered


def read_numbers(cells: Iterable[Cell], currency: Currency | None, decimal: str | None = None) -> Numbers:
    """Minor units of `currency`, or else quantities, by the one decimal mark that suits the whole column."""
    values: dict[Cell, Quantity | Fault | None] = {}
    spelt: dict[Cell, str] = {}
    for cell in dict.fromkeys(cells):
        if isinstance(digits := _digits(cell, currency), str):
            spelt[cell] = digits
        else:
            values[cell] = digits
    readings = {way: [_read(digits, way, currency) for digits in spelt.values()] for way in _SPELLING}
    way, rivals = (decimal, []) if decimal else settle(readings)
    values.update(zip(spelt, readings[way], strict=True))
    other, asked = "comma" if way == "point" else "point", ""
    for (cell, digits), ours, theirs in zip(spelt.items(), readings[way], readings[other], strict=True):
        if ours == theirs or isinstance(theirs, Fault):
            continue
        if ours == _NOT_A_NUMBER:
            values[cell] = Fault(f"suits a decimal {other}, where a decimal {way} is in use")
        elif rivals and not asked and not isinstance(ours, Fault):
            answers = (answer(f"It is {_read(digits, each, None)}", decimal=each) for each in _SPELLING)
            asked = question(f"No number shows the decimal mark. How much is {shown(cell)}?", *answers)
    return Numbers(values, asked)


def is_number(cell: Cell) -> bool:
    return isinstance(_digits(cell, None), str | int | Decimal)


def is_sign(text: str, currency: Currency) -> bool:
    return text.casefold().replace(" ", "").strip(".") in _signs(currency)


@cache
def _signs(currency: Currency) -> set[str]:
    """How the currency is written: by its code, and by its sign abroad and where it is in use."""
    from babel import Locale, UnknownLocaleError, numbers
    from babel.core import get_global

    signs = {currency.code, currency.symbol, numbers.get_currency_symbol(currency.code, "en")}
    if currency.code == "NGN":
        signs.add("N")  # as it is typed on a keyboard without the naira sign
    for country in get_global("all_currencies").get(currency.code, ())[:3]:
        try:
            signs.add(numbers.get_currency_symbol(currency.code, Locale.parse(f"und_{country}")))
        except (UnknownLocaleError, ValueError):
            continue
    return {sign.casefold().replace(" ", "").strip(".") for sign in signs}


def _digits(cell: Cell, currency: Currency | None) -> str | Quantity | Fault | None:
    """The number in a text, without its currency, if its marks matter. Any other cell's value."""
    if isinstance(cell, Fault):
        return cell
    if type(cell) is int:
        return _checked(cell, currency)
    if isinstance(cell, float):
        # A spreadsheet keeps 15 digits. What follows them is the noise of binary fractions.
        return _checked(int(cell) if cell.is_integer() else Decimal(f"{cell:.15g}"), currency)
    if not isinstance(cell, str):
        return _NOT_A_NUMBER if isinstance(cell, bool) else Fault("is a date or a time, not a number")
    if cell.isdecimal() and len(cell) < 20:
        return _checked(int(cell), currency)
    if not (text := shown(cell).translate(_PLAIN)) or (text == "-" and not currency):
        return None
    if text.startswith("#") and isinstance(broken := label(text), Fault):
        return broken
    if len(text) > 60 or not (parts := _PARTS.fullmatch(text)):
        return Fault("is not a number. Write 0 for nothing") if text.endswith("-") else _NOT_A_NUMBER
    before, after = parts[1].strip().removeprefix("+"), re.sub("^[.,]-+", "", parts[3]).strip()
    if "-" in before or after == "-" or ("(" in before and ")" in after):
        if currency:
            return Fault("is negative")
        if (before, after) in (("-", ""), ("", "-"), ("(", ")")):
            return f"-{parts[2]}"
    for sign in (before, after):
        if sign and not (currency and is_sign(sign, currency)):
            allowed = f", or with the sign of the plant's currency, {currency.code}" if currency else ""
            return Fault(f"has {sign!r} beside the number. Write the number alone{allowed}")
    return parts[2]


def _read(digits: str, way: str, currency: Currency | None) -> Quantity | Fault:
    if not (parts := _SPELLING[way].fullmatch(digits.lstrip("-"))) or not (parts[1] or parts[3]):
        return _NOT_A_NUMBER
    whole = parts[1].replace(parts[2], "") if parts[2] else parts[1]
    number = Decimal(f"{'-' * digits.startswith('-')}{whole or 0}.{parts[3] or 0}{parts[4] or ''}")
    # Programs print the noise of binary fractions too: 0.30000000000000004.
    return _checked(Decimal(f"{number:.15g}") if len(parts[3] or "") > 9 else number, currency)


def _checked(number: Quantity, currency: Currency | None) -> Quantity | Fault:
    if isinstance(number, Decimal) and not number.is_finite():
        return _NOT_A_NUMBER
    if currency and number < 0:
        return Fault("is negative")
    try:
        return currency.minor(number) if currency else checked_quantity(number)
    except UsageError:
        decimals = currency.decimals if currency else QUANTITY_DECIMALS
        return Fault(f"has more than {decimals} decimals or {MOST_DIGITS} digits. Round it")
