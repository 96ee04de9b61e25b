"""A database that is damaged, emptied or gone is told, with the way back."""

import os
import shutil

import pytest

from minutely import Site
from minutely.errors import Unavailable
from minutely.monitor import health
from minutely.ticking import full
from process_support import JOBS


def empty(sandbox, how):
    sandbox.site.close()
    if sandbox.site.shared:
        with sandbox.site.transaction() as tx:
            schema = tx.query_one("SELECT current_schema()")[0]
            tx.execute(f"DROP SCHEMA {schema} CASCADE")
            tx.execute(f"CREATE SCHEMA {schema}")
        sandbox.site.close()
    else:
        how(sandbox.site.state / "tick.db")


@pytest.mark.parametrize("how", [os.unlink, lambda path: os.truncate(path, 0)], ids=["deleted", "emptied"])
@pytest.mark.parametrize("made_by", ["this release", "0.1.0"])
def test_a_lost_database_is_not_taken_for_a_new_site(make_site, tick, how, made_by):
    sandbox = make_site(jobs=JOBS)
    sandbox.tick()
    empty(sandbox, how)
    if made_by == "0.1.0":
        (sandbox.site.state / "databases").unlink()
    for command in ("status", "doctor"):
        code, out, _ = tick(sandbox, command)
        assert code == 1 and "vanished or been emptied" in out and "tick restore" in out
        assert "no jobs\n" not in out
    with pytest.raises(Unavailable, match="vanished"):
        sandbox.site.enqueue("quick")
    assert tick(sandbox, "stop")[0] == 0
    shutil.move(sandbox.site.state, sandbox.root / "old")
    with Site(sandbox.root) as afresh:
        assert afresh.enqueue("quick") == 1


@pytest.mark.sqlite_only
def test_an_open_site_accepts_no_job_into_a_deleted_file_and_follows_its_return(make_site, monkeypatch):
    monkeypatch.setattr("minutely.store.db.sqlite.IDENTIFY_EVERY", 0)
    site = make_site(jobs=JOBS).site
    site.enqueue("quick")
    site.close()
    shutil.copy(site.state / "tick.db", site.root / "copy")
    site.enqueue("quick")
    for file in site.state.glob("tick.db*"):
        file.unlink()
    with pytest.raises(Unavailable, match="vanished"):
        site.enqueue("quick")
    shutil.move(site.root / "copy", site.state / "tick.db")
    assert site.enqueue("quick") == 2


@pytest.mark.sqlite_only
@pytest.mark.parametrize("found_by", ["its smallness", "the doctor", "a query"])
def test_damage_is_told_until_a_backup_is_restored(make_site, tick, monkeypatch, capfd, tmp_path, found_by):
    sandbox = make_site(jobs=JOBS)
    with sandbox.site.transaction() as tx:
        tx.execute("CREATE TABLE mine (text)")
        tx.execute_many("INSERT INTO mine VALUES (?)", [("x" * 1000,)] * 400)
    assert tick(sandbox, "backup", tmp_path / "backup.zip")[0] == 0
    sandbox.site.close()
    with open(sandbox.site.state / "tick.db", "r+b") as file:
        file.seek(-4096 * 20, os.SEEK_END)
        file.write(bytes(4096 * 5))
    if found_by != "its smallness":
        monkeypatch.setattr("minutely.store.db.sqlite.SMALL_BYTES", 0)
    if found_by == "the doctor":
        assert "is damaged" in tick(sandbox, "doctor")[1]
    if found_by == "a query":
        with pytest.raises(Unavailable, match="is damaged"):
            sandbox.site.query("SELECT * FROM mine")
    assert not full.conclude(sandbox.site, {})
    assert "is damaged. Run `tick restore --force" in capfd.readouterr().err
    assert tick(sandbox, "restore", "--force", tmp_path / "backup.zip")[0] == 0
    assert health.problems(sandbox.site) == {} and len(sandbox.site.query("SELECT * FROM mine")) == 400


def test_a_look_that_fails_is_never_called_healthy(make_site, tick):
    sandbox = make_site(jobs=JOBS)
    with sandbox.site.transaction() as tx:
        tx.execute("DROP TABLE problems")
    code, out, _ = tick(sandbox, "status")
    assert code == 1 and "The database cannot be read" in out
