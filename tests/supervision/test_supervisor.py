"""What a supervisor costs while it rests, and what it must notice all the same."""

import sqlite3
from contextlib import closing
from unittest.mock import Mock

import psutil
import pytest

from minutely.supervision import reconciler
from process_support import JOBS, kill, lines, processes, quiet_tick, reaches, sabotage, supervisor, workers
from support import wait_until

COUNTED_AND_HURRIED = """
import sys
if "supervision.supervisor" in " ".join(sys.orig_argv):
    from minutely.supervision import supervisor
    supervisor.POLL = 0.02
    Reconciler, sleep = supervisor.Reconciler, supervisor.Supervisor._sleep
    supervisor.Supervisor._sleep = lambda self, bell, this_pass, _: sleep(self, bell, this_pass, 3600)
    supervisor.LONGEST_PAUSE = 3600

    def count(name):
        real = getattr(Reconciler, name)
        def counted(*args, **options):
            with open("calls", "a") as file:
                file.write(name + "\\n")
            return real(*args, **options)
        setattr(Reconciler, name, counted)

    count("run"), count("glance")
"""


@pytest.mark.sqlite_only
def test_a_resting_supervisor_makes_no_passes_and_yet_notices_what_rings_no_bell(
    make_site, monkeypatch, tmp_path
):
    config = "[workers]\nidle = '0.1s'\n[retention]\nlog_size = '2KB'\n[services.nap]\ncommand = 'sleep 300'"
    sandbox = make_site(config, JOBS, now=None)
    sabotage(monkeypatch, tmp_path / "host", COUNTED_AND_HURRIED)
    quiet_tick(sandbox)

    def rests():
        wait_until(lambda: lines(sandbox.root / "calls")[-10:] == ["glance"] * 10)

    rests()
    with closing(sqlite3.connect(sandbox.site.state / "tick.db")) as other, other:
        id = other.execute("INSERT INTO jobs (name) VALUES ('quick')").lastrowid
    reaches(sandbox, id, "done")
    wait_until(lambda: not processes(sandbox, "runner.worker"))
    rests()
    (sandbox.site.state / "logs/service-nap-1.log").write_text("line\n" * 1000)
    wait_until((sandbox.site.state / "logs/service-nap-1.log.1").exists)


@pytest.mark.sqlite_only
def test_a_supervisor_loads_no_library_that_only_users_code_needs(make_site):
    sandbox = make_site("[workers]\nmin = 1", JOBS, now=None)
    quiet_tick(sandbox)
    reaches(sandbox, sandbox.site.enqueue("quick", wake=True), "done")
    kill(*(first := workers(sandbox)))
    wait_until(lambda: workers(sandbox) not in ([], first))
    loaded = " ".join(each.path for each in psutil.Process(supervisor(sandbox)).memory_maps())
    assert "msgspec" in loaded
    assert not [name for name in ("_zoneinfo", "_blake2", "_opcode", "libcrypto", "psutil") if name in loaded]


def test_problems_that_could_not_be_stored_are_stored_by_a_later_pass(make_site, monkeypatch):
    site = make_site().site
    reconciler.Reconciler(site, lambda _: None, starts=False).run()
    (site.state / "troubles.json").write_text('{"old": {"key": "old", "cause": "It has been mended."}}')
    passes = reconciler.Reconciler(site, lambda _: None, starts=False)
    assert reconciler.stored_problems(site)
    with monkeypatch.context() as patch:
        patch.setattr(reconciler, "replace_file", Mock(side_effect=OSError(28, "No space left on device")))
        passes.run()
    passes.run()
    assert reconciler.stored_problems(site) == {}
