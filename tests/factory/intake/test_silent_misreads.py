"""Files that look like ordinary ones, and whose plain reading would give a wrong total."""

from datetime import date

import pytest

DAY = date(2027, 10, 13)


def test_ids_that_begin_again_in_each_file_do_not_overwrite_the_last_one(works):
    text = "ID,Date,Product,Qty\n1,2027-10-{0},Tea,10\n2,2027-10-{0},Oil,{0}\n".format
    works.load("production", text(13))
    for mode in (None, "add", "replace"):
        refusal = works.refusal("production", text(14), mode=mode)
        assert ": --column id=   " in refusal and ": --column id=ID   " in refusal
    with works.trial():
        assert works.counts("production", text(14), columns={"id": "ID"}) == (0, 2, 0)
    assert works.counts("production", text(14), columns={"id": ""}) == (2, 0, 0)

    hurt = "Incident no,Date,Type,Employee\n1,2027-{},Burn,{}\n".format
    works.load("incidents", hurt("03-01", "E1"))
    assert "--column id=" in works.refusal("incidents", hurt("10-13", "E3"))
    assert works.counts("incidents", hurt("03-02", "E1")) == (0, 1, 0)


@pytest.mark.parametrize(
    ("rows", "total"),
    [
        ("2027-10-13,Tea,10|,Oil,25|,,35", 35),
        ("2027-10-13,Tea,10|,,25|,,35|2027-10-14,Tea,1|,Oil,2|,,3|,,38", 38),
        ("2027-10-13,Tea,10|,Oil,25|,,5|,,30", 40),
    ],
)
def test_filling_down_does_not_turn_a_bare_total_into_a_record(works, rows, total):
    text = f"Date,Product,Qty|{rows}|".replace("|", "\n")
    assert "--totals skip" in works.refusal("production", text, fill_down=True)
    assert works.load("production", text, fill_down=True, totals="skip").total == total


def test_filling_down_takes_a_second_figure_of_a_product(works):
    text = "Date,Product,Qty\n2027-10-13,Tea,10\n,,10\n,,7\n"
    assert works.load("production", text, fill_down=True).total == 27


def test_a_size_in_the_name_of_a_product_is_not_its_unit(works):
    text = "Date,Jam 500 g,Shirt L,Shirt M,Oil in L,Tea kg,Salt 2 (kg)\n2027-10-13,1,2,3,4,5,6\n"
    works.load("production", text, wide="product")
    assert works.rows("SELECT product, unit FROM production ORDER BY id") == [
        *((name, None) for name in ("Jam 500 g", "Shirt L", "Shirt M")),
        *[("Oil", "l"), ("Tea", "kg"), ("Salt 2", "kg")],
    ]


def test_a_wide_column_whose_figures_are_unreadable_is_not_passed_over(works):
    for cell, words in (("25 kg", "beside the number"), ("#REF!", "error value")):
        text = f"Date,Tea,Oil\n2027-10-13,10,{cell}\n"
        assert words in works.refusal("production", text, wide="product")
    uncalculated = works.xlsx(A=[["Date", "Tea", "Oil"], [DAY, 10, "=B2*2"]])
    assert "formula" in works.refusal("production", uncalculated, wide="product")


def test_a_range_of_hours_after_a_date_is_not_taken_for_an_offset(works):
    text = "Time,Product,Qty\n{},Tea,1\n".format
    assert "a range of hours or an offset" in works.refusal("production", text("13.10.2027 07:00-08:00"))
    for cell in ("2027-10-13T07:00-08:00", "2027-10-13 07:00:00-08:00", "2027-10-13 10:00-05:00"):
        assert works.stored(text(cell)) == ["10-13 17:00 Tea 1"]


def test_one_sheet_in_utc_does_not_move_the_times_of_another(works):
    rows = [["2027-10-13 13:30", "Tea", 1]]
    book = works.xlsx(A=[["Time", "Product", "Qty"], *rows], B=[["Time (UTC)", "Product", "Qty"], *rows])
    assert "only some of its sheets are in UTC" in works.refusal("production", book, all_sheets=True)


def test_a_row_that_is_cancelled_in_a_column_without_a_header(works):
    book = works.xlsx(A=[["Date", "Product", "Qty"], [DAY, "Tea", 10, "ok"], [DAY, "Oil", 25, "cancelled"]])
    assert "'cancelled' in a column without a header" in works.refusal("production", book)
    assert works.load("production", book, columns={"status": ""}).total == 35


