"""Makes the archives in 0.1.0/: a site that the release ran, on each database, until its host lost power.

    .ci/postgres python tests/release/make_fixture.py

It needs git, pip, pg_dump and Linux's unshare. The archives stand for what users have on their disks, so
never make them again to get a test to pass.
"""

import io
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import tarfile
import time
import zipfile
from pathlib import Path
from urllib.parse import urlsplit

COMMIT = "0fd452d"
HERE = Path(__file__).resolve().parent
CHECKOUT = HERE.parents[1]
# The site records its paths and its host's name, so they must say nothing of the machine that makes it.
TOP, HOST, SCHEMA = Path("/tmp/minutely-0.1.0"), "plant-host", "released_site"
SOURCE, PYTHON, KEPT = TOP / "clone", TOP / "venv/bin/python", TOP / "kept"
SITE = KEPT / "site"
SERVER = os.environ["MINUTELY_TEST_POSTGRES"]

CONFIG = """\
timezone = "Europe/Berlin"
apps = ["jobs.factory"]
sandbox = true

[workers]
max = 2

[queues.factory]
limit = 1

[services.display]
command = ["sleep", "600"]

[calendars.plant]
days = ["mon-sat"]
shifts = { day = "06:00-14:00" }

[factory]
name = "Sample plant"
currency = "EUR"
since = 2025-01-01
tariffs = { Burn = 500 }

[mail]
transport = "sendmail"
sender = "plant@example.com"
to = ["manager@example.com"]
sendmail_command = ["sh", "-c", "test -e mail-is-down && exit 75; mkdir -p sent; cat > $(mktemp -p sent)"]

[triggers]
incident_report = { at = "shift end", calendar = "plant", job = "incident_report" }
production_report = { at = "day end", calendar = "plant", job = "production_report" }
compensation_report = { at = "month end", calendar = "plant", job = "compensation_report" }
rounds = { cron = "0 */6 * * *", catch_up = "all", job = "note", args = { what = "rounds" } }
paused = { every = "12h", catch_up = "all", job = "note", args = { what = "paused" } }
"""

JOBS = '''\
import os
import time

from minutely import Cron, Fail, current, job


@job
def note(what):
    """Outside the database, so that any second run shows."""
    with open("runs.txt", "a") as runs:
        print(what, file=runs)


@job(trigger=Cron("0 9 * * *"), catch_up="all")
def morning():
    pass


@job
def fragile():
    if not os.path.exists("mended"):
        raise Fail("The scale is not calibrated.")
    note("fragile")


@job(backoff="1d")
def second_try():
    if current().attempt == 1:
        raise OSError("The printer is off.")
    note("second try")


@job
def complain():
    with current().transaction() as tx:
        tx.report_problem("oil", "The press is low on oil.")


@job
def cut_short(commits):
    if commits:
        with current().transaction():
            note("committed")
    if os.path.exists("hang"):
        open(f"hanging-{current().id}", "w").close()
        time.sleep(600)
    note("cut short")
'''

FILES = {
    "employees": "ID,Name,Birth date\nE1,Sample Welder,1985-03-14\nE2,Sample Électricien,1972-07-23\n",
    "production": "Time,Product,Quantity\n"
    "2025-01-31 07:00,Food,1200\n2025-01-31 07:00,Food,1200\n2025-01-31 09:30,Textile,40.5\n",
    "incidents": "ID,Time,Type,Employee,Cost\n"
    "I-1,2025-01-31 07:40,Burn,E1,625.50\nI-2,2025-01-31 08:05,Burn,E2,\nI-3,2025-01-31 09:00,Near miss,,\n",
}


def run(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, **options).stdout


def tick(now, *args, exits=0):
    done = subprocess.run([PYTHON, "-P", "-m", "minutely", "--site", SITE, "--now", now, *args], cwd=KEPT)
    assert done.returncode == exits, args


