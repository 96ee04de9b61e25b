"""Sheets as plants keep them are read rightly or asked about."""

import re
import shlex
import tomllib
from datetime import date, datetime, time, timedelta

import pytest

from jobs.factory.intake.settings import OPTIONS
from support import CHECKOUT

DAY = date(2027, 10, 13)
HEAD = "Date,Product,Quantity\n"
TIMED = "Date,Time,Product,Quantity\n"
SHIFTED = "Date,Shift,Product,Quantity\n"
BY_SHIFT = ["10-13 06:00 Tea 1", "10-13 14:00 Tea 2", "10-13 22:00 Tea 4"]
TEA = ["10-13 06:00 Tea 10"]
TWO = ["10-13 06:00 Tea 10", "10-13 06:00 Oil 25"]


def sheet(text):
    """`@` is the day, `@@` the next one, and `|` ends a line."""
    return text.replace("@@", "2027-10-14").replace("@", "2027-10-13").replace("|", "\n") + "\n"


def check(works, cases):
    """Each is a file, the option that it is asked for if any, and its records once that is answered."""
    for text, asked, expected in cases:
        path = works.csv(sheet(text)) if isinstance(text, str) else text()
        options = {}
        for option in asked.split(" & ") if asked else ():
            refusal = works.refusal("production", path)
            line = re.search(rf": {re.escape(option)}   \(inbox: (.*)\)$", refusal, re.MULTILINE)
            assert line, (text, refusal)
            for key, value in tomllib.loads(line[1].replace(" and ", "\n")).items():
                options[key] = options.get(key, {}) | value if isinstance(value, dict) else value
        assert works.stored(path, **options) == expected, text


def test_shifts_and_production_days(works):
    def shifts(*names):
        return SHIFTED + "|".join(f"@,{name},Tea,{2**n}" for n, name in enumerate(names))

    both = "Date,Shift,Time,Product,Quantity|"
    check(
        works,
        [
            (shifts("early", "LATE", "Night shift"), "", BY_SHIFT),
            (shifts("1", "2nd", "Shift 3"), "", BY_SHIFT),
            (shifts("A", "B", "C"), "--shift A=early --shift B=late --shift C=night", BY_SHIFT),
            (shifts("early", "late", "night").replace("Shift", "Gang"), "--column shift=Gang", BY_SHIFT),
            (
                both + "@,night,23:30,Tea,1|@,night,00:00,Tea,2",
                "",
                ["10-13 23:30 Tea 1", "10-14 00:00 Tea 2"],
            ),
            (both + "@,late,14:00,Tea,2|@,night,06:00,Tea,1", "", ["10-13 14:00 Tea 2", "10-14 05:59 Tea 1"]),
            (both + "@,early,14:20,Tea,10", "--column time=", TEA),
            ("Timestamp,Shift,Product,Qty|@@ 01:00,night,Tea,1", "", ["10-14 01:00 Tea 1"]),
            ("Date,Time,Shift,Product,Qty|@,@@ 01:00,night,Tea,1", "", ["10-14 01:00 Tea 1"]),
            (SHIFTED + "@ 00:00:00,night,Tea,4", "", BY_SHIFT[2:]),
            (HEAD + "@ 00:00:00,Tea,10", "", TEA),
            ("Shift: late|" + HEAD + "@,Tea,2", "--set shift=late", BY_SHIFT[1:2]),
            ("Date: @|Time,Product,Qty|15:10,Tea,1", "--set date=2027-10-13", ["10-13 15:10 Tea 1"]),
            ("Date,Booked,Product,Qty|@,15:10,Tea,1", "--column time=Booked", ["10-13 15:10 Tea 1"]),
        ],
    )
    assert "line 3: Shift is empty" in works.refusal("production", sheet(shifts("early", "")))
    named = works.xlsx(Late=[HEAD.split(","), [DAY, "Tea", 2]])
    assert "--set shift=Late" in works.refusal("production", named)
    assert "column of its own" in works.refusal("production", sheet(HEAD + "@,Tea,1|Late shift|@,Tea,2"))


def test_overtime_on_a_closed_day_has_its_shift(desk):
    assert desk.stored(SHIFTED + "2027-10-17,evening,Tea,1\n") == ["10-17 18:00 Tea 1"]


