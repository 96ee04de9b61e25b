"""An enqueue outside any transaction."""

import psycopg

from minutely.store.db import postgres
from support import wait_until


def test_it_is_stored_and_announced_by_one_statement(make_host, url, monkeypatch):
    site, sent, run = make_host().site, [], postgres.Postgres.run
    first = site.enqueue("quick")
    monkeypatch.setattr(postgres, "TRUSTED_SECONDS", 600)
    with psycopg.connect(url, autocommit=True) as other, monkeypatch.context() as patch:
        other.execute("LISTEN minutely")
        patch.setattr(postgres.Postgres, "run", lambda self, *args: sent.append(args[0]) or run(self, *args))
        second = site.enqueue("quick")
        assert [sql.split()[0] for sql in sent] == ["INSERT"]
        assert list(other.notifies(timeout=30, stop_after=1))
        assert other.execute("SELECT id FROM jobs ORDER BY id").fetchall() == [(first,), (second,)]


def test_it_replaces_a_connection_that_the_server_has_just_ended(make_host, url, monkeypatch):
    site = make_host().site
    first = site.enqueue("quick")
    monkeypatch.setattr(postgres, "TRUSTED_SECONDS", 600)
    with psycopg.connect(url, autocommit=True) as other:
        session = site.query_one("SELECT pg_backend_pid()")[0]
        other.execute("SELECT pg_terminate_backend(%s)", (session,))
        wait_until(
            lambda: not other.execute("SELECT 1 FROM pg_stat_activity WHERE pid = %s", (session,)).fetchall()
        )
    assert site.enqueue("quick") == first + 1
