"""A worker that is replaced for standing still may wake at any moment, and no job is cut short for that."""

import pytest

from minutely.supervision import progress
from minutely.supervision.reconciler import Reconciler
from process_support import JOBS, open_gate, outcomes, sabotage, started
from support import wait_until

RETIRED_AS_IT_CLAIMS = """
import os, pathlib, sys
if "runner.worker" in " ".join(sys.orig_argv):
    from minutely.runner.choosing import Chooser
    take = Chooser.take

    def take_and_be_retired(*args):
        if (batch := take(*args)) and not os.path.exists("retired"):
            if "jobs.pid" in sys.modules or not SHARES:  # A shared job is claimed anew after the imports.
                pathlib.Path("retired").write_text(str(os.getpid()))
                pathlib.Path("state/slots/worker-1.retire").touch()
        return batch

    Chooser.take = take_and_be_retired
"""
PID = "import os\nfrom minutely import job\n@job(attempts=1)\ndef pid(): return os.getpid()"


def test_a_worker_that_starts_a_job_just_as_it_is_found_stuck_finishes_that_job(make_site, monkeypatch):
    sandbox = make_site("[workers]\nmax = 1\nmin = 1", JOBS, now=None)
    reconciler, ids = Reconciler(sandbox.site, lambda _: None), []

    def is_stuck_until_just_now(*_):
        if ids:
            return False
        ids.append(sandbox.site.enqueue("held"))
        sandbox.site.ring_here()
        return bool(started(sandbox))

    monkeypatch.setattr(progress, "is_stuck", is_stuck_until_just_now)
    wait_until(lambda: reconciler.run() and ids)
    open_gate(sandbox)
    wait_until(lambda: reconciler.run() and sandbox.jobs(state="done"))
    assert outcomes(sandbox, ids[0]) == ["returned"]
    wait_until(lambda: reconciler.run(stopping=True) and not reconciler.pool.occupied)


@pytest.mark.parametrize("per_worker", [1, 4])
def test_a_worker_that_is_retired_as_it_claims_hands_the_job_back(
    make_site, monkeypatch, tmp_path, per_worker
):
    sabotage(monkeypatch, tmp_path / "host", f"SHARES = {per_worker > 1}{RETIRED_AS_IT_CLAIMS}")
    config = f"[workers]\nmax = 1\n[queues.default]\nper_worker = {per_worker}"
    sandbox = make_site(config, {"pid": PID}, now=None)
    id = sandbox.site.enqueue("pid")
    assert sandbox.command("--wait").stderr == ""
    assert sandbox.result(id) != int((sandbox.root / "retired").read_text())
    assert outcomes(sandbox, id) == ["returned"]