def test_hand_overs_and_times_past_midnight(works):
    def timed(*cells):
        return lambda: works.xlsx(A=[TIMED.split(","), *([DAY, cell, "Tea", 1] for cell in cells)])

    stamps = TIMED + "@,14:00,Tea,1|@@,06:00,Tea,2"
    midnight = [["Timestamp", "Product", "Qty"], *([datetime(2027, 10, 13, h), "Tea", 1] for h in (0, 7))]
    check(
        works,
        [
            (stamps, "--stamped end", ["10-13 13:59 Tea 1", "10-14 05:59 Tea 2"]),
            (stamps, "--stamped start", ["10-13 14:00 Tea 1", "10-14 06:00 Tea 2"]),
            (TIMED + "@,14:00,Tea,1|@,15:00,Tea,2", "", ["10-13 14:00 Tea 1", "10-13 15:00 Tea 2"]),
            (TIMED + "@,07:00-08:00,Tea,1", "", ["10-13 07:00 Tea 1"]),
            (TIMED + "@,26:10,Tea,1", "", ["10-14 02:10 Tea 1"]),
            (timed(timedelta(hours=26, minutes=10)), "", ["10-14 02:10 Tea 1"]),
            (timed(time(23), datetime(1900, 1, 1, 2, 10)), "", ["10-13 23:00 Tea 1", "10-14 02:10 Tea 1"]),
            (timed(datetime(1900, 1, 1, 15, 10)), "", ["10-13 15:10 Tea 1"]),
            (lambda: works.xlsx(A=midnight), "", ["10-13 00:00 Tea 1", "10-13 07:00 Tea 1"]),
        ],
    )


def test_rows_that_are_booked_just_after_their_shift(works):
    booked = "Timestamp,Product,Qty|@ 14:02,Tea,1|@ 21:57,Tea,2|@@ 06:03,Tea,4"
    as_written = ["10-13 14:02 Tea 1", "10-13 21:57 Tea 2", "10-14 06:03 Tea 4"]
    check(
        works,
        [
            (booked, "--stamped after", ["10-13 13:59 Tea 1", "10-13 21:57 Tea 2", "10-14 05:59 Tea 4"]),
            (booked, "--stamped start", as_written),
            (booked + "|@@ 09:00,Tea,8", "", [*as_written, "10-14 09:00 Tea 8"]),
        ],
    )


def test_a_night_that_is_kept_under_one_date(works):
    night = TIMED + "@,21:00,Tea,1|@,23:00,Tea,2|@,01:00,Tea,4"
    evening = ["10-13 21:00 Tea 1", "10-13 23:00 Tea 2"]
    spans = "Date,Start,End,Product,Qty|@,06:00,14:00,Tea,1|@,14:00,22:00,Tea,2|@,22:00,06:00,Tea,4"
    ended = ["10-13 13:59 Tea 1", "10-13 21:59 Tea 2", "10-14 05:59 Tea 4"]
    check(
        works,
        [
            (night, "--dated production", [*evening, "10-14 01:00 Tea 4"]),
            (night, "--dated calendar", ["10-13 01:00 Tea 4", *evening]),
            (TIMED + "@,23:00,Tea,2|@,21:00,Tea,1|@,01:00,Tea,4", "", ["10-13 01:00 Tea 4", *evening]),
            (
                TIMED + "@,14:00,Tea,1|@,22:00,Tea,2|@,06:00,Tea,4",
                "--stamped end & --dated production",
                ended,
            ),
            (spans, "--column time=Start & --stamped start", BY_SHIFT),
        ],
    )
    works.load("production", sheet(night), dated="calendar")
    works.load("production", sheet(night), dated="production", mode="replace")
    assert ("2027-10-14 01:00", "Tea", 4) in works.production()


