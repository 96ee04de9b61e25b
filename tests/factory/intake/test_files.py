"""Files as they are saved give the same records as a clean one, or a refusal that says why."""

import json
import re
import shutil
import subprocess
import sys
import zipfile
from datetime import date, datetime, time, timedelta
from pathlib import Path

import pytest
from openpyxl.utils.datetime import CALENDAR_MAC_1904

from jobs.factory.intake import files, layout, survey

RECORDS = [("2027-01-04 07:00", "Food", 1234.5), ("2027-01-13 18:30", "Beverage", 980)]
CLEAN = "time,product,quantity\n2027-01-04 07:00,Food,1234.5\n2027-01-13 18:30,Beverage,980\n"
HEAD = ["Time", "Product", "Quantity"]
CELLS = [[datetime(2027, 1, 4, 7), "Food", 1234.5], [datetime(2027, 1, 13, 18, 30), "Beverage", 980]]
SAVED = [
    "\ufeff" + CLEAN.replace("\n", "\r\n"),
    CLEAN.replace("\n", "\r"),
    CLEAN.replace(",", "\t"),
    CLEAN.replace(",", " | "),
    CLEAN.replace("\n", ",,\n") + ",,,,\n",
    CLEAN.replace("980", "980,"),
    "sep=~\n" + CLEAN.replace(",", "~"),
    "Output, week 1\nDate:,2027-01-14\n\n" + CLEAN.replace("5\n", "5\n\n   \n") + "Total,,2214.5\n",
    CLEAN + ",,2214.5\n",
    CLEAN.replace("5\n", "5\n2027-01-04,Total,1234.5\n") + "2027-01-13,Total,980\n2027-01-13,TOTAL,2214.5\n",
    CLEAN.replace("5\n", "5\nSubtotal,,1234.5\ntime,product,quantity\n"),
    "QTY (kg); Product ;Note;TIME;Date\n1.234,5;food ;a,b;7:00 AM;4.1.27\n980;BEVERAGE;;6:30 PM;13.01.27\n",
    'Date,Product,Quantity\n"Jan 4, 2027 7:00",Food,"1,234.50"\n2027-01-13T17:30Z,Beverage,980\n',
    "Day,Time (UTC),Product,Quantity\nMon,2027-01-04 6:00,Food,1234.5\nWed,2027-01-13 17:30,Beverage,980\n",
]


def rewritten(path, pattern, replacement):
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    changed = {name: re.sub(pattern, replacement, data) for name, data in parts.items()}
    assert changed != parts
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in changed.items():
            archive.writestr(name, data)
    return path


def test_every_way_of_saving_gives_the_same_records(desk):
    assert desk.counts("production", CLEAN) == (2, 0, 0)
    for text in SAVED:
        assert desk.counts("production", text) == (0, 0, 2), text
    assert desk.production() == RECORDS


def test_every_shape_of_workbook_gives_the_same_records(desk):
    desk.load("production", CLEAN)
    apart = [[None, at.date(), at.time(), *rest] for at, *rest in CELLS]
    shapes = [
        lambda: desk.xlsx(A=[HEAD, *CELLS]),
        lambda: desk.xlsx(
            Notes=[["Read me"]], A=[["Output"], [], HEAD, *CELLS, ["Total", None, "=SUM(C:C)"]]
        ),
        lambda: desk.xlsx(A=[[], [None, "Date", *HEAD], *apart]),
        lambda: desk.xlsx(lambda book: setattr(book, "epoch", CALENDAR_MAC_1904), A=[HEAD, *CELLS]),
        lambda: desk.xlsx(**{"Records": [HEAD, CELLS[0]], "Records 2": [HEAD, CELLS[1]]}),
        lambda: rewritten(desk.xlsx(A=[HEAD, *CELLS]), rb'dimension ref="[^"]*"', b'dimension ref="A1:B2"'),
        lambda: rewritten(desk.xlsx(A=[HEAD, *CELLS]), rb' r="[A-C]?\d"', b""),
        lambda: rewritten(desk.xlsx(A=[HEAD, *CELLS]), b"<v>980", b"<f>900+80</f><v>980"),
    ]
    for number, shape in enumerate(shapes):
        assert desk.counts("production", shape()) == (0, 0, 2), number


