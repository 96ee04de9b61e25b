import csv
import io
import json
import sqlite3
import subprocess
from contextlib import closing

import pytest

ODD = """SELECT 1 AS a, 2.5 AS a, NULL AS b, x'00ff' AS c, 'é' || char(27, 155) || '[2J' AS d,
    '=1+1' AS e, -3 AS f"""


def test_three_forms(sqlite_site, tick):
    box = sqlite_site()
    table, as_json, as_csv = (tick(box, "sql", ODD, *form)[1] for form in ([], ["--json"], ["--csv"]))
    assert table.splitlines()[2].split() == ["1", "2.5", "<2", "bytes>", "é??[2J", "=1+1", "-3"]
    assert json.loads(as_json) == [
        {"a": 1, "a_": 2.5, "b": None, "c": "00ff", "d": "é\x1b\x9b[2J", "e": "=1+1", "f": -3}
    ]
    assert "\x1b" not in as_json and "\x9b" not in as_json
    assert list(csv.reader(io.StringIO(as_csv)))[1] == ["1", "2.5", "", "00ff", "é\x1b\x9b[2J", "'=1+1", "-3"]
    assert tick(box, "sql", "--json", "SELECT * FROM jobs")[1] == "[]\n"


def test_nothing_can_be_written(sqlite_site, tick, tmp_path):
    box, other = sqlite_site(), tmp_path / "other.db"

    def content():
        with closing(sqlite3.connect(box.site.state / "tick.db")) as db:
            return [*db.iterdump(), *db.execute("PRAGMA user_version"), *db.execute("PRAGMA journal_mode")]

    before = content()
    for statement in (
        "INSERT INTO jobs (name) VALUES ('x')",
        "WITH x AS (SELECT 1) DELETE FROM trigger_state",
        "UPDATE sqlite_master SET sql = ''",
        "SELECT 1; DROP TABLE jobs",
        "CREATE TEMP TABLE t (a)",
        f"ATTACH '{other}' AS other",
        f"VACUUM INTO '{other}'",
        "VACUUM",
        "BEGIN IMMEDIATE",
        "PRAGMA user_version = 9",
        "PRAGMA journal_mode(delete)",
        "PRAGMA wal_checkpoint",
        "PRAGMA writable_schema = 1",
        "SELEC 1",
    ):
        code, out, errors = tick(box, "sql", statement)
        assert (code, out) == (2, "") and errors.startswith("Error: "), statement
    assert content() == before and not other.exists()


@pytest.mark.parametrize("query", ["PRAGMA table_info(jobs)", "SELECT name FROM pragma_table_info('jobs')"])
def test_the_schema_can_be_read(sqlite_site, tick, query):
    assert "unique_key" in tick(sqlite_site(), "sql", query)[1]


@pytest.mark.parametrize("form", [[], ["--csv"], ["--json"]])
def test_an_endless_result_streams_and_ends_with_its_reader(sqlite_site, form):
    box = sqlite_site()
    if not box.site.plan.local:
        pytest.skip("without WAL the result is spooled first")
    endless = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT i FROM n"
    with subprocess.Popen(box.command_line("sql", endless, *form), stdout=-1, stderr=-1) as process:
        assert any(b"2500" in line for line in process.stdout)
        process.stdout.close()
        assert process.stderr.read() == b""


def test_without_wal_the_result_is_the_same(sqlite_site, tick, monkeypatch):
    from minutely.site import plan

    box, load = sqlite_site(), plan.load
    with_wal = [tick(box, "sql", ODD, *form) for form in ([], ["--csv"])]
    box.site.close()
    monkeypatch.setattr(plan, "load", lambda *args: plan.msgspec.structs.replace(load(*args), local=False))
    assert [tick(box, "sql", ODD, *form) for form in ([], ["--csv"])] == with_wal
