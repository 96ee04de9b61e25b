"""Sites are on SQLite, or on the PostgreSQL server that MINUTELY_TEST_POSTGRES names (see .ci/postgres)."""

import itertools
import os
import subprocess
import sys
from pathlib import Path

import pytest

from minutely.api.site import SANDBOXES
from minutely.testing import Sandbox

pytest_plugins = ["command_support"]

SERVER = os.environ.get("MINUTELY_TEST_POSTGRES")
NO_SERVER = "no PostgreSQL server was given; run `.ci/postgres make test`"


def pytest_report_header():
    return f"database: {'PostgreSQL' if SERVER else 'SQLite'}"


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """One more than there are cores, since many tests spend their time waiting."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    return cores + 1


def pytest_runtest_setup(item):
    if SERVER and item.get_closest_marker("sqlite_only"):
        pytest.skip("only for SQLite")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "new_database" in item.fixturenames:
            item.add_marker(pytest.mark.database)
        if not SERVER and item.path.parent.name == "postgres":
            item.add_marker(pytest.mark.skip(reason=NO_SERVER))


@pytest.fixture(scope="session", autouse=True)
def _sweeper(tmp_path_factory):
    """A run that is killed tears nothing down, and its supervisors would keep their services alive."""
    command = [sys.executable, Path(__file__).with_name("sweeper.py"), tmp_path_factory.getbasetemp()]
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True):
        yield


@pytest.fixture
def new_database():
    """Gives the TICK_DATABASE of an empty database: on PostgreSQL, a schema that is dropped afterwards."""
    if not SERVER:
        yield lambda: ""
        return
    import psycopg

    schemas = []

    def new():
        schemas.append(f"test_{os.urandom(8).hex()}")
        with psycopg.connect(SERVER, autocommit=True) as server:
            server.execute(f"CREATE SCHEMA {schemas[-1]}")
        return f"{SERVER}{'&' if '?' in SERVER else '?'}options=-csearch_path%3D{schemas[-1]}"

    yield new
    with psycopg.connect(SERVER, autocommit=True) as server:
        for schema in schemas:
            server.execute(f"DROP SCHEMA {schema} CASCADE")


@pytest.fixture
def make_site(tmp_path, new_database):
    """Makes sandboxes that catch nothing of other sites, and ends whatever processes they have left."""
    numbers, made = itertools.count(1), []

    def make(config="", jobs=None, now="2027-01-04T00:00", env=None):
        if SERVER and "TICK_DATABASE" not in (env or {}):
            env = {**(env or {}), "TICK_DATABASE": new_database()}
        made.append(Sandbox(tmp_path / f"site{next(numbers)}", config, jobs, now, env))
        SANDBOXES.remove(made[-1].site)
        return made[-1]

    yield make
    for sandbox in made:
        sandbox.close()