def test_a_night_shift_that_is_dated_by_the_calendar(works):
    head, logged = "Date,Shift,Time,Product,Qty|", "Date,Shift,Logged,Product,Qty|"
    rows = ["@,night,23:00,Tea,1", "@@,night,01:00,Tea,2", "@@,early,07:00,Tea,4"]
    right = ["10-13 23:00 Tea 1", "10-14 01:00 Tea 2", "10-14 07:00 Tea 4"]
    by_shift = [row.replace("@@,night", "@,night") for row in rows]
    stamped = head.replace("Qty", "Qty,Logged") + "@@,night,01:00,Tea,2,@@ 01:02"
    check(
        works,
        [
            (head + "|".join(rows), "--dated calendar", right),
            (head + "|".join(rows[::-1]), "--dated calendar", right),
            (head + "|".join(rows[:2]), "--dated calendar", right[:2]),
            (head + "|".join(rows[1:]), "--dated production", [right[2], "10-15 01:00 Tea 2"]),
            (head + "2027-11-01,night,01:00,Tea,2", "--dated calendar", ["11-01 01:00 Tea 2"]),
            (stamped, "--dated calendar", right[1:2]),
            (logged + "@@,night,@@ 01:00,Tea,2", "--column time=Logged", right[1:2]),
            (logged + "@,night,@@ 01:00,Tea,2", "", ["10-13 22:00 Tea 2"]),
            (head + "|".join(by_shift), "", right),
            (head + "|".join(by_shift[::-1]), "", right),
        ],
    )


def test_figures_that_may_not_be_the_output(works):
    shifts = "Date,Product,Early,Late,Night,{}|@,Tea,1,2,4,8".format
    plans = ["Production plan", "Forecast 2027", "Hall 2,Targets week 41", "Plan: 13.10.2027"]
    reports = ["Plant 2", "Target: 500", "Daily target,500", "Output against plan"]
    check(
        works,
        [
            *((f"{title}|{HEAD}@,Tea,10", "--set status=actual", TEA) for title in plans),
            *((f"{title}|{HEAD}@,Tea,10", "", TEA) for title in reports),
            (lambda: works.xlsx(Plan=[HEAD.split(","), [DAY, "Tea", 10]]), "--set status=actual", TEA),
            ("Date,Product,Quantity,Good|@,Tea,12,10", "--column quantity=Good", TEA),
            ("Date,Product,Quantity,OK parts|@,Tea,10,8", "--column quantity=Quantity", TEA),
            ("Date,Product,Quantity,Good %,OK|@,Tea,10,80,yes", "", TEA),
            (shifts("Overtime"), "--shift Overtime=", BY_SHIFT),
            (shifts("Overtime (h)"), "", BY_SHIFT),
        ],
    )
    assert works.load("production", sheet(shifts("Overtime")), shifts={"Overtime": "late"}).total == 15


def test_a_cancelled_row_among_many_remarks(works):
    rows = [f"@,Tea,1,avoid jam {n}" for n in range(600)] + ["@,Tea,1,not cancelled"]
    text = sheet("|".join(["Date,Product,Qty,Remarks", *rows, "@,Tea,50,VOID", "@,Tea,70,Entry cancelled"]))
    assert ": --where 'Remarks!=cancelled' --where 'Remarks!=void' " in works.refusal("production", text)
    assert "'VOID'" in works.refusal("production", text, where={"Remarks!": "cancelled"})
    options = ["--where", "Remarks!=cancelled", "--where", "Remarks!=void"]
    assert (
        "quantity 601."
        in works.box.command("factory", "import", "production", works.csv(text), *options).stdout
    )


