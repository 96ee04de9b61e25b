"""The code is replaced under release 0.1.0's running supervisor, workers and services."""

import io
import json
import re
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import psutil
import pytest

COMMIT = "0fd452d"
CHECKOUT = Path(__file__).parents[2]
WORKERS, COPIES = 3, 2

CONFIG = f"""
[workers]
max = {WORKERS}
min = {WORKERS}

[services.display]
command = ["python", "witness.py"]
count = {COPIES}
"""

WITNESS = '''
import json, os, time
import psutil

def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False

def sign_in(kind, **facts):
    """Note this process, and then how many of its kind are alive."""
    os.makedirs(kind, exist_ok=True)
    open(f"{kind}/{os.getpid()}", "w").close()
    alive = sum(is_alive(int(pid)) for pid in os.listdir(kind))
    with open(f"{kind}.jsonl", "a") as file:
        file.write(json.dumps({"pid": os.getpid(), "parent": os.getppid(), "alive": alive, **facts}) + "\\n")

if __name__ == "__main__":
    sign_in("services")
    time.sleep(600)
'''

JOBS = """
import os, time
import minutely
from witness import sign_in

@minutely.job
def work(name, held=False, commits=False):
    sign_in("runs", name=name, upgraded=hasattr(minutely, "UPGRADED"))
    while held and not os.path.exists("go"):
        time.sleep(0.02)
    if commits:
        with minutely.current().transaction() as tx:
            tx.execute("INSERT INTO written VALUES (?)", (name,))
"""

ONE_MORE_MIGRATION = """
MIGRATIONS = [*MIGRATIONS, type(MIGRATIONS[0])("9999_trial", [
    "ALTER TABLE jobs ADD COLUMN trial TEXT",
    "ALTER TABLE holds ADD COLUMN trial TEXT",
])]
"""


@pytest.fixture
def clone(tmp_path):
    """The release, as a user's clone of it."""
    git = shutil.which("git")
    command = [git, "-C", CHECKOUT, "archive", COMMIT, "tick.py", "supervisor", "jobs"]
    if not git or (done := subprocess.run(command, capture_output=True)).returncode:
        pytest.skip(f"the history of this checkout lacks the release's commit, {COMMIT}")
    with tarfile.open(fileobj=io.BytesIO(done.stdout)) as archive:
        archive.extraction_filter = getattr(tarfile, "tar_filter", None)
        archive.extractall(tmp_path / "clone")
    return tmp_path / "clone"


def upgrade(clone, migrates):
    """Put today's code at the clone's path, with a mark by which a job can tell it."""
    new = clone.with_name("new")
    for folder in ("supervisor", "jobs"):
        shutil.copytree(CHECKOUT / folder, new / folder)
    shutil.copy(CHECKOUT / "tick.py", new)
    additions = {new / "supervisor/minutely/__init__.py": "UPGRADED = True\n"}
    if migrates:
        sources = new.glob("supervisor/**/*.py")
        [schema] = [file for file in sources if re.search(rb"(?m)^MIGRATIONS\b", file.read_bytes())]
        additions[schema] = ONE_MORE_MIGRATION
    for file, text in additions.items():
        file.write_bytes(file.read_bytes() + text.encode())
    clone.rename(clone.with_name("old"))
    new.rename(clone)


@pytest.mark.parametrize("migrates", [False, True], ids=["as it is", "with one more migration"])
@pytest.mark.slow
def test_an_upgrade_keeps_the_bounds_and_runs_each_job_once(clone, new_folder, migrates):
    site, names = new_folder("site"), []
    site.program = [sys.executable, clone / "tick.py"]
    (site.root / "jobs").mkdir()
    for file, text in {"tick.toml": CONFIG, "witness.py": WITNESS, "jobs/work.py": JOBS}.items():
        (site.root / file).write_text(text)

    def noted(kind):
        return [json.loads(line) for line in site.lines(f"{kind}.jsonl")]

    def enqueue(*more, **options):
        names.extend(more)
        rows = (f"('work', '{json.dumps({'name': name, **options})}')" for name in more)
        site.sql(f"INSERT INTO jobs (name, args) VALUES {', '.join(rows)}")

    def start(name, **options):
        enqueue(name, **options)
        site.tick()
        site.wait_until(lambda: name in [run["name"] for run in noted("runs")])

    def unfinished():
        return site.sql("SELECT count(*) FROM jobs WHERE state IN ('waiting', 'running')")[0][0]

    def tick_until(condition):
        """As cron does, but sooner."""
        site.wait_until(lambda: site.tick() and condition())

    # The release has two workers in the middle of a job, an idle one, and the service's copies.
    site.tick()
    site.sql("CREATE TABLE written (name TEXT)")
    start("old, returns", held=True)
    start("old, commits", held=True, commits=True)
    start("old, quick")
    site.wait_until(lambda: unfinished() == 2 and len(noted("services")) == COPIES)
    old_supervisor = psutil.Process(noted("services")[0]["parent"])
    old = {old_supervisor, *(psutil.Process(run["pid"]) for run in noted("runs"))}
    assert len(old) == 1 + WORKERS and old < site.processes()

    upgrade(clone, migrates)
    tick_until(lambda: old_supervisor not in site.processes())
    if migrates:
        assert site.sql("SELECT count(trial) FROM jobs") == [(0,)]

    # The new code has room for one worker, so a backlog must wait. It replaces a copy that it did not start.
    start("new, commits", held=True, commits=True)
    backlog = [f"backlog {number}" for number in range(20)]
    enqueue(*backlog, commits=True)
    psutil.Process(noted("services")[0]["pid"]).kill()
    tick_until(lambda: len(noted("services")) > COPIES)
    assert unfinished() == WORKERS + len(backlog)

    (site.root / "go").touch()
    tick_until(lambda: not unfinished() and not old & site.processes())

    assert sorted(run["name"] for run in noted("runs")) == sorted(names)
    assert site.sql("SELECT state, attempts, count(*) FROM jobs GROUP BY 1, 2") == [("done", 1, len(names))]
    assert sorted(name for (name,) in site.sql("SELECT name FROM written")) == sorted(
        ["old, commits", "new, commits", *backlog]
    )
    assert [run["name"] for run in noted("runs") if not run["upgraded"]] == names[:3]
    assert max(run["alive"] for run in noted("runs")) == WORKERS
    assert max(copy["alive"] for copy in noted("services")) == noted("services")[-1]["alive"] == COPIES
    site.tick("status")
    site.tick("stop")
    site.wait_until(lambda: not site.processes())