def live(url):
    """From Friday 31 January to noon of the next day. The mail server is down from midnight."""
    (SITE / "jobs").mkdir(parents=True)
    (SITE / "tick.toml").write_text(CONFIG)
    (SITE / "jobs/plant.py").write_text(JOBS)
    (SITE / ".env").write_text(f"TICK_DATABASE={url}\n")
    now = "2025-01-31T10:00"
    tick(now, "--wait")
    for kind, text in FILES.items():
        (KEPT / f"{kind}.csv").write_text(text, encoding="utf-8")
        tick(now, "factory", "import", kind, f"{kind}.csv")
    for name in ("fragile", "complain"):
        tick(now, "enqueue", name)
    tick("2025-01-31T14:00", "--wait")

    now = "2025-01-31T15:00"
    tick(now, "pause", "paused")
    tick(now, "enqueue", "note", '{"what": "keyed"}', "--key", "order:7", "--at", "2025-02-02T08:00")
    tick(now, "enqueue", "note", '{"what": "held"}', "--queue", "held")
    tick(now, "pause", "held", "--kind", "queue")
    (SITE / "mail-is-down").touch()
    tick("2025-02-01T00:00", "--wait")

    now = "2025-02-01T12:00"
    tick(now, "enqueue", "second_try")
    tick(now, "factory", "record", "production", "Food", "300", "--at", "2025-02-01T08:00")
    tick(now, "factory", "record", "incident", "Burn", "--employee", "E1", "--at", "2025-02-01T08:00")
    tick(now, "--wait")

    # With both workers taken, the shift's report is fired and has to wait.
    (SITE / "hang").touch()
    for commits in ("true", "false"):
        tick(now, "enqueue", "cut_short", f'{{"commits": {commits}}}', "--wake")
    while len(list(SITE.glob("hanging-*"))) < 2:
        time.sleep(0.05)
    now = "2025-02-01T14:00"
    tick(now, "enqueue", "note", '{"what": "ready"}')
    tick(now)
    tick(now, "backup", "backup.zip", exits=1 if url else 0)
    pids = [json.loads(record.read_text())["process"][0] for record in SITE.glob("state/slots/*.json")]
    assert len(pids) == 4, "a supervisor, two workers and a service"
    for ending in (signal.SIGSTOP, signal.SIGKILL):  # So that none sees another die.
        for pid in pids:
            os.kill(pid, ending)
    for file in (SITE / ".env", *SITE.glob("hang*")):
        file.unlink()


def dump():
    text = run("pg_dump", "--schema", SCHEMA, "--no-owner", "--no-privileges", "--inserts", SERVER, text=True)
    return re.sub(r"(?m)^(\\(un)?restrict |CREATE SCHEMA |SET |-- Dumped ).*\n", "", text)


def check_for(private, name, content):
    for word in private:
        assert word.encode() not in content, f"{name} has {word}"
    if content.startswith(b"PK"):
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            for member in archive.namelist():
                check_for(private, f"{name}/{member}", archive.read(member))


def make(database):
    """As the first process of a host of its own."""
    real_host = socket.gethostname()
    socket.sethostname(HOST)
    (TOP / "boot_id").write_text("an-earlier-boot")
    run("mount", "--bind", TOP / "boot_id", "/proc/sys/kernel/random/boot_id")
    shutil.rmtree(KEPT, ignore_errors=True)
    if database == "sqlite":
        live("")
    else:
        run("psql", SERVER, "--command", f"CREATE SCHEMA {SCHEMA}")
        live(f"{SERVER}?options=-csearch_path%3D{SCHEMA}")
        (KEPT / "database.sql").write_text(dump(), encoding="utf-8")
    for kind, start in {"clone": [SOURCE / "tick.py"], "wheel": ["-P", "-m", "minutely"]}.items():
        (KEPT / f"crontab-{kind}").write_bytes(run(PYTHON, *start, "--site", SITE, "crontab", cwd=TOP))
    shutil.rmtree(SITE / "jobs/__pycache__", ignore_errors=True)

    server = urlsplit(SERVER)
    private = [str(CHECKOUT), f"{Path.home()}/", f"{real_host}/", f'"{real_host}"', server.password]
    for file in filter(Path.is_file, KEPT.rglob("*")):
        check_for([*private, f"{server.hostname}:{server.port}"], file, file.read_bytes())
    with tarfile.open(HERE / "0.1.0" / f"{database}.tar.xz", "w:xz") as archive:
        for file in sorted(KEPT.iterdir()):
            archive.add(file, file.name, filter=anonymous)


def anonymous(member):
    member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
    return member


def main():
    TOP.mkdir()
    try:
        SOURCE.mkdir()
        run("tar", "-x", "-C", SOURCE, input=run("git", "-C", CHECKOUT, "archive", COMMIT))
        run(sys.executable, "-m", "venv", "--without-pip", TOP / "venv")
        pip = [sys.executable, "-m", "pip", "--python", PYTHON]
        run(*pip, "install", "--constraint", SOURCE / "constraints.txt", f"{SOURCE}[postgres]")
        apart = ["unshare", "--map-root-user", "--uts", "--pid", "--fork", "--kill-child", "--mount-proc"]
        for database in ("sqlite", "postgres"):
            subprocess.run([*apart, sys.executable, __file__, database], check=True)
    finally:
        shutil.rmtree(TOP)


if __name__ == "__main__":
    if sys.argv[1:]:
        make(sys.argv[1])
    else:
        main()
