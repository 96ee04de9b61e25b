"""These tests see a site only as its user does, so that they outlast any change to the engine's insides."""

import os
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, suppress

import psutil
import pytest


class SiteFolder:
    """The `tick` command, plain SQL and the process table of one site."""

    def __init__(self, root, url):
        self.root, self.url = root, url
        self.program = [sys.executable, "-P", "-m", "minutely"]
        self.now = None
        root.mkdir()
        (root / ".env").write_text(f"TICK_DATABASE={url}\n")

    def run(self, *args):
        now = ["--now", self.now] if self.now else []
        line = [*self.program, "--site", self.root, *now, *map(str, args)]
        return subprocess.run(line, capture_output=True, text=True, stdin=subprocess.DEVNULL, timeout=60)

    def tick(self, *args):
        done = self.run(*args)
        assert done.returncode == 0, done.stdout + done.stderr
        return done

    def sql(self, statement):
        """Past Minutely, which would migrate the database that it is only asked to read."""
        if self.url:
            import psycopg

            connection = psycopg.connect(self.url, autocommit=True)
        else:
            connection = sqlite3.connect(self.root / "state/tick.db", timeout=30, isolation_level=None)
        with closing(connection):
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else []

    def lines(self, name):
        file = self.root / name
        return file.read_text().splitlines() if file.exists() else []

    def processes(self):
        """All that Minutely has started for this site."""
        found = set()
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get("TICK_SITE") == str(self.root):
                    found.add(process)
        return found

    def wait_until(self, condition):
        deadline = time.monotonic() + 40
        while not condition():
            assert time.monotonic() < deadline, self.run("logs").stdout + self.run("jobs").stdout
            time.sleep(0.05)


@pytest.fixture
def new_folder(tmp_path, new_database, monkeypatch):
    """Makes folders with only a .env, which names an empty database. Ends the processes that they leave."""
    for name in [name for name in os.environ if name.startswith("TICK_")]:
        monkeypatch.delenv(name)
    made = []

    def new(name):
        made.append(SiteFolder(tmp_path / name, new_database()))
        return made[-1]

    yield new
    for site in made:
        while left := site.processes():
            for process in left:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
