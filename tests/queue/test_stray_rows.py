"""No value that an INSERT can store stops a tick, a slot or a listing. SEEDS=20 tries more of them."""

import json
import os
import random
import sqlite3
from contextlib import closing, suppress

import pytest
from click.testing import CliRunner

from minutely.cli.main import tick as main
from minutely.queue import dispatching

JOBS = """
from minutely import current, hook, job

@job(attempts=1, concurrency_key="user:{user}")
def keyed(user): pass

@job(attempts=1)
def curious(**args):
    return str([current().due, current().period, current().trigger])

@job(attempts=2, backoff=0)
def failing(**args): raise ValueError(args)

@job
def sound(): return 1

@hook("job failed")
def told(event): pass
"""
CONFIG = """
[status]
html = "status.html"
args = true
[alerts]
mail = true
[mail]
transport = "file"
sender = "a@example.com"
to = ["b@example.com"]
[triggers.hourly]
cron = "@hourly"
job = "sound"
"""
NOW = 1_799_020_800.0


class NotUtf8(bytes):
    """Stored as text."""


LONG = random.Random(0).randbytes(6000).hex()
TEXTS = ["", " ", "a\0b", "\x1b[2J\n", "é'\"%s{0}<b>", "\ufffd", LONG, "default", "mail", "hourly", "sound"]
BYTES = [b"", b"sound", b"default", b"\xff\0", NotUtf8(b"\x80x"), NotUtf8(b"\xed\xa0\x80"), NotUtf8(b"a\xff")]
NUMBERS = [0, 1, -1, 1.5, 2**31 - 1, -(2**31), 2**63 - 1, -(2**63), NOW - 60, 1e11 - 1, NOW * 1000, 1e300]
ANYTHING = [None, *TEXTS, *BYTES, *NUMBERS, float("inf"), float("-inf"), float("nan")]
USERS = ['"a\\u0000b"', '"\\ud800"', f'"{LONG}"', "1e999", "9" * 5000, "[" * 5000 + "]" * 5000, "null", '""']
LIKELY = {
    "name": ["keyed", "curious", "failing", "hook.told", "minutely.mail"],
    "args": ["[]", "{", "\ufeff{}", '{"\\u0000": 1}', *(f'{{"user": {user}}}' for user in USERS)],
    "state": ["running", "done", "failed", "cancelled"],
    "trigger_name": ["hourly"],
}
LISTINGS = [
    "status",
    "status --json",
    "jobs --limit 0",
    "jobs --json --limit 0",
    "events",
    "why hourly",
    "schedule",
    "mail list",
]


def connect(site):
    if not site.shared:
        return closing(sqlite3.connect(site.db.name, isolation_level=None))
    import psycopg

    return psycopg.connect(site.location, autocommit=True)


def insert_strays(site, chance, count):
    """Each column gets a turn in each few rows. What the database itself refuses is no concern of ours."""
    columns = list(site.query("SELECT * FROM jobs")[0].keys())
    mark = "%s" if site.shared else "?"
    rows = []
    for number in range(count):
        row = {"name": chance.choice(LIKELY["name"]), "run_at": NOW - 60}
        row |= {key: chance.choice(LIKELY[key]) for key in list(LIKELY)[1:] if chance.random() < 0.4}
        odd = [columns[number % len(columns)], *chance.sample(columns, chance.randrange(3))]
        rows.append(row | {column: chance.choice(ANYTHING) for column in odd})
    with connect(site) as other:
        for row in sorted(rows, key=lambda row: "id" in row):  # After the highest id, SQLite takes no row.
            marks = (f"CAST({mark} AS TEXT)" if type(value) is NotUtf8 else mark for value in row.values())
            values = [bytes(value) if type(value) is NotUtf8 else value for value in row.values()]
            with suppress(other.Error):
                other.execute(f"INSERT INTO jobs ({', '.join(row)}) VALUES ({', '.join(marks)})", values)


def run(sandbox, *words):
    options = ["--site", str(sandbox.root), "--now", sandbox.site.now().isoformat()]
    return CliRunner().invoke(main, [*options, *words], catch_exceptions=False)