@pytest.mark.slow
def test_a_workbook_gives_the_same_records_as_libreoffice_saves_it(works, tmp_path):
    if not shutil.which("soffice"):
        pytest.skip("LibreOffice is not installed")

    def shape(book):
        book["A"].merge_cells("B4:B6")
        book["A"]["C6"].number_format = "hh:mm"

    rows = [["Output"], [], [None, "Date", "Time", "Product", "Qty (kg)"]]
    rows += [[None, date(2027, 1, 4), time(7), "Tea", "=2*3"], [None, None, timedelta(hours=25), "Tea", 1.5]]
    rows += [[None, None, 26 / 24, "Oil", -1], [None, "Total", None, None, "=SUM(E4:E6)"]]
    source = works.xlsx(shape, A=rows)
    for kind in ("ods", "xls", "xlsx"):
        profile = f"-env:UserInstallation={(tmp_path / 'office').as_uri()}"
        command = ["soffice", profile, "--headless", "--convert-to", kind, "--outdir", tmp_path, source]
        subprocess.run(command, check=True, capture_output=True)
        expected = ["01-04 07:00 Tea 6 kg", "01-05 01:00 Tea 1.5 kg", "01-05 02:00 Oil -1 kg"]
        assert works.stored(tmp_path / f"export.{kind}") == expected, kind


def test_strict_open_xml(desk):
    path = desk.xlsx(lambda book: setattr(book, "iso_dates", True), A=[HEAD, *CELLS])
    rewritten(
        path, rb"schemas.openxmlformats.org/(spreadsheetml|officeDocument)/2006", rb"purl.oclc.org/ooxml/\1"
    )
    desk.load("production", path)
    assert desk.production() == RECORDS


@pytest.mark.skipif(sys.platform != "linux", reason="the cap on memory is Linux's")
def test_a_stray_cell_far_from_the_table_takes_no_memory(desk):
    def stray(book):
        book["A"]["XFD5000"] = book["A"]["Z1048576"] = "x"
        book["A"].merge_cells("B2:B3")

    path = desk.xlsx(stray, A=[HEAD, *CELLS])
    script = f'ulimit -v 500000; "{sys.executable}" -m minutely --site "$0" '
    script += '--now 2027-11-01 factory import production "$1"'
    done = subprocess.run(["sh", "-c", script, desk.box.root, path], capture_output=True, text=True)
    assert "line 5000, 1048576" in done.stdout, done.stderr
    assert [product for _, product, _ in desk.production()] == ["Food", "Food"]


def test_a_formula_without_a_result_never_becomes_a_tariff_or_zero(desk):
    path = desk.xlsx(A=[["Time", "Type", "Employee", "Cost"], [date(2027, 1, 4), "Burn", "E1", "=2*3"]])
    assert "line 2: Cost is a formula with no stored result" in desk.refusal("incidents", path)
    placeholder = rewritten(path, rb"</f><v ?(/>|></v>)", b"</f><v>0</v>")
    assert "no stored result" in desk.refusal("incidents", placeholder)


def test_a_cost_formatted_as_another_currency_is_refused(desk):
    def priced(code):
        rows = [["Time", "Type", "Cost"], [date(2027, 1, 4), "Burn", 12.5]]
        return desk.xlsx(lambda book: setattr(book["A"]["C2"], "number_format", code), A=rows)

    for code in ("[$€-407]#,##0.00", '"$"#,##0.00', '#,##0.00\\ "USD"'):
        assert "another currency" in desk.refusal("incidents", priced(code))
    desk.load("incidents", priced('_("₦"* #,##0.00_);[Red]-0'))
    assert desk.costs() == [1250]


