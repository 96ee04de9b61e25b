import signal
import subprocess

import pytest

from process_support import (
    JOBS,
    alive,
    kill,
    launch,
    open_gate,
    outcomes,
    processes,
    reaches,
    started,
    supervisor,
)
from support import wait_until

CONFIG = "[services.idle]\ncommand = ['sleep', '300']"


def draining(sandbox, *args):
    """The command, once the worker has been told to claim no more."""
    command = launch(sandbox, *args, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    wait_until(lambda: list((sandbox.site.state / "slots").glob("worker-1.retire*")))
    return command


@pytest.mark.parametrize("supervised", [True, False])
def test_stop_lets_the_running_job_finish_and_starts_no_other(make_site, supervised):
    sandbox = make_site(CONFIG, JOBS)
    held = sandbox.site.enqueue("held", wake=True)
    worker, (service,) = started(sandbox), wait_until(lambda: processes(sandbox, "sleep"))
    if not supervised:
        kill(supervisor(sandbox))
    command = draining(sandbox, "stop", "--drain")
    sandbox.site.enqueue("quick")
    sandbox.command()
    assert alive(worker) and alive(service) and command.poll() is None
    open_gate(sandbox)
    assert command.communicate()[1] == "" and command.returncode == 0
    assert outcomes(sandbox, held) == ["returned"] and sandbox.jobs("quick")[0]["state"] == "waiting"
    assert processes(sandbox) == []


def test_a_job_that_outlasts_the_drain_is_ended_and_the_user_is_told(make_site):
    sandbox = make_site(jobs=JOBS)
    held = sandbox.site.enqueue("held", wake=True)
    started(sandbox)
    assert sandbox.command("stop", "--drain", "soon").returncode == 2 and not sandbox.site.stopped
    assert "did not finish" in sandbox.command("stop", "--drain", "0.3s").stderr
    assert outcomes(sandbox, held) == ["stopped"] and processes(sandbox) == []


def test_restart_drains_and_an_interrupted_one_leaves_the_site_at_work(make_site):
    sandbox = make_site(jobs=JOBS)
    held = sandbox.site.enqueue("held", wake=True)
    started(sandbox)
    command = draining(sandbox, "restart", "--drain", "1m")
    command.send_signal(signal.SIGINT)
    command.communicate()
    reaches(sandbox, sandbox.site.enqueue("quick", wake=True), "done")
    command = launch(sandbox, "restart", "--drain", "1m", stdout=subprocess.PIPE, text=True)
    wait_until((sandbox.site.state / "drain").exists)
    open_gate(sandbox)
    assert command.communicate()[0] == "Restarted.\n" and outcomes(sandbox, held) == ["returned"]
    reaches(sandbox, sandbox.site.enqueue("quick", wake=True), "done")
