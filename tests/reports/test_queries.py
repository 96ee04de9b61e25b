import json
import re
import tracemalloc
from datetime import date, datetime
from decimal import Decimal
from uuid import UUID

import pytest
from openpyxl import load_workbook
from sqlalchemy import make_url

from jobs import workbook
from jobs.reports import reporting
from jobs.reports.statement import prepare
from jobs.workbook import tabulation
from minutely import ConfigError, MinutelyError, Period, UsageError, find_zone
from support import CHECKOUT

MAIL = '[mail]\ntransport = "file"\nsender = "shop@example.com"\nto = "boss@example.com"\n'
ORDERS = (
    "SELECT id, region, placed, amount FROM orders WHERE placed >= :start AND placed < :end ORDER BY placed"
)
PAGE = (CHECKOUT / "docs" / "query-reports.md").read_text(encoding="utf-8")


def config(query, more="", rule='at = "week end"'):
    head = 'timezone = "Europe/Berlin"\napps = ["jobs.reports"]\n'
    return f"{head}{MAIL}[reports.sales]\n{rule}\nquery = {json.dumps(query)}\n{more}\n"


def on_shop(make_site, url, query, more=""):
    return make_site(config(query, f'database = "$SHOP"\n{more}'), env={"SHOP": url})


def run_week(box):
    box.tick()
    box.set_clock("2027-01-11T00:00")
    box.drain()


def sheet(path, name="Records"):
    return list(load_workbook(path)[name].values)


def test_a_week_of_orders_is_mailed_with_its_sums(make_site, shop):
    more = 'title = "Weekly sales"\ngroup_by = ["Region"]\nsums = ["amount"]\n'
    more += '[mail.lists.sales]\nto = "s@example.com"'
    box = on_shop(make_site, shop.url, ORDERS + " -- it's 100% :done\n;", more)
    run_week(box)
    (mail,) = box.mails()
    assert (mail["Subject"], mail["To"]) == ("Weekly sales 2027-W01", "s@example.com")
    assert {
        "Week 1 of 2027 (4 Jan to 10 Jan)",
        "Amount: 1,200.30",
        "- North: records 2, amount 0.30",
    } <= set(mail.get_body("plain").get_content().splitlines())
    path = box.site.reports / "sales" / "2027-W01.xlsx"
    assert next(mail.iter_attachments()).get_content() == path.read_bytes()
    assert [(id_, region, str(placed), amount) for id_, region, placed, amount in sheet(path)[1:]] == [
        (1002, "North", "2027-01-04 00:00:00", 0.1),
        (3, "=1+1", "2027-01-06 12:30:00", 1200),
        (4, "North", "2027-01-10 23:59:59", 0.2),
    ]
    cells = load_workbook(path)["Records"]
    assert (cells["B3"].data_type, cells["A2"].number_format, cells["D2"].number_format) == (
        "s",
        "0",
        "#,##0.00",
    )


def test_the_database_itself_refuses_to_write(make_site, shop, monkeypatch):
    monkeypatch.setattr("jobs.reports.databases.prepare", lambda *_: "DELETE FROM orders")
    with pytest.raises(MinutelyError, match="The query failed"):
        reporting.on_demand(on_shop(make_site, shop.url, "SELECT 1").site, "sales", None)
    assert shop.sql("SELECT count(*) FROM orders") == [(5,)]


@pytest.mark.parametrize("column", ["amont", "rond(amount)"])
def test_a_misspelt_name_is_not_tried_again(make_site, shop, column):
    with pytest.raises(UsageError, match=f"The query failed.*{column[:4]}"):
        reporting.on_demand(on_shop(make_site, shop.url, f"SELECT {column} FROM orders").site, "sales", None)


def test_null_and_empty_text_are_one_group(tmp_path):
    rows = [(None, 1), ("", 2), (0, 4)]
    report = workbook.from_rows("T", ["region", "amount"], rows, group_by=["region"], sums=["amount"])
    workbook.write(report, tmp_path / "t.xlsx")
    assert report.tables[0].rows == [("0", 1, 4), ("(empty)", 2, 3)]


def test_an_endless_result_is_refused_and_writes_nothing(make_site, shop, monkeypatch):
    monkeypatch.setattr(tabulation, "EXCEL_ROWS", 3000)
    box = on_shop(
        make_site, shop.url, "SELECT a.id FROM orders a" + "".join(f", orders t{n}" for n in range(15))
    )
    with pytest.raises(UsageError, match="sales: There are more rows than the 3,000"):
        reporting.on_demand(box.site, "sales", None)
    assert list(box.site.reports.iterdir()) == []


