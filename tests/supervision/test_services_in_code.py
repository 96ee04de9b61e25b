import subprocess
import sys

import pytest

from minutely import ConfigError, UsageError, service
from process_support import alive, kill, lines
from support import wait_until

MODULE = """
import asyncio, os, sys, time
from pathlib import Path
from minutely import service

def note(name):
    with open(name, "a") as file:
        print(os.getpid(), file=file)

@service(count=2)
def plain():
    try:
        note("plain")
        time.sleep(300)
    finally:
        note("cleaned")

@service(name="looped")
async def other():
    try:
        note("looped")
        await asyncio.sleep(300)
    finally:
        note("cleaned")

for shop in ["north"]:
    service(f"orders-{shop}", [Path("/bin/sh"), "-c", f"echo $$ >> {shop}; exec sleep 300"])
"""


def test_a_program_supervises_its_own_services(make_site, capsys):
    sandbox = make_site(jobs={"own": MODULE}, now=None)

    def pids(name):
        return [int(pid) for pid in lines(sandbox.root / name)]

    sandbox.site.tick()
    wait_until(lambda: [len(pids(name)) for name in ("plain", "looped", "north")] == [2, 1, 1])
    kill(pids("plain")[0])
    wait_until(lambda: len(pids("plain")) == 3)
    running = [*pids("plain")[1:], *pids("looped"), *pids("north")]
    assert "orders-north" in sandbox.command("status").stdout

    sandbox.write_job("own", "def typo(:")
    sandbox.site.tick()
    assert "jobs.own cannot be imported" in capsys.readouterr().err
    assert len(sandbox.site.config.services) == 3 and all(map(alive, running))

    (sandbox.root / "jobs" / "own.py").unlink()
    sandbox.site.tick()
    wait_until(lambda: not any(map(alive, running)))
    assert sorted(pids("cleaned")) == sorted(running[:3])


def test_a_name_is_declared_once(make_site):
    source = "from minutely import service\nservice('A', 'true', count=0)"
    sandbox = make_site("[services.a]\ncommand = 'true'\ncount = 0", {"own": source})
    assert list(sandbox.site.config.services) == ["a"]
    assert "jobs.own declares the service A, as tick.toml has" in sandbox.command("status").stdout


@pytest.mark.parametrize(
    ("declare", "said"),
    [
        (lambda: service("a"), "needs a command"),
        (lambda: service("../a", "true"), "cannot name a service"),
        (lambda: service("a", "true", cuont=2), "Did you mean 'count'"),
        (lambda: service(name="a")(lambda x: x), "no arguments"),
    ],
)
def test_refusals(declare, said):
    with pytest.raises(ConfigError, match=said):
        declare()


def test_a_tick_fires_and_runs_jobs_at_the_sites_time(make_site):
    sandbox = make_site("[triggers.hourly]\ncron = '@hourly'\ncommand = 'true'")
    sandbox.tick()
    sandbox.advance("1h")
    with sandbox.site.transaction(), pytest.raises(UsageError, match="inside a transaction"):
        sandbox.site.tick()
    sandbox.site.tick()
    assert wait_until(lambda: sandbox.jobs(state="done"))[0]["due_at"] == sandbox.site.time()


def test_a_service_that_no_supervisor_would_see_is_refused(make_site):
    program = "from minutely import *; service('a', 'true'); Site('.').tick()"
    done = subprocess.run(
        [sys.executable, "-c", program], cwd=make_site().root, capture_output=True, text=True
    )
    assert done.returncode and "Declare it in jobs/*.py" in done.stderr
