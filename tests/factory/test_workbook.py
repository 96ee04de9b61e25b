import subprocess
import sys
from contextlib import closing
from datetime import UTC, datetime
from decimal import Decimal
from shutil import which
from zipfile import ZipFile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from openpyxl import load_workbook

from jobs.workbook import Column, Currency, Figure, Table, as_stored, read_records, write
from workbook_samples import NOON, by_type, crowded_report, incident_report, one_column


@pytest.fixture
def path(tmp_path):
    return tmp_path / "report.xlsx"


@pytest.fixture
def written(path):
    def write_and_open(report, **options):
        write(report, path, **options)
        return load_workbook(path)

    return write_and_open


def lines(sheet):
    return [line for row in sheet.values if (line := [value for value in row if value is not None])]


def test_records_follow_the_summary_under_bold_frozen_headers_that_repeat_in_print(written):
    book = written(incident_report())
    records = book["Records"]
    assert book.sheetnames == ["Summary", "Records"]
    assert list(records.values) == [
        ("Time", "Incident", "Affected Worker", "Age", "Cost to company"),
        (datetime(2027, 1, 11, 12), "Burn", "Employee 1", 31, 50_000.07),
        (datetime(2027, 1, 11, 12), "Machine Fault", None, None, 0),
    ]
    assert [{cell.font.bold for cell in row} for row in records] == [{True}, {False}, {False}]
    assert (records.freeze_panes, records.auto_filter.ref, records.print_title_rows) == (
        "A2",
        "A1:E3",
        "$1:$1",
    )
    for row in records:
        for cell in row:
            assert cell.alignment.horizontal == "center"
            assert {getattr(cell.border, side).style for side in ("left", "right", "top", "bottom")} == {
                "thin"
            }


def test_a_time_is_a_date_cell_in_the_zone_that_the_workbook_names(written):
    book = written(one_column("time", [datetime(2027, 1, 11, 23, 30, tzinfo=UTC), datetime(2027, 7, 1, 6)]))
    cells = book["Records"]["A"][1:]
    assert [cell.value for cell in cells] == [datetime(2027, 1, 12, 0, 30), datetime(2027, 7, 1, 6)]
    assert all(cell.is_date for cell in cells)
    assert ["Time zone: Europe/Berlin"] in lines(book["Summary"])


@pytest.mark.parametrize(
    ("quantities", "shown_as"),
    [
        ([0, 12_000], "#,##0"),
        ([0, Decimal("1.250"), 0.1 + 0.2], "#,##0.00"),
        ([123456789012.345], "#,##0.000"),
    ],
)
def test_quantities_show_separators_zero_and_the_decimals_they_have(written, quantities, shown_as):
    cells = written(one_column("quantity", quantities))["Records"]["A"][1:]
    assert [cell.value for cell in cells] == pytest.approx([float(number) for number in quantities])
    assert {cell.number_format for cell in cells} == {shown_as}


@pytest.mark.parametrize(
    ("currency", "amount", "begins"),
    [
        (Currency("₦", 2), -12_345.67, '_("₦"* #,##0.00_);'),
        (Currency("¥", 0), -1_234_567, '_("¥"* #,##0_);'),
        (Currency("KD", 3), -1_234.567, '_("KD"* #,##0.000_);'),
        (Currency('d";\\m', 2), -12_345.67, '_("dm"* #,##0.00_);'),
    ],
)
def test_money_has_its_currencys_accounting_format_and_reads_back_in_minor_units(
    written, path, currency, amount, begins
):
    cell = written(one_column("money", [-1_234_567], currency=currency))["Records"]["A2"]
    assert cell.value == amount
    assert cell.number_format.startswith(begins)
    assert list(read_records(path)) == [(-1_234_567,)]


def test_columns_fit_a_wide_value_that_comes_late_in_the_stream(written):
    report = one_column("money", [1] * 2500 + [-99_999_999_999_999])
    records = written(report._replace(rows=iter(report.rows)))["Records"]
    assert records.column_dimensions["A"].width > len("₦ (999,999,999,999.99)")


