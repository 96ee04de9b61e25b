"""What both databases must do alike."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from minutely import MinutelyError
from minutely.store.db import dialect
from minutely.store.db.connection import Busy
from minutely.store.db.database import lock_timeout
from minutely.store.db.migrations import Migration, migrate
from minutely.store.schema import MIGRATIONS
from process_support import JOBS, launch

AWKWARD = ["", "NULL", "it's", 'a "b"', "back\\slash\\", "{1,2}", "100% ?", "line\nbreak\t", " é😀 ", None]


@pytest.fixture
def db(make_site):
    db = make_site().site.db
    table = "CREATE TABLE notes (id {id}, body TEXT, n BIGINT, at {time}, amount NUMERIC, data {blob})"
    db.execute(db.render(table))
    return db


def bodies(db):
    return [row[0] for row in db.query("SELECT body FROM notes ORDER BY id")]


def test_marks_in_literals_names_and_comments_are_not_parameters(db):
    row = db.query_one(
        """SELECT 'what?' AS "who?", -- why?
        /* how? it's */ 7 % 4, 'it''s 100%?', CAST(? AS TEXT)""",
        ("%s ?",),
    )
    assert tuple(row) == ("what?", 3, "it's 100%?", "%s ?") and row["who?"] == "what?"


def test_postgresqls_own_literals_are_passed_over():
    sql = r"SELECT $$?$$, ?, $a$ $$ ? $a$, E'\'?', ?"
    assert dialect.numbered(sql) == r"SELECT $$?$$, $1, $a$ $$ ? $a$, E'\'?', $2"


def test_values_come_back_with_their_types(db):
    values = ("x", 2**62, 1800000000.123456, 2.5, b"\0\xff")
    id = db.insert("INSERT INTO notes (body, n, at, amount, data) VALUES (?, ?, ?, ?, ?);", values)
    db.insert("INSERT INTO notes (n, amount) VALUES (?, ?) -- a flag", (True, 7.0))
    row = db.query_one("SELECT * FROM notes WHERE id = ?", (id,))
    assert dict(row) == dict(zip(["id", "body", "n", "at", "amount", "data"], [id, *values], strict=True))
    assert (row["BODY"], row[-1], row[1:3]) == ("x", b"\0\xff", ("x", 2**62))
    totals = db.query_one("SELECT sum(n), max(amount), min(amount) FROM notes")
    assert repr(tuple(totals)) == repr((2**62 + 1, 7, 2.5))


def test_text_survives_statements_of_many_rows(db):
    texts = [text for text in AWKWARD if text is not None]
    ids = db.insert_many("notes", {"n": 1, "at": None}, "body", texts * 150)
    assert dict(map(tuple, db.query("SELECT id, body FROM notes"))) == dict(
        zip(ids, texts * 150, strict=True)
    )
    db.execute("DELETE FROM notes")
    rows = [(text, n, n / 3 if n % 2 else None) for n, text in enumerate(AWKWARD)]
    assert db.execute_set("INSERT INTO notes (body, n, at) VALUES (?, ?, ?)", (str, int, float), rows) == 10
    assert [tuple(row) for row in db.query("SELECT body, n, at FROM notes ORDER BY id")] == rows
    assert db.value("SELECT min(id) FROM notes") > max(ids)
    changes = list(zip(reversed(AWKWARD), range(10), strict=True))
    assert db.execute_set("UPDATE notes SET body = ? WHERE n = ?", (str, int), changes) == 10
    assert bodies(db) == AWKWARD[::-1]


def test_a_nested_transaction_fails_alone(db):
    with db.transaction():
        id = db.insert("INSERT INTO notes (body) VALUES ('kept')")
        with pytest.raises(Exception, match=r"(?i)unique"), db.transaction():
            db.execute("INSERT INTO notes (body) VALUES ('undone')")
            db.execute("INSERT INTO notes (id) VALUES (?)", (id,))
        assert db.insert("INSERT INTO notes (id) VALUES (?) ON CONFLICT (id) DO NOTHING", (id,)) == 0
    assert bodies(db) == ["kept"]


def test_a_stream_allows_writes_and_may_be_left_unfinished(db):
    db.insert_many("notes", {"n": 0}, "body", [str(n) for n in range(5000)])
    everything = "SELECT id FROM notes WHERE n = ? ORDER BY id"
    with pytest.raises(ZeroDivisionError), db.transaction():
        left = db.stream(everything, (0,))
        next(left)
        raise ZeroDivisionError
    with db.transaction():
        left.close()
        db.execute("CREATE TABLE copies (id BIGINT)")
        assert (
            db.execute_many("INSERT INTO copies VALUES (?)", map(tuple, db.stream(everything, (0,)))) == 5000
        )
    seen = 0
    for (id,) in db.stream(everything, (0,)):
        seen += 1
        if id == 1:
            db.execute("DELETE FROM notes")
    assert seen == 5000


def test_a_lock_is_waited_for_until_the_timeout(make_site):
    site = make_site().site

    def take_it_too():
        with lock_timeout(0.05), site.transaction() as second:
            second.lock("one at a time")

    with ThreadPoolExecutor() as pool, site.transaction() as tx:
        tx.lock("one at a time")
        assert isinstance(pool.submit(take_it_too).exception(), Busy)


def test_a_migration_that_fails_or_is_unknown_changes_nothing(db):
    first = Migration("0001", ["CREATE TABLE first (id {id})"])
    with pytest.raises(Exception, match="nowhere"):
        migrate(db, {"minutely": MIGRATIONS, "app": [first, Migration("0002", ["DROP TABLE nowhere"])]})
    assert ("app", "0001") not in db.use(lambda connection: connection.applied_migrations())
    migrate(db, {"minutely": MIGRATIONS, "app": [first]})
    with pytest.raises(MinutelyError, match=r"newer release.*0001 of app"):
        migrate(db, {"minutely": MIGRATIONS, "app": []})


def test_the_views_and_the_checks(make_site):
    db = make_site().site.db
    db.execute("INSERT INTO jobs (name, run_at) VALUES ('quick', 1799020800.5)")
    assert db.value("SELECT run_at_utc FROM jobs_readable") == "2027-01-04 00:00:00"
    with pytest.raises(Exception, match="run_at_is_unix_seconds"):
        db.execute("INSERT INTO jobs (name, run_at) VALUES ('quick', 1799020800000)")


def test_processes_that_start_at_once_migrate_once(make_site):
    sandbox = make_site(jobs=JOBS)
    commands = [launch(sandbox, "enqueue", "quick", stdout=subprocess.PIPE) for _ in range(6)]
    assert sorted(int(command.communicate()[0]) for command in commands) == [1, 2, 3, 4, 5, 6]
    assert len(sandbox.site.db.use(lambda connection: connection.applied_migrations())) == len(MIGRATIONS)


FORKER = """
import os, sys
from minutely import Site

site = Site(sys.argv[1])
site.enqueue("quick")
go, told = os.pipe()
if os.fork() == 0:
    inherited = [os.path.realpath(f"/proc/self/fd/{fd}") for fd in os.listdir("/proc/self/fd")]
    site.enqueue("quick")
    os.read(go, 1)
    site.enqueue("quick")
    os._exit(any("tick.db" in path for path in inherited))
site.enqueue("quick")
site.close()
os.write(told, b"!")
sys.exit(os.wait()[1] != 0)
"""


def test_a_site_can_be_used_on_both_sides_of_a_fork(make_site):
    sandbox = make_site(jobs=JOBS, now=None)
    subprocess.run([sys.executable, "-c", FORKER, sandbox.root], check=True)
    assert len(sandbox.jobs()) == 4


def test_threads_can_share_a_site(make_site):
    site = make_site(jobs=JOBS).site
    threads = [threading.Thread(target=lambda: [site.enqueue("quick") for _ in range(25)]) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert site.query_one("SELECT count(*) FROM jobs")[0] == 100