def test_a_wrong_password_is_told_and_not_shown(make_site, shop):
    if not (url := make_url(shop.url)).password:
        pytest.skip("SQLite has none")
    box = on_shop(make_site, url.set(password="shop").render_as_string(False), "SELECT 1")
    with pytest.raises(MinutelyError, match="cannot be reached") as told:
        reporting.on_demand(box.site, "sales", None)
    assert "shop" not in str(told.value) and not isinstance(told.value, UsageError)


@pytest.mark.parametrize(
    "url",
    ["mysql://shop:hunter@2@127.0.0.1/x", "mysql://shop:hunter2/x", "shop:hunter2", "nosuch://a:hunter2@/x"],
)
def test_a_mistyped_url_fails_at_once_without_its_password(make_site, url):
    box = on_shop(make_site, url, "SELECT 1")
    run_week(box)
    (job,) = box.jobs("query_report")
    assert job["state"] == "failed" and "reports.sales: database:" in job["error"]
    assert "hunter" not in str(dict(job))


def test_the_manuals_ten_lines(make_site, shop):
    (text, *_) = re.findall(r"(?s)```toml\n(.*?)```", PAGE)
    assert len(text.splitlines()) <= 10
    # The mail is kept in the outbox, in place of the host's sendmail.
    box = make_site(text.replace('"sendmail"', '"file"'), env={"SHOP_DATABASE": shop.url})
    run_week(box)
    assert "Amount: 1,200.30" in box.mails()[0].get_body("plain").get_content()


@pytest.mark.parametrize(
    ("query", "told"),
    [
        ("DELETE FROM orders", "only reads"),
        ("/* x */ drop table orders", "only reads"),
        ("SELECT 1; SELECT 2", "several statements"),
        ("WITH gone AS (DELETE FROM orders RETURNING *) SELECT * FROM gone", "'DELETE'"),
        ("SELECT * FROM orders INTO OUTFILE 'orders.csv'", "'INTO'"),
        ("SELECT 1 WHERE a > :strat", "Did you mean ':start'"),
        (" -- nothing", "empty"),
    ],
)
def test_what_is_not_one_select_is_refused(query, told):
    period = Period(*[datetime(2027, 1, 4, tzinfo=find_zone("UTC"))] * 2, "")
    for dialect in ("sqlite", "mysql", "postgresql"):
        with pytest.raises(UsageError, match=told):
            prepare(query, period, dialect)


def test_the_period_is_filled_in_and_the_rest_is_left_as_written():
    zone = find_zone("Europe/Berlin")
    period = Period(datetime(2027, 1, 4, tzinfo=zone), datetime(2027, 1, 4, 6, tzinfo=zone), "")
    rest = """ ':start; delete %', "update", t.delete, updated_at, insert(a, 1, 1, 'x')"""
    assert prepare(f"SELECT :start, :end, :start_utc, :end_unix,{rest};", period, "sqlite") == (
        f"SELECT '2027-01-04', '2027-01-04 06:00', '2027-01-03 23:00', 1799038800,{rest}"
    )
    assert prepare("SELECT :start::date", period, "postgresql") == "SELECT '2027-01-04 00:00:00+01:00'::date"
    assert prepare(r"SELECT 'it\'s :end', :end", period, "mysql").endswith(":end', '2027-01-04 06:00:00'")


def test_the_sites_own_database_with_dates_and_a_retry_that_mails_once(make_site, monkeypatch):
    box = make_site(config("SELECT day FROM visits WHERE day >= :start AND day < :end", 'group_by = ["day"]'))
    with box.site.transaction() as tx:
        tx.execute("CREATE TABLE visits (day DATE)")
        tx.execute("INSERT INTO visits VALUES ('2027-01-10'), ('2027-01-10'), ('2027-01-04'), ('2027-01-11')")
    mail = reporting.mail
    with monkeypatch.context() as patch:
        patch.setattr(reporting, "mail", lambda *given: mail(*given) or 1 / 0)
        run_week(box)
    assert box.mails() == []
    box.set_clock("2027-01-11T01:00")
    box.drain()
    assert "- 2027-01-04: 1\n- 2027-01-10: 2\n" in box.mails()[0].get_body("plain").get_content()
    assert [mail["To"] for mail in box.mails()] == ["boss@example.com"]


