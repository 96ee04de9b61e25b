"""The pages on results, Flask, FastAPI and Sentry, run as written with the real libraries."""

import gzip
import json
import re
import sqlite3
import subprocess
import sys
from contextlib import closing
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import pytest

from support import CHECKOUT, wait_until


def examples(page):
    return re.findall(r"(?s)```python\n(.*?)```", (CHECKOUT / "docs" / f"{page}.md").read_text("utf-8"))


def site_of(make_site, page, **options):
    box = make_site(now=None, **options)
    for source in examples(page):
        (box.root / source[2:].partition("\n")[0]).write_text(source, encoding="utf-8")
    return box


def python(box, *words):
    done = subprocess.run([sys.executable, *words], cwd=box.root, capture_output=True, text=True, timeout=100)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_types_and_results(make_site):
    assert python(site_of(make_site, "types"), "-c", examples("results")[0]) == "29.97\n"


@pytest.mark.slow
def test_flask(make_site):
    box = site_of(make_site, "flask")
    assert "1 passed" in python(box, "-m", "pytest", "test_greeting.py")
    assert box.jobs() == []
    id = box.site.enqueue("greet", {"user_id": 8}, wake=True)
    assert box.site.job(id).wait(60) == "The Corner Shop welcomes user 8"


@pytest.mark.slow
def test_fastapi(make_site):
    box = site_of(make_site, "fastapi", config="[workers]\nmax = 1")
    client = """if True:
        from fastapi.testclient import TestClient
        from main import app
        with TestClient(app) as client:
            for id, count in (1, 3), (2, 1), (1, 5):
                reply = client.post("/orders", json={"id": id, "price": "9.99", "count": count})
                print(reply.json()["total"])
    """
    with closing(sqlite3.connect(box.root / "shop.db")) as db:
        db.execute("CREATE TABLE sales (id INTEGER PRIMARY KEY, total TEXT)")
        assert python(box, "-c", client).split() == ["29.97", "9.99", "29.97"]
        assert db.execute("SELECT * FROM sales").fetchall() == [(1, "29.97"), (2, "9.99")]
    assert [job["attempts"] for job in box.jobs()] == [1, 1]


def test_sentry(make_site):
    events = []

    class Sentry(BaseHTTPRequestHandler):
        def do_POST(self):
            body = gzip.decompress(self.rfile.read(int(self.headers["Content-Length"])))
            events.extend(item for item in map(json.loads, body.splitlines()) if "exception" in item)
            self.send_response(200)
            self.end_headers()

    source = """
        import sentry_sdk
        from minutely import Snooze, job

        @job
        def sleepy():
            sentry_sdk.set_tag("left", "behind")
            raise Snooze("1h")

        @job(attempts=1, alert=False)
        async def broken():
            raise KeyError("no such user")
    """
    with HTTPServer(("127.0.0.1", 0), Sentry) as server:
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        env = {"SENTRY_DSN": f"http://public@127.0.0.1:{server.server_port}/1", "no_proxy": "127.0.0.1"}
        box = site_of(make_site, "sentry", config="[workers]\nmax = 1", jobs={"work": source}, env=env)
        box.site.enqueue("sleepy")
        id = box.site.enqueue("broken")
        box.command("--wait")
        wait_until(lambda: events)  # Sentry's own flush waits for only two seconds.
        server.shutdown()
    assert [job["state"] for job in box.jobs()] == ["waiting", "failed"]
    [event] = events
    assert event["exception"]["values"][-1]["type"] == "KeyError"
    assert (event["tags"], event["contexts"]["job"]) == ({"job": "broken"}, {"id": id, "attempt": 1})
