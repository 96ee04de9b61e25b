"""Fixtures for tests that run commands."""

import os

import pytest

from minutely.cli.main import run

STAND_IN = """#!/bin/sh
file="$(dirname "$0")/table"
if [ -e "$file.fault$1" ]; then cat "$file.fault$1" >&2; exit 1; fi
if [ "$1" = - ]; then cat > "$file"
elif [ -e "$file" ]; then cat "$file"
else echo "no crontab for tester" >&2; exit 1
fi
"""


@pytest.fixture
def table(tmp_path, monkeypatch):
    """The file in which a stand-in for `crontab` keeps its lines. No test here reaches a real crontab."""
    program = tmp_path / "bin" / "crontab"
    program.parent.mkdir()
    program.write_text(STAND_IN)
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{program.parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("no_proxy", "*")
    return program.with_name("table")


@pytest.fixture
def tick(capfd, table):
    """Runs a command in this process, on a sandbox or a folder. Gives the exit code, output and errors."""

    def call(site, *args):
        head = site.command_line()[4:] if hasattr(site, "command_line") else ["--site", site]
        capfd.readouterr()
        return run([*map(str, head), *map(str, args)], "."), *capfd.readouterr()

    return call


@pytest.fixture
def sqlite_site(make_site):
    """`make_site`, for what is only done on SQLite."""

    def make(*args, **options):
        box = make_site(*args, **options)
        if box.site.db.shared:
            pytest.skip("this is about the SQLite file")
        return box

    return make