def test_units(works):
    units = "Date,Product,Quantity,Unit|"
    check(
        works,
        [
            (
                units + "@,Tea,5,KG|@,Tea,0.2,Tonnes|@,Tea,500,g",
                "",
                [f"10-13 06:00 Tea {n} kg" for n in (5, 200, 0.5)],
            ),
            (
                units + "@,Oil,2,hl|@,oil,50,Litres|@,Tin,3,ea",
                "",
                ["10-13 06:00 Oil 2 hl", "10-13 06:00 Oil 0.5 hl", "10-13 06:00 Tin 3 pcs"],
            ),
            (units + "@,Tea,10,kg|@,Tea,3,box", "--where Unit=kg", [f"{TEA[0]} kg"]),
            (units + "@,Tea,10,Press 4", "--column unit=", TEA),
            ("Date,Product,Qty,Units|@,Tea,10,kg", "", [f"{TEA[0]} kg"]),
            ("Date,Product,Units|@,Tea,10", "", TEA),
            ("Date,Product,Qty,Einheit|@,Tea,10,kg", "--column unit=Einheit", [f"{TEA[0]} kg"]),
            *(
                (f"Date,Product,{name}|@,Tea,10", "", [f"{TEA[0]} kg"])
                for name in ("Qty [kg]", "Quantity in kg", "qty_kg")
            ),
            ("Output (all figures in tonnes)|" + HEAD + "@,Tea,10", "--set unit=t", [f"{TEA[0]} t"]),
            ("Figures in thousands|" + HEAD + "@,Tea,10", "--set unit=thousands", [f"{TEA[0]} thousands"]),
            ("Output in kg|Date,Product,Qty (kg)|@,Tea,10", "", [f"{TEA[0]} kg"]),
            (
                units + "@,Tea,5,kg|@,Tea,0.2,t|,Total,205,kilos",
                "",
                [f"10-13 06:00 Tea {n} kg" for n in (5, 200)],
            ),
            (HEAD + ",,(kg)|@,Tea,10", "", [f"{TEA[0]} kg"]),
            ("Date,Product,Weight (kg)|@,Tea,10", '--column "quantity=Weight (kg)"', [f"{TEA[0]} kg"]),
        ],
    )
    assert "line 2" in works.refusal("production", sheet(HEAD + ",,x1000|@,Tea,10"))

    def formatted(*codes):
        def style(book):
            book["A"]["C2"].number_format, book["A"]["C3"].number_format = codes

        return works.xlsx(style, A=[HEAD.split(","), [DAY, "Tea", 10], [DAY, "Oil", 25]])

    assert works.stored(formatted('0 "kg"', '0.0" kg"')) == [f"{record} kg" for record in TWO]
    assert "in kg and t" in works.refusal("production", formatted('0 "kg"', '0 "t"'))
    done = works.load("production", sheet(units + "@,Tea,5,kg|@,Oil,2,l"))
    assert (done.total, done.totals) == (None, {"kg": 5, "l": 2})
    assert works.load("production", sheet("Date,Product,Qty (t)|@@,Tea,2")).totals == {"kg": 2000}
    assert "Tea is counted in kg" in works.refusal("production", sheet(units + "2027-10-15,Tea,2,l"))


def test_a_header_that_may_mean_something_else_is_asked_about(works):
    check(
        works,
        [
            ("Date,Product,OK,Qty (rejects)|@,Tea,10,2", "--column quantity=OK", TEA),
            ("Date,Product,Quantity (target),Made|@,Tea,12,10", "--column quantity=Made", TEA),
            ("Date,Product,Quantity,Actual|@,Tea,12,10", "--column quantity=Actual", TEA),
            ("Date,Product,Quantity,Qty produced|@,Tea,12,10", '--column "quantity=Qty produced"', TEA),
            ("Date,Product,Quantity,Qty (scrap)|@,Tea,10,2", "", TEA),
            ("Date,Time (h),Product,Quantity|@,7.30,Tea,10", "--column time=", TEA),
            ("Date (dd/mm/yyyy),Product,Quantity|13/10/2027,Tea,10", "", TEA),
        ],
    )


