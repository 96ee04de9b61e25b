import sqlite3
import threading
import time
import zipfile
from contextlib import closing

import pytest

from minutely.errors import UsageError
from minutely.hosting.backups.secrets import withhold
from minutely.slots.slot import Slots
from minutely.state import ticks
from minutely.store import claims
from support import wait_until

pytestmark = pytest.mark.usefixtures("table")

JOBS = {"work": "from minutely import job\n@job\ndef hello(n=0): pass"}
NIGHTLY = '[triggers.nightly]\ncron = "0 2 * * *"\njob = "hello"\ncatch_up = "all"\n'


@pytest.fixture
def file(tmp_path):
    return tmp_path / "backup.zip"


@pytest.fixture
def copy(tmp_path):
    return tmp_path / "elsewhere" / "copy"


def members(file):
    with zipfile.ZipFile(file) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def repack(file, changes):
    content = members(file) | changes
    with zipfile.ZipFile(file, "w") as archive:
        for name, data in content.items():
            archive.writestr(name, data)


def rows(database, sql):
    with closing(sqlite3.connect(database)) as db:
        return db.execute(sql).fetchall()


def test_a_restored_site_is_whole_stopped_and_says_what_it_would_do(sqlite_site, tick, file, copy):
    box = sqlite_site(NIGHTLY, JOBS)
    box.tick()
    ids = box.site.enqueue_many("hello", [{"n": n} for n in range(3)])
    claims.claim(box.site.db, ids, 1, "old/host", "worker-1", box.site.time())
    box.site.db.execute("UPDATE jobs SET attempts = 2, committed = (id = 2), cancelling = (id = 3)")
    box.site.send_mail("Pay for March", "text", to=["a@example.com"])
    (box.site.reports / "März").mkdir()
    (box.site.reports / "März" / "a.xlsx").write_bytes(b"report")
    (box.root / "jobs" / "run.sh").touch(0o755)
    (box.root / "dump.php").touch()
    assert "Not part of a backup: dump.php" in tick(box, "backup", file)[1]
    assert file.stat().st_mode & 0o777 == 0o600

    code, out, _ = tick(copy, "--now", "2027-01-06T00:00", "restore", file)
    assert code == 0 and out.count("nightly: would fire") == 2
    assert "hello: 1 waiting" in out and "Pay for March" in out
    assert (copy / "reports" / "März" / "a.xlsx").read_bytes() == b"report"
    assert (copy / "jobs" / "run.sh").stat().st_mode & 0o100
    assert tick(copy, "--now", "2027-01-06T00:00")[0] == 0
    states = rows(copy / "state" / "tick.db", "SELECT state, attempts FROM jobs WHERE name = 'hello'")
    assert [state for state, _ in states] == ["waiting", "done", "cancelled"] and states[0][1] == 1


def test_a_backup_taken_under_writes_is_of_one_instant(sqlite_site, tick, file, tmp_path):
    box, done = sqlite_site("", JOBS), threading.Event()

    def write():
        while not done.is_set():
            box.site.enqueue_many("hello", [{}] * 7)

    writer = threading.Thread(target=write)
    writer.start()
    try:
        wait_until(box.jobs)
        assert tick(box, "backup", file, "--quiet") == (0, "", "")
    finally:
        done.set()
        writer.join()
    (tmp_path / "db").write_bytes(members(file)["state/tick.db"])
    assert rows(tmp_path / "db", "SELECT count(*) % 7, count(*) > 0 FROM jobs") == [(0, 1)]
    assert not [*tmp_path.glob(".*.tmp*"), *box.site.state.glob(".*.tmp*")]


def test_secrets_go_in_only_when_asked_for(sqlite_site, tick, file, copy):
    box = sqlite_site('[alerts]\nheartbeat = "http://127.0.0.1:1/s3cret"', env={"API_KEY": "s3cret"})
    (box.root / "jobs" / "link").symlink_to(box.root / ".env")
    tick(box, "backup", file)
    assert not any(b"s3cret" in content for content in members(file).values())
    code, out, _ = tick(copy, "restore", file)
    assert code == 0 and "heartbeat in tick.toml, .env" in out
    tick(box, "backup", file, "--secrets")
    assert b"s3cret" in members(file)[".env"] and b"s3cret" in members(file)["tick.toml"]


@pytest.mark.parametrize(
    "line",
    [
        'database = "postgresql://me:s3cret@db/site"',
        'database = "postgresql://db/site?user=me&password=s3cret"',
        "alerts = { heartbeat = 'https://example.com/s3cret', mail = true }",
        'alerts."heartbeat" = """\nhttps://example.com/s3cret"""',
        '# heartbeat = "https://example.com/s3cret"',
        'heartbeat = "https://example.com/s3cret',
        'env = { API_TOKEN = "s3cret" }',
    ],
)
def test_a_secret_is_found_however_it_is_written(line):
    rest = '\nconcurrency_key = "a"\npass_env = ["API_KEY"]\nheartbeat_every = "5m"\n'
    text, names = withhold(line + rest)
    assert "s3cret" not in text and text.endswith(rest) and names


def test_a_config_is_never_stored_mangled():
    with pytest.raises(UsageError, match="--secrets"):
        withhold("""command = "TOKEN='abc' run" """)