def test_long_text_wraps_in_a_row_that_is_tall_enough(written):
    records = written(one_column("text", ["short", "word " * 40, "a\nb"]))["Records"]
    assert records.column_dimensions["A"].width == 60
    assert records["A3"].alignment.wrap_text
    assert [records.row_dimensions[row].height for row in (2, 3, 4)] == [15, 60, 30]


@pytest.mark.parametrize("text", ["=1+1", "== line 2 ==", "#N/A", "+1", "@a", "007", "<b>&amp;", "&P"])
def test_text_stays_text_wherever_it_stands(written, text):
    table = Table(text, [Column(text), Column("Count", "count")], [(text, 1)], (text, 1), chart=["Count"])
    everywhere = dict.fromkeys(["title", "owner", "period", "marker"], text)
    report = incident_report(columns=[Column(text)], rows=[(text,)], **everywhere)
    book = written(report._replace(tables=[table], notes=[text], figures=[Figure(text, text)]))
    cells = [cell for sheet in book for row in sheet for cell in row]
    assert {cell.data_type for cell in cells} == {"s", "n"}
    assert sum(cell.value == text for cell in cells) == 13


@pytest.mark.parametrize(
    ("kind", "value", "kept"),
    [
        ("text", "a\x00\x1b\ufffe\uffff\ud800z", "a" + "\ufffd" * 5 + "z"),
        ("text", " tab\tand\r\nlines ", " tab\tand\r\nlines "),
        ("text", "_x0041_x005F_", "_x0041_x005F_"),
        ("text", "😀" * 40_000, "😀" * 15_999 + "…"),
        ("text", 12345678901234567890, "12345678901234567890"),
        ("money", 123456789012345678, "₦ 1,234,567,890,123,456.78"),
        ("quantity", float("inf"), "inf"),
        ("time", datetime(1899, 12, 31), "1899-12-31 00:00:00"),
    ],
    ids=range(8),
)
def test_what_a_cell_would_falsify_is_kept_as_text(path, kind, value, kept):
    write(one_column(kind, [value]), path)
    assert list(read_records(path)) == [(kept,)]


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(
    text=st.text(st.characters() | st.sampled_from("\x00\ud800\uffff_x0&")),
    decimals=st.integers(0, 4),
    rows=st.lists(
        st.tuples(
            st.none() | st.datetimes(datetime(1800, 1, 1), datetime(9000, 1, 1), timezones=st.just(UTC)),
            st.none() | st.text(),
            st.integers() | st.floats() | st.decimals(allow_nan=False, places=3),
            st.integers(-(10**15) + 1, 10**15 - 1),
        ),
        max_size=30,
    ),
)
@pytest.mark.slow
def test_any_content_opens_and_reads_back_as_stored(tmp_path_factory, text, decimals, rows):
    path = tmp_path_factory.mktemp("any") / "report.xlsx"
    report = incident_report(
        columns=[Column(text, kind) for kind in ("time", "text", "quantity", "money")],
        rows=rows,
        currency=Currency(text, decimals),
        tables=[Table(text, [Column(text), Column(f"{text}!", "count")], [(text, 1)], chart=[f"{text}!"])],
        figures=[Figure(text, 1, "money")],
        notes=[text],
        period=f"{text} 2027",
        **dict.fromkeys(["title", "owner", "marker", "empty"], text),
    )
    assert write(report, path) == len(rows)
    assert load_workbook(path).sheetnames == ["Summary", "Records"]
    back = list(read_records(path.read_bytes()))
    assert back == list(as_stored(report))
    assert [row[3] for row in back] == [row[3] for row in rows]


@pytest.mark.parametrize(("count", "heights"), [(3, [4]), (4, [4, 2]), (6, [4, 4]), (7, [4, 4, 2])])
def test_records_go_on_to_another_sheet_at_the_row_limit(written, path, count, heights):
    sheets = written(one_column("count", range(count)), sheet_rows=4).worksheets[1:]
    assert [sheet.title for sheet in sheets] == ["Records", "Records 2", "Records 3"][: len(heights)]
    assert [(sheet["A1"].value, sheet.max_row, sheet.auto_filter.ref) for sheet in sheets] == [
        ("Value", height, f"A1:A{height}") for height in heights
    ]
    with closing(load_workbook(path, read_only=True)) as streamed:
        assert [sheet.max_row for sheet in streamed.worksheets[1:]] == heights
    assert list(read_records(path)) == [(number,) for number in range(count)]


