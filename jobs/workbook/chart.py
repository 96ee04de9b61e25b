"""The Summary's bar chart. Bars lie on their side, which leaves room for long names, but for a trend."""

from collections.abc import Sequence
from typing import NamedTuple

from openpyxl.chart import BarChart
from openpyxl.chart.axis import ChartLines
from openpyxl.chart.data_source import (
    AxDataSource,
    NumData,
    NumDataSource,
    NumFmt,
    NumRef,
    NumVal,
    StrData,
    StrRef,
    StrVal,
)
from openpyxl.chart.legend import Legend
from openpyxl.chart.series import Series, SeriesLabel
from openpyxl.chart.shapes import GraphicalProperties
from openpyxl.chart.text import RichText, Text
from openpyxl.chart.title import Title
from openpyxl.drawing.line import LineProperties
from openpyxl.drawing.text import CharacterProperties, Paragraph, RegularTextRun

from jobs.workbook.looks import BARS, NAVY, RULE, TINT
from jobs.workbook.values import Stored, escape


class Cells(NamedTuple):
    """A column of a table as it was written."""

    header: str
    address: str
    values: Sequence[Stored]


def bar_chart(names: Cells, columns: Sequence[Cells], number_format: str, *, trend: bool) -> BarChart:
    chart = BarChart(barDir="col" if trend else "bar", gapWidth=55, varyColors=False)
    chart.roundedCorners = False
    chart.graphical_properties = _line(RULE)
    # Each range carries a copy of its values, since the previews of phones and mail programs read only that.
    labels = [StrVal(index, escape(str(name or ""))) for index, name in enumerate(names.values)]
    categories = AxDataSource(strRef=StrRef(names.address, StrData(len(labels), labels)))
    for order, column in enumerate(columns):
        points = [NumVal(index, v=v) for index, v in enumerate(column.values) if isinstance(v, int | float)]
        series = Series(
            idx=order,
            order=order,
            tx=SeriesLabel(v=escape(column.header)),
            cat=categories,
            val=NumDataSource(NumRef(column.address, NumData(number_format, len(labels), points))),
            spPr=GraphicalProperties(solidFill=BARS[order % len(BARS)]),
            invertIfNegative=False,
        )
        chart.series.append(series)
    chart.title = _title(f"{columns[0].header} by {names.header.lower()}")
    chart.legend = Legend(legendPos="b", overlay=False) if len(columns) > 1 else None

    for axis in chart.x_axis, chart.y_axis:
        axis.delete = False  # or Excel hides it
        axis.spPr = _line(RULE)
    chart.x_axis.tickLblPos = "low"  # clear of negative bars
    chart.y_axis.tickLblPos, chart.y_axis.crossBetween = "nextTo", "between"
    if trend:
        chart.x_axis.axPos = "b"
    else:
        # The first row is at the top, as in the table, with the scale below.
        chart.x_axis.scaling.orientation, chart.y_axis.crosses = "maxMin", "max"
        chart.x_axis.tickLblSkip, chart.y_axis.axPos = 1, "b"
    chart.y_axis.majorGridlines = ChartLines(_line(TINT))
    chart.y_axis.numFmt = NumFmt(number_format, sourceLinked=False)

    numbers = [value for column in columns for value in column.values if isinstance(value, int | float)]
    if min(numbers) >= 0:
        chart.y_axis.scaling.min = 0  # a cut scale would exaggerate differences
    if all(isinstance(number, int) and abs(number) < 10 for number in numbers):
        chart.y_axis.majorUnit = 1  # there is no half an incident
    return chart


def _title(text: str) -> Title:
    run = RegularTextRun(CharacterProperties(sz=1100, b=True, solidFill=NAVY), text)
    return Title(Text(rich=RichText(p=[Paragraph(r=[run])])), overlay=False)


def _line(colour: str) -> GraphicalProperties:
    return GraphicalProperties(ln=LineProperties(solidFill=colour))