@pytest.mark.parametrize(("when_empty", "mails"), [("send", 1), ("skip", 0)])
def test_an_empty_report_on_a_cron_trigger(make_site, when_empty, mails):
    box = make_site(
        config("SELECT 1 AS n WHERE 1 = 0", f'when_empty = "{when_empty}"', 'cron = "0 0 * * mon"')
    )
    run_week(box)
    assert len(box.mails()) == mails
    assert sheet(box.site.reports / "sales" / "2027-01-04_0000.xlsx") == [("n",)]


def test_the_command_gives_a_preview_or_a_past_period(make_site):
    box = make_site(config("SELECT :start_unix AS first"), now="2027-01-13T10:00")
    assert box.command("report", "sales").stdout.strip().endswith("2027-W02_preview.xlsx")
    assert (
        box.command("report", "sales", "2027-W01", "--send")
        .stdout.strip()
        .endswith("2027-W01_on-demand.xlsx")
    )
    assert sheet(box.site.reports / "sales" / "2027-W01_on-demand.xlsx")[1] == (1799017200,)
    box.drain()
    assert [mail["Subject"] for mail in box.mails()] == ["Sales 2027-W01 (on demand)"]
    assert reporting.on_demand(box.site, "sales", "2027-01-10").path.name == "2027-W01_on-demand.xlsx"
    for name, when, told in (
        ("sale", None, "Did you mean"),
        ("sales", "2027-01", "month"),
        ("sales", "soon", "date"),
    ):
        with pytest.raises(UsageError, match=told):
            reporting.on_demand(box.site, name, when)


@pytest.mark.parametrize(
    ("text", "told"),
    [
        (config("SELECT 1", rule=""), "reports.sales: give exactly one of cron"),
        (config("SELECT 1", rule='at = "weekend"'), "reports.sales.at: .* 'week end'"),
        (config("SELECT 1", 'sum = ["a"]'), "reports.sales.sum: unknown key"),
        (config("SELECT 1", '[mail.lists.sale]\nto = "a@example.com"'), "Did you mean 'sales'"),
        (config("SELECT 1", '[triggers.sales]\nevery = "1h"\ncommand = "true"'), "a trigger has this name"),
    ],
    ids=["no rule", "rule", "key", "list", "name"],
)
def test_a_wrong_setting_is_named(make_site, text, told):
    with pytest.raises(ConfigError, match=told):
        make_site(text)


def test_a_sites_own_module_named_reports_is_still_its_own(make_site):
    box = make_site(jobs={"reports": "from minutely import job\n@job\ndef mine(): return 7"})
    id_ = box.site.enqueue("mine")
    box.command("--wait")
    assert box.site.job(id_).wait(10) == 7


def test_rows_of_any_type_and_sums_that_are_not_numbers(tmp_path):
    row = [date(2027, 1, 4), UUID(int=1), b"\xff", {"a": "é"}, True, 2**60, "007", " <a> & \r\n", "12.50"]
    report = workbook.from_rows("T", list("abcdefghi"), [row, [None] * 9], sums=["i"])
    workbook.write(report, tmp_path / "t.xlsx")
    assert sheet(tmp_path / "t.xlsx")[1] == (
        *(datetime(2027, 1, 4), str(row[1]), "ff", '{"a": "é"}', 1, str(2**60), "007", row[7], 12.5),
    )
    assert report.figures[1].value == Decimal("12.5")
    for sums, told in (["a"], "a has '1,5', which is not a number"), (["z"], "no column 'z'"):
        with pytest.raises(UsageError, match=told):
            workbook.from_rows("T", ["a"], [["1,5"]], sums=sums)


@pytest.mark.slow
def test_memory_stays_flat_even_when_every_row_is_a_group(tmp_path, monkeypatch):
    def peak(count):
        tracemalloc.start()
        rows = ((n, f"{n:0200}") for n in range(count))
        report = workbook.from_rows("T", ["n", "text"], rows, group_by=["text"], sums=["n"])
        assert workbook.write(report, tmp_path / "t.xlsx") == count and "no table" in report.notes[0]
        try:
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    monkeypatch.setattr(tabulation, "MOST_GROUPS", 100)
    peak(200)
    assert peak(30_000) < 1.3 * peak(8000)


def test_the_manuals_job_that_writes_a_workbook(make_site):
    page = (CHECKOUT / "docs" / "workbooks.md").read_text(encoding="utf-8")
    box = make_site(MAIL, jobs={"stock": re.findall(r"(?s)```python\n(.*?)```", page)[0]})
    box.site.enqueue("stock_report")
    box.drain()
    assert "Count: 1,450" in box.mails()[0].get_body("plain").get_content()