def test_rows_that_are_sums_of_others(works):
    rows = HEAD + "@,Tea,10|@,Oil,25|"
    more = rows + "@,Plant,35|@@,Tea,1|@@,Oil,2|@@,Plant,3"
    labels = (
        "Total",
        "Day total",
        "ALL PRODUCTS",
        "Tagessumme",
        "Subtotal week 41",
        "Σ",
        "Tot.",
        "Total October",
        "Carried forward",
    )
    check(
        works,
        [
            *((rows + f"@,{label},35", "", TWO) for label in labels),
            *(
                (rows + foot, "", TWO)
                for foot in ("Grand total:,,35", ",,35", "Week 41,,35", "Total,,", "Average,,17.5")
            ),
            (rows + "Total Tea,,10|,Oil total,25|Total,,35", "", TWO),
            (HEAD + "Total,,35|@,Tea,10|@,Oil,25", "", TWO),
            ("Date,Line,Product,Qty|@,1,Tea,10|@,Total,Tea,10|@,2,Oil,25", "", TWO),
            (SHIFTED + "@,early,Tea,1|@,late,Tea,2|@,night,Tea,4|@,Total,Tea,7", "", BY_SHIFT),
            (rows + "Total,,90", "--totals skip", TWO),
            (
                rows + "@,Total for October,900|@,Week 41,35|@,Target,40|@,Efficiency %,93",
                "--totals skip",
                TWO,
            ),
            (rows + "@,Scrap,7", "--totals keep", [*TWO, "10-13 06:00 Scrap 7"]),
            ("Date,Week,Product,Qty|@,Week 41,Tea,10|@,Week 41,Oil,25|Total,,,35", "", TWO),
            (rows + "Total,,10", "--totals skip", TWO),
            (rows + "@,Total,7", "--totals keep", [*TWO, "10-13 06:00 Total 7"]),
            (rows + "@,Total Care Gel,7", "", [*TWO, "10-13 06:00 Total Care Gel 7"]),
            (rows + "@,All-purpose,35", "", [*TWO, "10-13 06:00 All-purpose 35"]),
            (
                HEAD + "@,Tea,10|@,Overall,10|@@,Overall,3",
                "--totals keep",
                [*TEA, "10-13 06:00 Overall 10", "10-14 06:00 Overall 3"],
            ),
            (rows + "@,Tin,35", "", [*TWO, "10-13 06:00 Tin 35"]),
            (more, "--totals skip", [*TWO, "10-14 06:00 Tea 1", "10-14 06:00 Oil 2"]),
        ],
    )
    assert "says 90, but its rows add up to 35" in works.refusal("production", sheet(rows + "Total,,90"))
    assert works.load("incidents", sheet("Date,Type,Damage|@,Fire,Total|@,Total loss,|Total,2")).added == 2
    assert "Date is empty" in works.refusal("production", sheet(HEAD + "@,Tea,10|,Oil,10"))


def test_sums_that_only_a_detail_or_an_empty_shift_marks(works):
    def lines(label, day="@", size=1):
        return "|".join(f"{day},{line},Tea,{n * size}" for line, n in (("1", 1), ("2", 2), (label, 3)))

    head, day = "Date,Line,Product,Qty|", ["10-13 06:00 Tea 1", "10-13 06:00 Tea 2"]
    days = [*day, "10-14 06:00 Tea 10", "10-14 06:00 Tea 20"]
    shifts = SHIFTED + "@,early,Tea,1|@,late,Tea,2|@,night,Tea,4|"
    check(
        works,
        [
            (head + lines("All lines"), "--totals skip", day),
            *((f"{head}{lines(n)}|{lines(n, '@@', 10)}", "--totals skip", days) for n in ("1+2", "Hall", "")),
            (head + lines("3"), "", [*day, "10-13 06:00 Tea 3"]),
            (head + "@,All,Tea,10|@,All,Oil,25", "", TWO),
            (shifts + "@,,Tea,7", "--totals skip", BY_SHIFT),
            (shifts + "@,,Month to date,700", "--totals skip", BY_SHIFT),
        ],
    )
    two_tables = sheet(f"{HEAD}@,Tea,10||Scrap|{HEAD}@,Tea,2")
    assert "line 4: The rows under 'Scrap' may not be output" in works.refusal("production", two_tables)