def test_a_backup_replaces_no_other_file(sqlite_site, tick):
    box = sqlite_site()
    for name in ("tick.toml", "state/tick.db", "reports/backup.zip"):
        assert tick(box, "backup", box.root / name)[0] == 2


def test_a_bad_archive_changes_nothing(sqlite_site, tick, file, copy, tmp_path):
    tick(sqlite_site(), "backup", file)
    good, newer = file.read_bytes(), tmp_path / "newer.db"
    newer.write_bytes(members(file)["state/tick.db"])
    rows(newer, "PRAGMA user_version = 999")
    names = ["../out", f"{tmp_path}/out", "jobs/../../out", "jobs/..\\out", "jobs/C:out", "state/gate"]
    for changes, cause in [
        *(({name: b"x"}, "no place in a backup") for name in names),
        ({"state/tick.db": newer.read_bytes()}, "newer release"),
        ({"state/tick.db": b"garbage " * 1000}, "damaged"),
        ({"minutely-backup.json": b'{"format": 2, "made_at": 0}'}, "newer release"),
    ]:
        file.write_bytes(good)
        repack(file, changes)
        code, _, errors = tick(copy, "restore", file)
        assert code and cause in errors and not copy.parent.exists() and not (tmp_path / "out").exists()
    file.write_bytes(good[: len(good) // 2])
    assert "damaged" in tick(copy, "restore", file)[2] and not copy.parent.exists()


def test_force_stops_the_site_and_keeps_what_it_replaces(sqlite_site, tick, file):
    box = sqlite_site('[services.nap]\ncommand = ["sleep", "600"]', JOBS, now=None, env={"A": "kept"})
    tick(box, "backup", file)
    box.site.enqueue("hello", delay="1h")
    (box.site.reports / "later.xlsx").touch()
    tick(box)
    wait_until(lambda: len(Slots(box.site).recorded()) == 2)
    assert tick(box, "restore", file)[0] == 2 and not box.site.stopped and box.jobs()

    code, out, _ = tick(box, "restore", file, "--force")
    (aside,) = box.root.glob("before-restore-*")
    assert code == 0 and "the service nap" in out and box.site.stopped and not Slots(box.site).recorded()
    assert box.jobs() == [], "a connection that stayed open sees the restored database"
    assert rows(aside / "state" / "tick.db", "SELECT name FROM jobs") == [("hello",)]
    assert (aside / "reports" / "later.xlsx").exists() and "kept" in (box.root / ".env").read_text()


def test_force_replaces_a_ruined_database(sqlite_site, tick, file):
    box = sqlite_site("", JOBS)
    box.site.enqueue("hello")
    tick(box, "backup", file)
    box.site.close()
    (box.site.state / "tick.db").write_bytes(b"garbage " * 1000)
    good = file.read_bytes()
    assert tick(box, "backup", file)[0] == 1 and file.read_bytes() == good
    assert tick(box, "restore", file, "--force")[0] == 0 and len(box.jobs()) == 1
    assert next(box.root.glob("before-restore-*/state/tick.db")).read_bytes().startswith(b"garbage")


@pytest.mark.parametrize("in_env", [False, True])
def test_a_copy_never_uses_the_originals_database(sqlite_site, tick, file, copy, tmp_path, in_env):
    path = str(tmp_path / "live.db")
    box = sqlite_site("" if in_env else f'database = "{path}"', JOBS, env={"TICK_DATABASE": path * in_env})
    tick(box, "backup", file, "--secrets")
    assert "may still be in use" in tick(copy, "restore", file)[1]
    assert tick(copy, "enqueue", "hello")[0] == 0 and box.jobs() == []


def test_an_old_backup_fires_nothing_until_the_date_is_confirmed(sqlite_site, tick, file, copy):
    then = time.time() - 40 * 86400
    box = sqlite_site(NIGHTLY, JOBS, now=time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(then)))
    box.tick()
    box.configure(f"sandbox = false\n{NIGHTLY}")
    tick(box, "backup", file)
    out = tick(copy, "restore", file)[1]
    assert "over 35 days" in out and "and 35 more" in out
    ticks.note(str(copy / "state"), time.time())
    assert "the clock may be wrong" in tick(copy, "status")[1]
    assert "The date is confirmed" in tick(copy, "start")[1]
    assert tick(copy, "--dry-run")[1].count("would fire") == 40


def test_force_keeps_the_secrets_that_the_site_still_has(sqlite_site, tick, file):
    box = sqlite_site("[jobs.dump]\ncommand = 'x'\nenv.DB_PASSWORD = 'hunter22'")
    (box.root / ".env").touch()
    tick(box, "backup", file)
    code, said, _ = tick(box, "restore", "--force", file)
    assert code == 0 and "hunter22" in (box.root / "tick.toml").read_text() and "Put back" not in said


def test_only_the_databases_own_files_are_passed_over(sqlite_site, tick, file):
    box = sqlite_site('database = "jobs/shop"')
    box.write_job("shopping", "")
    assert tick(box, "backup", file)[0] == 0
    assert [name for name in members(file) if name.startswith("jobs/")] == ["jobs/shopping.py"]