def test_the_summary_holds_the_figures_and_a_chart_of_its_table(written, path):
    summary = written(incident_report(marker="REVISION 2", notes=["One burn was added."]))["Summary"]
    assert lines(summary) == [
        ["REVISION 2"],
        ["Incident Report"],
        ["Example Works"],
        ["Monday 11 January 2027, 10:00 to 16:00"],
        ["Time zone: Europe/Berlin"],
        ["Incidents", "Cost to company"],
        [2, 50_000.07],
        ["By type"],
        ["Type", "Incidents", "Share", "Cost"],
        ["Burn", 1, 0.5, 50_000.07],
        ["Machine Fault", 1, 0.5, 0],
        ["Total", 2, 1, 50_000.07],
        ["Notes"],
        ["One burn was added."],
    ]
    (chart,) = summary._charts
    (series,) = chart.series

    def at(reference):
        return [cell.value for (cell,) in summary[reference.f.removeprefix("Summary!").replace("$", "")]]

    assert at(series.cat.strRef) == [p.v for p in series.cat.strRef.strCache.pt] == ["Burn", "Machine Fault"]
    assert at(series.val.numRef) == [float(p.v) for p in series.val.numRef.numCache.pt] == [1, 1]
    assert (chart.x_axis.delete, chart.y_axis.delete) == (False, False)


def test_an_empty_period_says_so_in_words_and_draws_nothing(written):
    book = written(incident_report(rows=[], tables=[by_type([("Burn", 0, None, 0)]), by_type([])]))
    assert ["There were no incidents in this period."] in lines(book["Summary"])
    assert not book["Summary"]._charts
    assert book["Records"].max_row == 1


def test_the_tail_of_a_long_table_is_added_up_as_others(written):
    rows = [(f"Type {n}", 2, 0.0125, 7) for n in range(80)]
    assert lines(written(incident_report(tables=[by_type(rows)]))["Summary"])[-2:] == [
        ["Type 10", 2, 0.0125, 0.07],
        ["69 others", 138, 0.8625, 4.83],
    ]
    table = by_type(rows, not_summed=["Share"])
    assert lines(written(incident_report(tables=[table]))["Summary"])[-1] == ["69 others", 138, 4.83]


def test_no_part_has_a_formula(path):
    write(crowded_report(), path)
    with ZipFile(path) as archive:
        sheets = [archive.read(name) for name in archive.namelist() if name.startswith("xl/worksheets/sheet")]
    assert len(sheets) == 2
    assert not any(b"<f>" in sheet for sheet in sheets)


@pytest.mark.skipif(not (which("soffice") and which("pdftotext")), reason="needs LibreOffice and pdftotext")
@pytest.mark.slow
def test_a_crowded_summary_prints_on_one_page_with_every_number_in_view(path, tmp_path):
    report = crowded_report()
    write(report._replace(rows=[*report.rows, (NOON, "_x0041_", "=1+1", 1, -(10**14))]), path)
    profile = f"-env:UserInstallation={(tmp_path / 'profile').as_uri()}"
    convert = ["soffice", "--headless", profile, "--convert-to", "pdf", "--outdir", tmp_path, path]
    subprocess.run(convert, check=True, capture_output=True, timeout=120)
    text = subprocess.check_output(["pdftotext", "-layout", path.with_suffix(".pdf"), "-"], encoding="utf-8")
    summary, *pages = text.split("\f")[:-1]
    assert "REVISION 2" in summary
    assert "and 491 more lines." in summary
    assert len(pages) > 1
    assert all("Affected Worker" in page for page in pages)
    assert all(shown in pages[-1] for shown in ("_x0041_", "=1+1", "(1,000,000,000,000.00)"))
    assert "###" not in text


def test_describing_a_report_does_not_load_openpyxl():
    check = "import sys, jobs.workbook; sys.exit('openpyxl' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0
