import json
import os
import re
import shlex
import shutil
import sqlite3
import subprocess
import tomllib
from contextlib import closing

import pytest

from minutely import Config
from minutely.config.base import convert
from support import CHECKOUT

JOBS = """
from minutely import job

@job(queue="greetings", attempts=1)
def welcome(user_id=0):
    return 14 // user_id
"""


def page(name):
    return (CHECKOUT / "docs" / f"{name}.md").read_text(encoding="utf-8")


def examples(name, language):
    found = re.findall(rf"(?ms)^```{language}\n(.*?)^```", page(name))
    assert found
    return found


def test_the_insert_runs_and_every_query_finds_something(sqlite_site, tick):
    config = '[triggers.hourly]\ncron = "0 * * * *"\njob = "welcome"'
    box = sqlite_site(config, {"work": JOBS})
    insert, queries = examples("database", "sql")
    box.tick()
    with closing(sqlite3.connect(box.site.state / "tick.db")) as db:
        db.executescript(insert)
    box.advance("3h")
    box.drain()
    assert (box.result(1), box.jobs()[0]["queue"]) == (2, "greetings")
    box.site.send_mail("Hello", "text", to=["a@example.com"])
    for query in queries.split("\n\n"):
        code, out, errors = tick(box, "sql", "--json", "--", query)
        assert code == 0 and json.loads(out), (query, errors)


def test_php_enqueues_once(sqlite_site):
    if not shutil.which("php"):
        pytest.skip("php is not on PATH")
    box = sqlite_site("", {"work": JOBS}, now=None)
    for program in examples("database", "php") * 2:
        subprocess.run(
            ["php"], input=program, text=True, env={**os.environ, "TICK_SITE": box.root}, check=True
        )
    box.drain()
    assert [job["state"] for job in box.jobs()] == ["waiting"]
    box.advance("61m")
    box.drain()
    assert box.result(1) == 2


def test_the_reference_agrees_with_the_schema(sqlite_site):
    site, text = sqlite_site().site, page("database")

    def columns(table):
        return {row["name"] for row in site.query(f"PRAGMA table_info({table})")}

    tables = site.query("SELECT name FROM sqlite_master WHERE sql IS NOT NULL AND type IN ('table', 'view')")
    names = {row[0] for row in tables} - {"sqlite_sequence"} | columns("jobs")
    assert {name for name in names if f"`{name}`" not in text} == set()
    for table, listed in re.findall(r"(?m)^\| `(\w+)` \| [^|]+ \| (.*) \|$", text):
        assert set(re.findall(r"`(\w+)`", listed)) <= columns(table)


def test_the_hosting_examples(sqlite_site, tick, monkeypatch):
    alerts, status, retention = (
        convert(tomllib.loads(examples(name, "toml")[0]), Config)
        for name in ("alerts", "status-page", "retention")
    )
    assert alerts.alerts.heartbeat_every == Config().alerts.heartbeat_every
    assert (status.status.every, retention) == (Config().status.every, Config())
    box = sqlite_site()
    monkeypatch.chdir(box.root)
    for line in re.split("\n| && ", "".join(examples("hosting", "sh") + examples("backups", "sh")).strip()):
        if line == "./migrate.sh":  # The user's own.
            continue
        for command in (each for each in line.split(" && ") if each.startswith("tick ")):
            assert tick(".", *shlex.split(command, comments=True)[1:])[0] == 0, line
    assert (box.root.parent / "copy" / "state" / "stopped").exists()
