"""A value arrives as the class that it was given as, or is refused."""

from dataclasses import make_dataclass
from datetime import date
from decimal import Decimal
from enum import Enum

import pytest

from minutely.queue import values

Card, Refund = (make_dataclass(name, [("amount", int)]) for name in ("Card", "Refund"))
Gift = make_dataclass("Gift", [("note", str)], bases=(Card,))
Prepaid = make_dataclass("Prepaid", [], bases=(Card,))
Basket = make_dataclass("Basket", [("total", Decimal), ("paid", tuple[Card | Gift, ...])])
Sent, Paid = Enum("Sent", "YES"), Enum("Paid", "NO")


def there_and_back(annotation, value):
    back = values.reader(annotation)(values.write(value))
    values.require_intact(value, back)
    return back


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (Card | Gift, Gift(1, "x")),
        (Card | Gift, Card(1)),
        (float | Decimal, Decimal("0.1")),
        (list[Card | Gift], [Gift(1, "x"), Card(2)]),
        (dict[int, Card | Gift], {7: Card(2)}),
        (Basket, Basket(Decimal(1), (Gift(1, "x"),))),
        (Card | Gift | None, None),
        (float | Decimal, 0.5),
        (list[float | Decimal], [Decimal("9.990000000000000001"), 0.5]),
        (int | bytes, b"\xd7m\xf8"),  # In Base64, that is 1234.
    ],
)
def test_the_member_that_was_given_is_taken(annotation, value):
    back = there_and_back(annotation, value)
    assert (type(back), back) == (type(value), value)


@pytest.mark.parametrize(
    ("annotation", "value", "words"),
    [
        (Card | Refund, Refund(5), "cannot tell Card from Refund"),
        (Card, Refund(5), "as Card, not as Refund"),
        (list[Card], [Prepaid(5)], "as Card, not as Prepaid"),
        (Sent, Paid.NO, "as Sent, not as Paid"),
        (set, {date(2027, 1, 4)}, "with another value"),
        (bytes, "abcd", "as bytes, not as str"),
        (dict, {"order": {"price": Decimal(1)}}, "its 'price' would arrive as str, not as Decimal"),
    ],
)
def test_what_would_become_something_else_is_refused(annotation, value, words):
    with pytest.raises(ValueError, match=words):
        there_and_back(annotation, value)