def test_a_choice_of_sheets_is_never_made_silently(desk):
    path = desk.xlsx(Jan=[HEAD, CELLS[0]], Feb=[HEAD, CELLS[1]])
    assert "--sheet Feb" in desk.refusal("production", path)
    assert "Did you mean 'Feb'?" in desk.refusal("production", path, sheet="Febr")
    desk.load("production", path, sheet="feb")
    assert desk.production() == RECORDS[1:]


def test_text_is_utf8_unless_an_encoding_is_named(desk):
    text = CLEAN.replace("Beverage", "Café")
    assert re.search("(?s)line 3 is not UTF-8.*--encoding", desk.refusal("production", text.encode("cp1252")))
    assert "not a text encoding" in desk.refusal("production", text, encoding="rot13")
    assert desk.load("production", text.encode("cp1252"), encoding="cp1252").new_names == ["Café"]
    assert desk.counts("production", text.encode("utf-16"), encoding="utf-16") == (0, 0, 2)


def test_a_file_that_is_no_table_is_refused_with_the_cause(desk):
    workbook = desk.xlsx(A=[HEAD, *CELLS]).read_bytes()
    for name, content, words in [
        ("a.csv", "", "it is empty"),
        ("a.xls", b"\xd0\xcf\x11\xe0" + bytes(600), "damaged"),
        ("a.xlsx", CLEAN, "not a workbook"),
        ("a.xlsx", workbook[:-200], "damaged"),
        (
            "a.csv",
            CLEAN.replace("quantity", "Menge"),
            "--column quantity=Menge",
        ),
        ("a.csv", CLEAN.replace("quantity", "quantity,Quantity"), "several columns named"),
        ("a.csv", CLEAN.replace("Food", '"Food'), "line 2 cannot be split"),
        ("a.csv", CLEAN.replace("1234.5", "1,234"), "line 2: has 4 cells and the header 3"),
        ("a.csv", "time,product,quantity,note\n2027-01-04,Food,1,234,\n", "line 2: has 5 cells"),
        ("a.csv", CLEAN + ",,17\n", "line 4, with only a figure, says 17"),
    ]:
        assert words in desk.refusal("production", desk.csv(content, name))
    assert "cannot be read" in desk.refusal("production", desk.folder / "absent.csv")


def test_limits_are_stated(desk, monkeypatch):
    monkeypatch.setattr(survey, "LARGEST_UNPACKED", 2**20)
    padded = rewritten(desk.xlsx(A=[HEAD, *CELLS]), b"<sheetData>", b"<sheetData>" + b" " * 2**21)
    assert "unpacks to 2 MB, and the limit is 1 MB" in desk.refusal("production", padded)
    monkeypatch.setattr(survey, "MOST_CELLS", 8)
    assert "span 9 cells, and the limit is 8" in desk.refusal("production", desk.xlsx(A=[HEAD, *CELLS]))
    monkeypatch.setattr(layout, "MOST_ROWS", 1)
    assert "limit of 1 rows" in desk.refusal("production", CLEAN)
    monkeypatch.setattr(files, "LARGEST_FILE", 2**20)
    assert "limit of 1 MB" in desk.refusal("production", CLEAN + "\n" * 2**20)


def test_every_bad_row_is_named_and_nothing_is_stored(desk):
    message = desk.refusal(
        "incidents",
        """time,type,employee,cost,note
2027-01-04 07:00,Burn,E1,,"two
lines"
2027-02-30,Burn,E1,$5
1980-01-04 08:00,Burn,E1,
2027-03-28 02:30,Burn,E1,
2027-11-01 13:00,,E1,
""",
    )
    expected = [
        "line 4: time '2027-02-30' is not a day of the calendar.*cost '.5' has '.' beside",
        "line 5: The incident is from before First Worker was born",
        "line 6: time '2027-03-28 02:30' does not exist",
        "line 7: time '2027-11-01 13:00' is in the future.*type is empty",
    ]
    for pattern, line in zip(expected, message.splitlines()[1:], strict=True):
        assert re.search(pattern, line)
    assert desk.rows("SELECT * FROM spellings") == []


