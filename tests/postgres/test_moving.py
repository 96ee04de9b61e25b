import sqlite3
from contextlib import closing

import pytest

from factory_sites import Plant
from jobs.factory.creation import config_text
from minutely import MinutelyError, Site
from minutely.store import moving, opening
from minutely.store.db.database import Database
from process_support import JOBS

OWN = """
CREATE TABLE Orders (id INTEGER PRIMARY KEY AUTOINCREMENT,
    "Paid By" TEXT DEFAULT 'real', price REAL, scan BLOB);
CREATE TABLE lines (order_id INTEGER REFERENCES Orders (id), n INT, PRIMARY KEY (order_id, n)) WITHOUT ROWID;
CREATE UNIQUE INDEX by_payer ON Orders ("Paid By");
CREATE VIEW dear AS SELECT * FROM Orders WHERE price > 1;
INSERT INTO Orders VALUES (1, 'tab\tand \\N', 0.1 + 0.2, x'00ff'), (2, NULL, 1e300, NULL),
    (9, 'gone', 2, NULL);
INSERT INTO lines VALUES (1, 9007199254740993);
DELETE FROM Orders WHERE id = 9;
"""


def prepare(box, url, script=""):
    """Stop a SQLite site, and point it at `url`. Returns its file."""
    box.tick()
    assert box.command("stop").returncode == 0
    path = box.site.state / "tick.db"
    with closing(sqlite3.connect(path)) as db:
        db.executescript(script)
    (box.root / ".env").write_text(f"TICK_DATABASE={url}\n")
    box.site.refresh()
    return path


def tables(box):
    with closing(Database(opening.postgres(box.site.location, "test", 60))) as db:
        return db.query("SELECT tablename FROM pg_tables WHERE schemaname = current_schema()")


def test_a_site_moves_whole_and_goes_on(make_site, url):
    config = config_text("UTC", None)
    moved, stayed = (Plant(make_site(config, JOBS, env={"TICK_DATABASE": ""})) for _ in range(2))
    for plant in (moved, stayed):
        plant.run_until("2027-01-04T11:00")
        waiting = plant.site.enqueue("quick", {"n": 7}, delay="1h")
        plant.sql("DELETE FROM jobs WHERE id = ?", plant.site.enqueue("quick"))
    before = moved.box.jobs()
    path = prepare(moved.box, url, OWN)
    content = path.read_bytes()
    assert moved.box.command().returncode == 0  # Cron goes on meanwhile, and makes the tables.
    done = moved.box.command("move-database")
    assert done.returncode == 0 and "read them back alike" in done.stdout, done.stderr
    assert moved.site.shared and moved.box.jobs() == before and path.read_bytes() == content
    assert moved.rows("SELECT * FROM orders ORDER BY id") == [
        (1, "tab\tand \\N", 0.1 + 0.2, b"\0\xff"),
        (2, None, 1e300, None),
    ]
    assert moved.rows("SELECT n FROM lines") == [(9007199254740993,)] and moved.rows(
        "SELECT id FROM dear"
    ) == [(2,)]
    assert moved.site.db.insert("INSERT INTO orders (price) VALUES (1)") == 10
    with pytest.raises(Exception, match="by_payer"):
        moved.sql("INSERT INTO orders (price) VALUES (1)")

    again = moved.box.command("move-database")
    assert again.returncode == 2 and "is not empty" in again.stderr
    moved.box.command("start")
    for plant in (moved, stayed):
        assert plant.site.enqueue("quick") == waiting + 2
        plant.run_until("2027-01-05T00:00")
    for query in (
        "SELECT * FROM production ORDER BY id",
        "SELECT id, path, records FROM reports ORDER BY id",
    ):
        assert moved.rows(query) == stayed.rows(query)
    assert moved.box.result(waiting) == 7 and moved.differences() == []


@pytest.mark.parametrize(
    ("script", "named"),
    [
        ("CREATE TABLE untyped (a, b)", "table untyped"),
        ("CREATE TABLE odd (n INTEGER); INSERT INTO odd VALUES ('seven')", "table odd"),
        ("CREATE TABLE odd (n VARCHAR(2)); INSERT INTO odd VALUES ('ab  ')", "read back differently"),
        ("INSERT INTO jobs (name) VALUES ('a' || char(0) || 'b')", "table jobs"),
        ("INSERT INTO jobs (name) VALUES (CAST(x'ff' AS TEXT))", "table jobs"),
        ("CREATE TRIGGER mine AFTER INSERT ON jobs BEGIN SELECT 1; END", "trigger mine"),
        ("INSERT INTO _sqlite_migrations (migration_set, name) VALUES ('shop', '0001')", "0001 of shop"),
    ],
)
def test_what_cannot_be_moved_is_refused_by_name_and_nothing_is(make_site, url, script, named):
    box = make_site(env={"TICK_DATABASE": ""})
    prepare(box, url, script)
    done = box.command("move-database")
    assert done.returncode == 2 and named in done.stderr and "Traceback" not in done.stderr
    assert tables(box) == []


def test_a_table_may_be_made_by_hand_first(make_site, url):
    box = make_site(env={"TICK_DATABASE": ""})
    prepare(box, url, "CREATE TABLE untyped (a, b); INSERT INTO untyped VALUES (1, 'x')")
    box.site.db.execute("CREATE TABLE untyped (b TEXT, a BOOLEAN)")
    assert box.command("move-database").returncode == 0
    assert tuple(box.site.query_one("SELECT a, b FROM untyped")) == (True, "x")


def test_a_write_during_the_move_undoes_it(make_site, url):
    box = make_site(env={"TICK_DATABASE": ""})
    path = prepare(box, url)

    def write(_):
        with closing(sqlite3.connect(path, isolation_level=None)) as db:
            db.execute("INSERT INTO jobs (name) VALUES ('late')")

    with (
        closing(Database(opening.postgres(url, "test", 60))) as target,
        pytest.raises(MinutelyError, match="meanwhile"),
    ):
        moving.move(path, target, {}, write)
    assert tables(box) == []


def test_the_site_must_be_stopped_and_have_a_url(make_site):
    box = make_site(env={"TICK_DATABASE": ""})
    assert "tick stop" in box.command("move-database").stderr
    box.command("stop")
    assert "TICK_DATABASE" in box.command("move-database").stderr and not Site(box.root).shared
