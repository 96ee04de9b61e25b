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