def test_a_column_that_may_be_the_cost_is_never_passed_over(desk):
    text = "time,type,employee,{}\n2027-01-04,Burn,E1,12\n"
    for header in ("Cost (USD)", "Cost $", "Medical cost", "Amount"):
        assert f'columns = {{ cost = "{header}" }}' in desk.refusal("incidents", text.format(header))
    desk.load("incidents", text.format("Cost (₦)"))
    desk.load("incidents", text.format("Cost centre"), columns={"cost": ""}, source="other")
    assert desk.costs() == [1200, 5_000_000]


def test_a_column_of_employees_is_never_passed_over(desk):
    text = "time,type,Injured person\n2027-01-04,Burn,first worker\n"
    assert '--column "employee=Injured person"' in desk.refusal("incidents", text)
    assert desk.load("incidents", text, columns={"employee": ""}).without_employee == 1


def test_a_date_alone_is_in_the_first_shift_even_after_the_shifts_change(make_desk):
    desk = make_desk(lambda config: config.replace('night = "00:00-04:00", ', ""))
    text = "date,product,quantity\n2027-01-04,Food,1\n2027-01-10,Food,2\n"
    desk.load("production", text)
    assert [at for at, *_ in desk.production()] == ["2027-01-04 06:00", "2027-01-10 06:00"]
    desk.box.configure((desk.box.root / "tick.toml").read_text("utf-8").replace("06:00-", "07:00-"))
    cells = desk.xlsx(A=[HEAD, [date(2027, 1, 4), "Food", 1], [datetime(2027, 1, 10), "Food", 2]])
    assert desk.counts("production", text) == desk.counts("production", cells) == (0, 0, 2)


def test_times_on_the_days_that_the_clocks_change(desk):
    times = ["03-28 03:00", "10-31 02:30", "10-31 02:30+01:00", "10-31 24:00"]
    done = desk.load("production", "time,product,quantity\n" + "".join(f"2027-{at},Food,1\n" for at in times))
    utc = ["03-28T01:00", "10-31T00:30", "10-31T01:30", "10-31T23:00"]
    expected = [(datetime.fromisoformat(f"2027-{at}Z").timestamp(),) for at in utc]
    assert desk.rows("SELECT occurred_at FROM production ORDER BY id") == expected
    assert "the clocks repeat" in done.notes[0]


def test_date_and_time_columns_must_agree(desk):
    rows = [["Date", *HEAD], [date(2027, 1, 5), *CELLS[0]], [datetime(2027, 1, 5, 9), time(8), "Food", 1]]
    message = desk.refusal("production", desk.xlsx(A=rows))
    assert "is another day" in message and "is another time" in message


def test_the_samples_in_the_docs_agree(works):
    desk, samples = works, Path(__file__).parents[3] / "docs" / "samples"
    for kind, rows in (("employees", 3), ("production", 7), ("incidents", 4)):
        assert desk.counts(kind, samples / f"{kind}.xlsx") == (rows, 0, 0)
        assert desk.counts(kind, samples / f"{kind}.csv") == (0, 0, rows)


def test_the_command_names_bad_rows_and_takes_its_options(desk):
    path = desk.csv("When;Article;Qty\n02/01/2027;Café;1.234\n".encode("cp1252"))
    words = ["factory", "import", "production", path, "--encoding", "cp1252"]
    words += ["--column", "time=when", "--column", "Product=Article"]
    refused = desk.box.command(*words)
    assert refused.returncode == 1
    assert re.fullmatch("(?s)Error: export.csv:.*--date-order.*--decimal.*\n", refused.stderr)
    done = json.loads(desk.box.command(*words, "--date-order", "dmy", "--decimal", "comma", "--json").stdout)
    assert (done["added"], done["total"], done["new_names"]) == (1, "1234", ["Café"])
    assert desk.production() == [("2027-01-02 00:00", "Café", 1234)]