@pytest.mark.parametrize("seed", range(int(os.environ.get("SEEDS", 1))))
@pytest.mark.slow
def test_stray_rows_harm_only_themselves(make_site, seed):
    sandbox, chance = make_site(CONFIG, jobs={"mine": JOBS}), random.Random(seed)
    site = sandbox.site
    site.enqueue("sound")
    sandbox.drain()
    insert_strays(site, chance, 400)

    def list_all():
        ids = [id for (id,) in site.query("SELECT id FROM jobs WHERE id BETWEEN 1 AND 1e15")]
        assert len(ids) > 100
        shown = [f"{word} {id}" for id in chance.sample(ids, 15) for word in ("show", "logs")]
        for line in [*LISTINGS, *shown, *(f"{line} --json" for line in shown[::2])]:
            result = run(sandbox, *line.split())
            assert result.exit_code == 0 or line.startswith("status"), (line, result.stderr)

    list_all()
    sandbox.tick()
    last = site.enqueue("sound", priority=-(10**9), queue="über")
    sandbox.advance("1h")
    done = sandbox.command("--wait", timeout=60)
    assert done.returncode == 0 and "Traceback" not in done.stderr, done.stderr
    assert sandbox.result(last) == 1
    fired = "SELECT state FROM jobs WHERE trigger_name = 'hourly' AND due_at = ?"
    assert site.query_one(fired, (site.time(),))["state"] == "done"
    ready = f"id < {last} AND (state = 'running' OR (state = 'waiting' AND run_at <= ?))"
    assert not list(map(tuple, site.query(f"SELECT * FROM jobs WHERE {ready}", (site.time(),))))
    assert not any("Traceback" in log.read_text() for log in (site.state / "logs").iterdir())
    assert (sandbox.root / "status.html").exists()
    list_all()
    for line in ("retry --all", "cancel --all", "dismiss --all"):
        assert run(sandbox, *line.split()).exit_code == 0, line
    sandbox.advance("100d")
    assert not [line for line in sandbox.tick() if "Cannot" in line]


@pytest.mark.parametrize("router", ["supervisor", "worker"])
def test_a_row_whose_concurrency_key_an_enqueue_would_refuse_fails_with_the_cause(make_site, router):
    nested = "@job(concurrency_key='{order[id]}')\ndef nested(order): pass"
    sandbox = make_site(jobs={"mine": JOBS + nested})
    rows = [
        ("keyed", {"user": "x" * 500}, "A key is printable text of 1 to 500 characters"),
        ("keyed", {"user": "a\0b"}, "A key is printable text"),
        ("nested", {"order": {}}, "The concurrency key '{order[id]}' of nested needs 'id'"),
        ("keyed", {}, "keyed needs the argument 'user'"),
    ]
    with sandbox.site.transaction() as tx:
        sql = "INSERT INTO jobs (name, args) VALUES (?, ?)"
        ids = [tx.insert(sql, (name, json.dumps(args))) for name, args, _ in rows]
        sound = tx.insert(sql, ("keyed", '{"user": 7}'))
    cleanup = sandbox.site.enqueue("sound", after=ids, even_if_failed=True)
    for attempts in (1, 2):
        sandbox.command("--wait" if router == "supervisor" else "--inline")
        found = {job["id"]: job for job in sandbox.jobs()}
        for id, (*_, cause) in zip(ids, rows, strict=True):
            assert (found[id]["state"], found[id]["attempts"]) == ("failed", attempts)
            assert cause in found[id]["error"]
        assert found[sound]["state"] == found[cleanup]["state"] == "done"
        assert len(sandbox.jobs("hook.told")) == attempts * len(rows)
        assert run(sandbox, "retry", "--all").exit_code == 0


@pytest.mark.sqlite_only
@pytest.mark.parametrize("lanes", [["CAST(x'ff' AS TEXT)"], ["x'61'", "x'62'"]])
def test_a_row_in_a_lane_that_reads_back_as_another_is_not_claimed_twice(make_site, lanes):
    site = make_site(jobs={"mine": JOBS}).site
    with site.transaction() as tx:
        sql = "INSERT INTO jobs (name, queue, run_at, lane) VALUES ('sound', 'default', 1, {})"
        ids = [tx.insert(sql.format(lane), ()) for lane in lanes]
        for most in range(1, 9):
            taken = [job.id for job in dispatching.reserve(site, most)]
            assert taken == ids[: len(taken)]
