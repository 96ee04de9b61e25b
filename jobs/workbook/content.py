"""What a report says, apart from how it looks. The caller computes every figure, totals included.

The kind of a column or a figure says what its values are. None is an empty cell in any of them.

    text      a str, which stays text whatever it holds
    time      a datetime: an aware one is shown in the report's zone, a naive one is that zone's wall time
    date      a date
    number    a number that is no amount, such as an id or a year, shown without separators
    count     an int
    quantity  an int, float or Decimal
    money     an int of minor units
    percent   a ratio: 0.25 is shown as 25.0%
    change    a ratio shown with its sign: -0.25 is -25.0%, 0.25 is +25.0%

A str is shown as text under any kind, so a figure can read "none yet".
"""

from collections.abc import Iterable, Sequence
from datetime import UTC, date, tzinfo
from decimal import Decimal
from typing import Literal, NamedTuple

Kind = Literal["text", "time", "date", "number", "count", "quantity", "money", "percent", "change"]
Value = str | int | float | Decimal | date | None
Row = Sequence[Value]


class Currency(NamedTuple):
    symbol: str
    decimals: int


class Column(NamedTuple):
    header: str
    kind: Kind = "text"
    decimals: int = 0  # the fewest that a quantity shows
    in_mail: bool = True


class Figure(NamedTuple):
    """A headline number. They stand up to three to a line above the tables."""

    label: str
    value: Value
    kind: Kind = "count"
    unit: str = ""  # for a mail, which writes it after a quantity; the label should name it too
    decimals: int = 0


class Table(NamedTuple):
    """A table of the Summary, whose first column names the rows. One without rows is left out.

    Give every row, the most important first. Those that do not fit the page become one row of "others",
    which adds up their counts, quantities, money and percents (taken to be shares of the total, unless the
    column is named in `not_summed`).

    `total` is the whole last row, with its label. `chart` holds the headers of the columns to draw as bars;
    the first table that names any is drawn, and so is each `trend`, whose rows are days in their order.
    """

    title: str
    columns: Sequence[Column]
    rows: Sequence[Row]
    total: Row | None = None
    chart: Sequence[str] = ()
    not_summed: Sequence[str] = ()
    unit: str = ""  # of its quantities, as for a Figure
    whole: bool = False  # it runs on to further pages rather than be cut
    trend: bool = False


class Listing(NamedTuple):
    """A further sheet of rows, after Records."""

    name: str
    columns: Sequence[Column]
    rows: Iterable[Row]


class Report(NamedTuple):
    title: str  # "Incident Report"
    columns: Sequence[Column]  # of the Records sheet
    rows: Iterable[Row]  # sorted; read once, so a generator will do
    owner: str = ""  # whose report it is, such as the plant's name
    period: str = ""  # in words: "Saturday 9 January 2027, 04:00 to 10:00"
    zone: tzinfo = UTC  # a ZoneInfo, whose name is shown
    currency: Currency = Currency("", 2)
    empty: str = "There are no records."  # shown when there are no rows
    figures: Sequence[Figure] = ()
    tables: Sequence[Table] = ()  # up to three fit well
    notes: Sequence[str] = ()  # such as what a revision changed; a long list is cut short, and says so
    marker: str = ""  # a banner: "PREVIEW", "REVISION 2", "SIMULATED"
    warning: str = ""  # a sentence above all else, such as that a file was rejected
    listings: Sequence[Listing] = ()
