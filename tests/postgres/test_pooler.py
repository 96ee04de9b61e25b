"""A site behind a real PgBouncer in transaction mode. Its pool has one session, which an app shares."""

import os
import subprocess
import tempfile
from pathlib import Path
from urllib.parse import urlsplit

import psycopg
import pytest

from mail_servers import reserved_port
from minutely import ConfigError, Unavailable
from minutely.store.db.database import lock_timeout
from postgres_support import PAYING, ledger
from process_support import processes, quiet_tick
from support import accepts, wait_until

PROGRAM = "/usr/sbin/pgbouncer"
SETTINGS = """
[databases]
site = host={0.hostname} port={0.port} dbname={0.path} user={0.username} password={0.password} {schema}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = any
pool_mode = transaction
default_pool_size = 1
"""
SESSION = """SELECT name || '=' || setting FROM pg_settings WHERE name <> 'application_name'
    UNION ALL SELECT pg_listening_channels() UNION ALL SELECT name FROM pg_prepared_statements
    UNION ALL SELECT name FROM pg_cursors WHERE name <> '' ORDER BY 1"""


@pytest.fixture
def pooled(url):
    if not os.path.exists(PROGRAM):
        pytest.skip("PgBouncer is not installed")
    with reserved_port() as holder:
        port = holder.getsockname()[1]
    server = urlsplit(url)
    schema = f"connect_query='SET search_path = {url.rpartition('%3D')[2]}'"
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        file = Path(folder, "pgbouncer.ini")
        file.write_text(SETTINGS.format(server._replace(path=server.path[1:]), port=port, schema=schema))
        user = []
        if os.getuid() == 0:  # It refuses to run as root.
            os.chown(folder, 65534, 65534)
            user = ["--user", "nobody"]
        with subprocess.Popen([PROGRAM, "--quiet", *user, file]) as pooler:
            try:
                wait_until(lambda: accepts(port))
                yield f"postgresql://app@127.0.0.1:{port}/site"
            finally:
                pooler.kill()


def session(url):
    with psycopg.connect(url, autocommit=True) as app:
        return app.execute(SESSION).fetchall()


def test_a_site_works_and_leaves_nothing_in_the_session(pooled, make_host, tmp_path):
    before = session(pooled)
    host = make_host("[workers]\nmin = 1\n", url=pooled)
    try:
        quiet_tick(host)
        wait_until(lambda: processes(host, "runner.worker"))
        id = make_host("", PAYING, url=pooled).site.enqueue("pay")  # No bell of the host's is rung.
        assert wait_until(lambda: ledger(host), patience=25) == [(id, host.site.host)]
    finally:
        host.command("stop")
    with host.site.transaction() as tx:
        tx.execute_many("INSERT INTO ledger VALUES (?, 'many')", [(n,) for n in range(10)])
    rows = host.site.stream("SELECT generate_series(1, 5000) AS n")
    assert next(rows)["n"] == 1 and session(pooled) == before
    assert sum(row["n"] for row in rows) == 5000 * 5001 // 2 - 1
    assert "11" in host.command("sql", "SELECT count(*) FROM ledger").stdout
    assert host.command("sql", "SELECT 1; COMMIT; DELETE FROM ledger").returncode == 2
    assert host.command("backup", tmp_path / "site.zip").returncode == 0
    assert "behind a pooler" in host.command("doctor").stdout
    assert session(pooled) == before


def test_a_lone_statement_has_our_settings_too(pooled, url, make_host):
    host = make_host(url=pooled)
    with psycopg.connect(url) as other:
        other.execute("LOCK TABLE ledger")
        with lock_timeout(0.05), pytest.raises(Unavailable, match="locked"):
            ledger(host)
    assert ledger(host) == []


def test_a_parameter_that_postgresql_does_not_know_is_named(make_site):
    box = make_site(
        env={"TICK_DATABASE": "postgresql://app:secret@127.0.0.1:1/site?sslmode=require&pgbouncer=true"}
    )
    with pytest.raises(ConfigError, match="no URL parameter 'pgbouncer'"):
        box.site.query("SELECT 1")