def test_a_first_name_inside_a_last_name_is_kept(desk):
    desk.load("employees", "ID,First name,Name\nN1,Test,Testing\nN2,Test,Test Worker\n")
    names = desk.rows("SELECT name FROM employees WHERE id LIKE 'N%' ORDER BY id")
    assert names == [("Test Testing",), ("Test Worker",)]


def lines(text):
    """`@` is the day, and `|` ends a line."""
    return text.replace("@", "2027-10-13").replace("|", "\n") + "\n"


@pytest.mark.parametrize(
    ("text", "asked", "options", "total"),
    [
        (
            "Date,Product,Qty,Type|@,Tea,10,Finished|@,Tea,2,Scrap",
            "Type=Finished",
            {"where": {"Type": "Finished"}},
            10,
        ),
        ("Date,Product,Qty,Wert|@,Tea,10,Ist|@,Tea,12,Soll", "Wert=Ist", {"where": {"Wert": "Ist"}}, 10),
        ("Date,Product,Qty|@,Tea,10|@,Tea scrap,2|@,Tea (plan),13", "--totals skip", {"totals": "skip"}, 10),
        ("Date,Product,Qty,Qty 2|@,Tea,10,5", "quantity=Qty 2", {"columns": {"quantity": "Qty"}}, 10),
        (
            "Date,Product,Early,Late,Night,Late B|@,Tea,1,2,4,8",
            "'Late B'",
            {"shifts": {"Late B": "late"}},
            15,
        ),
    ],
)
def test_more_figures_that_may_or_may_not_be_output(works, text, asked, options, total):
    assert asked in works.refusal("production", lines(text))
    assert works.load("production", lines(text), **options).total == total


def test_figures_that_only_look_doubtful(works):
    for text in (
        "Date,Product,Qty|@,Tea,5|@,Tea Ergebnis,5|@,Oil,5|@,Oil Result,5",
        "Date,Product,Qty|@,Tea,4|@,Soil test,6",
        "Date,Product,Early,Late,Night,Late scrap,Night hours|@,Tea,1,2,7,1,8",
    ):
        with works.trial():
            assert works.load("production", lines(text)).total == 10


def test_a_wide_table_under_two_rows_of_headers_is_refused(works):
    twice = lines(",,Plan,,Actual,|Date,Product,Early,Late,Early,Late|@,Tea,1,2,3,4")
    assert "several columns named 'Early'" in works.refusal("production", twice)
    gap = lines("Date,Tea,,Oil|@,10,2,5")
    assert "figures without a header after 'Tea'" in works.refusal("production", gap, wide="product")
    assert works.load("production", lines(",Date,Tea,,Oil,|1,@,10,,5,15"), wide="product").total == 15


def test_costs_in_another_currency(works):
    head = "Date,Type,Employee,Cost"
    mixed = lines(f"{head},Currency|@,Burn,E1,1,EUR|@,Cut,E1,2,USD")
    assert "costs in USD, another currency" in works.refusal("incidents", mixed)
    titled = lines(f"Costs in USD|{head}|@,Burn,E1,1")
    assert "--column cost=Cost" in works.refusal("incidents", titled)
    assert works.load("incidents", titled.replace("USD", "EUR")).added == 1
    assert works.load("incidents", mixed.replace("USD", "€")).added == 1


def test_a_day_without_incidents_is_no_incident(works):
    text = lines("Date,Type,Employee|2027-10-12,No incidents,|@,None,|@,Burn,E1")
    assert "'No incidents', may be no incident" in works.refusal("incidents", text)
    assert works.load("incidents", text, totals="skip").added == 1


def test_replacing_voids_a_figure_that_was_cleared_from_the_last_row_of_a_form(works):
    form = "Date,Product,Qty\n2027-10-12,Tea,{}\n2027-10-13,Tea,{}\n2027-10-14,Tea,{}\n".format
    works.load("production", form(1, "", ""), mode="replace")
    works.load("production", form("", 2, 4), mode="replace")
    works.load("production", form("", 6, ""), mode="replace")
    assert [quantity for *_, quantity in works.production()] == [1, 6]