def test_a_status_is_asked_about(works):
    def rows(header, good, bad):
        return f"Date,Product,Qty,{header}|@,Tea,10,{good}|@,Oil,25,{bad}"

    check(
        works,
        [
            (rows("Status", "Posted", "On hold"), "--where Status=Posted", TEA),
            (rows("Status", "Posted", "On hold"), "--column status=", TWO),
            (rows("Status", "OK", "OK"), "", TWO),
            (rows("Booking", "fine", "Storno"), "--where Booking=fine", TEA),
            (rows("Cancelled", "", "x"), "--where Cancelled=", TEA),
            (rows("QC status", "Released", "Blocked"), '--where "QC status=Released"', TEA),
            (rows("Valid", "yes", "no"), "--where Valid=yes", TEA),
            (rows("Reversal", "", "X"), "--where Reversal=", TEA),
            (rows("Remarks", "", "Cancelled (typo)"), "--where Remarks=", TEA),
            (rows("Quality", "OK", "Reject"), "--where Quality=OK", TEA),
            (rows("Note", "", "reversal").replace("25", "-5"), "", [*TEA, "10-13 06:00 Oil -5"]),
            (rows("Kind", "Actual", "Plan"), "--where Kind=Actual", TEA),
            (rows("State", "A", "B") + "|@,Tin,1,Void", "--where State=A --where State=B", TWO),
        ],
    )
    text = sheet(rows("Status", "OK", "OK"))
    assert "no row has Status" in works.refusal("production", text, where={"Status": "KO"})
    assert "no column 'Statos'" in works.refusal("production", text, where={"Statos": "OK"})
    hurt = "Date,Type,Status|@,Cut,Open|@,Burn,Closed"
    assert "--where Status=Open" in works.refusal("incidents", sheet(hurt + "|@,Cut,Duplicate"))
    assert works.load("incidents", sheet(hurt)).added == 2


def test_wide_sheets(works):
    check(
        works,
        [
            ("Date,Product,Early,Late,Night|@,Tea,1,2,4", "", BY_SHIFT),
            (
                "Date,Product,Shift 1,Shift 2,Shift 3,Total,Scrap|@,Tea,1,2,4,7,3|Total,,1,2,4,7,3",
                "",
                BY_SHIFT,
            ),
            ("Date,Product,Quantity,Early,Late,Night|@,Tea,7,1,2,4", "", BY_SHIFT),
            ("Date,Product,Early,Late,Night,Total|@,Tea,1,2,4,9", "--totals skip", BY_SHIFT),
            ("Date:,@|Date,Tea,Oil,Tin,Total,Remarks|@,10,25,-,35,fine|Sum,10,25,,35", "--wide product", TWO),
            ("Date,Tea (kg),Oil|,,l|@,10,25", "--wide product", [f"{TWO[0]} kg", f"{TWO[1]} l"]),
            ("Date,Line,Tea,Tea plan,Oil,Downtime (min)|@,2,10,12,25,40", "--wide product", TWO),
            ("Product,@,@@|Tea,10,|Oil,25,", "--wide date", TWO),
        ],
    )
    odd = sheet("Date,Product,Early,Late,Nights|@,Tea,1,2,4")
    assert "no shift named 'Nights'" in works.refusal("production", odd)
    assert works.stored(odd, shifts={"Nights": "night"}) == BY_SHIFT


def test_forms(works):
    def merged(*ranges, rows):
        def merge(book):
            for cells in ranges:
                book["A"].merge_cells(cells)

        return lambda: works.xlsx(merge, A=[HEAD.split(","), *rows])

    titled = [["Shift report"], ["Date:", DAY, "Shift:", "late"], [], ["Product", "Quantity"], ["Tea", 2]]
    check(
        works,
        [
            (HEAD + "@,Tea,10|@@,Tea,|2028-01-01,Tea,|2028-01-02,Tea,0|2028-01-03,,", "", TEA),
            (HEAD + "October|@,Tea,10||Printed on 14.10.2027|Signed:,,A. Clerk|1 row printed", "", TEA),
            (
                HEAD + "@,Tea,10|@,Tea,-3|@,Tea,(2)|@,Tea,1-",
                "",
                [f"10-13 06:00 Tea {n}" for n in (10, -3, -2, -1)],
            ),
            (HEAD + "@,Tea,10|,Oil,25", "--fill-down", TWO),
            (merged("A2:A3", rows=[[DAY, "Tea", 10], [None, "Oil", 25]]), "", TWO),
            (merged("A2:A3", "B2:B3", "C2:C3", rows=[[DAY, "Tea", 10], [], [DAY, "Oil", 25]]), "", TWO),
            (lambda: works.xlsx(A=titled), "--set date=2027-10-13 & --set shift=late", BY_SHIFT[1:2]),
        ],
    )
    assert "ditto mark" in works.refusal("production", sheet(HEAD + "@,Tea,10|@,'',3"))
    shared = merged("C2:C3", rows=[[DAY, "Tea", 10], [DAY, "Oil"]])()
    assert "line 3: Quantity is merged" in works.refusal("production", shared)
    assert "line 3" in works.refusal("production", sheet(HEAD + "@,Tea,10|@;Oil;25"))
    assert "2 rows (line 3, 4)" in works.load("production", sheet(HEAD + "@,Tea,1|@,Oil,|@@,Tea,")).notes[0]
    assert (
        works.load("production", sheet("Date,Serial|@@,a|@@,b"), set={"product": "Tin", "quantity": 1}).total
        == 2
    )


def test_a_sheet_for_each_month(works):
    def book(header):
        summary = [["Product", "Quantity"], ["Tea", 10]]
        months = {
            "Sep": [HEAD.split(","), [DAY, "Tea", 10]],
            "Oct": [header, [DAY, "Oil", 25]],
            "Nov": [header],
        }
        return lambda: works.xlsx(Overview=summary, **months)

    by_day = {
        "Hall": [["Product", DAY, date(2027, 10, 14)], ["Tea", 10]],
        "Yard": [["Product", DAY, date(2027, 10, 14)], ["Oil", 25]],
        "Year": [["Product", "Sep", "Oct"], ["Tea", 0, 10]],
    }

    check(
        works,
        [
            (book(["Date", "Item", "Qty"]), "--all-sheets", TWO),
            (book(["Date", "Item", "Qty"]), "--sheet Sep", TEA),
            (book(["Date", "Item", "Made"]), "--all-sheets & --column quantity=Made", TWO),
            (book(["Tag", "Ware", "Menge"]), "--sheet Sep", TEA),
            (lambda: works.xlsx(**by_day), "--all-sheets & --wide date", TWO),
        ],
    )


def test_one_refusal_is_enough_to_get_an_awkward_file_in(works):
    text = "Tagesbericht\nDatum;Schicht;Artikel;Menge;Status\n"
    text += "03.04.2027;F;Tee;1.250;OK\n03.04.2027;S;Käse;5;Storno\n"
    path = works.csv(text.encode("cp1252"))
    refused = works.box.command("factory", "import", "production", path)
    offered = re.findall(r": (--.*)   \(inbox", refused.stderr)
    wanted = ["--encoding cp1252", "--date-order dmy", "--decimal comma", "--where Status=OK"]
    wanted += [
        f"--column {pair}" for pair in ("date=Datum", "product=Artikel", "quantity=Menge", "shift=Schicht")
    ]
    assert (refused.returncode, set(wanted) - set(offered)) == (1, set()), refused.stderr
    (shifts,) = [option for option in offered if option.startswith("--shift F=")]
    words = shlex.split(" ".join([*wanted, shifts.replace("SHIFT", "early")]))
    assert works.box.command("factory", "import", "production", path, *words).returncode == 0
    assert works.production() == [("2027-04-03 06:00", "Tee", 1250)]


@pytest.mark.parametrize("header", ["ID,First name,Surname", "ID,First name,Name", "ID,Name,Last name"])
def test_staff_lists(desk, header):
    desk.load("employees", f"{header},Pay\nALL-8,Eighth,Worker,100\nTotal,1\nPrinted by payroll\n")
    assert desk.rows("SELECT name, age FROM employees WHERE id NOT IN ('E1', 'E3', '007')") == [
        ("Eighth Worker", None)
    ]


def test_an_incident_may_give_first_and_last_names(desk):
    desk.load("incidents", sheet("Date,Type,Surname,First name|@,Burn,Worker,First"))
    desk.load("incidents", sheet('Date,Type,Employee|@@,Burn,"Worker, First"|@@,Cut,"Name, Same"'))
    assert desk.rows("SELECT employee_id FROM incidents ORDER BY id") == [("E1",), ("E1",), (None,)]


def test_the_manual_and_the_command_have_every_option(desk):
    page = (CHECKOUT / "docs" / "importing.md").read_text("utf-8")
    usage = desk.box.command("factory", "import", "--help").stdout
    for key, (spelling, _) in OPTIONS.items():
        for flag in spelling.split()[0].split("|"):
            assert flag in usage and f"`{flag}" in page and f"`{key}`" in page
