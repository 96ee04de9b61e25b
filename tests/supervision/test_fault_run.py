"""A short fault run, and proof that its checks can fail. `make chaos` is the full one."""

import os
import re
import subprocess
import sys
from math import inf
from pathlib import Path

import pytest

from support import CHECKOUT

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the fault run reads /proc")


@pytest.fixture
def checks(monkeypatch):
    monkeypatch.syspath_prepend(CHECKOUT / "benchmarks")
    import fault_checks

    return fault_checks


@pytest.mark.slow
def test_short_faults_break_no_promise(tmp_path):
    command = [sys.executable, CHECKOUT / "benchmarks" / "fault_run.py", "--quick", "--faults", "7"]
    env = os.environ | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True, process_group=0) as run:
        try:
            output = run.stdout.read()
            run.wait()
        finally:
            run.terminate()  # A kill would leave its sites running.
    assert run.returncode == 0, output
    assert re.search(r"^faults: 7, of which [34] under", output, re.MULTILINE)
    assert len(re.findall(r"^(  |skipped: )\w", output, re.MULTILINE)) == 7
    assert list(tmp_path.iterdir()) == []
    assert str(tmp_path) not in Path("/proc/mounts").read_text()


def judge(checks, *, said=((40, "Problem: locked"),), looks=(), runs=((1, 131),), **changes):
    """One job is due as a fault of 130 seconds begins. Gives the cases that fail any check."""
    times = {"began": 0, "lifting": 130, "lifted": 130, "finished": 135, "well": 140}
    episode = checks.Episode("held lock", due={1: 0}, **{"of_the_host": True} | times | changes)
    episode.said = [checks.Line(*line) for line in said]
    episode.looks = [checks.Look(at, at + 1, healthy) for at, healthy in looks]
    episode.notes = [checks.Note("start", 1, attempt, at) for attempt, at in runs]
    episode.notes.append(checks.Note("end", 1, runs[-1][0], runs[-1][1] + 0.5))
    return [case for cases in checks.breaches(episode).values() for case in cases]


@pytest.mark.parametrize(
    "story",
    [
        {"looks": [(25, True), (50, False), (125, False), (136, True)]},
        {"said": [], "runs": [(1, 20)], "finished": 21},
        {"said": [(40, "Problem: a"), (70, "Problem: b"), (70, "Cleared: a"), (136, "Cleared: b")]},
        {"said": [(40, "Problem: a"), (41, "Cleared: one from before the fault")]},
        {"runs": [(1, -1), (1, 131), (2, 132), (3, 133)]},
    ],
)
def test_what_the_promises_allow_is_no_breach(checks, story):
    assert judge(checks, **story) == []


@pytest.mark.parametrize(
    ("story", "breach"),
    [
        ({"said": []}, "no alert"),
        ({"said": [(-5, "Problem: another"), (121, "Problem: locked")]}, "no alert"),
        ({"said": [], "runs": [(1, 20)], "finished": 21, "failed": 21}, "no alert"),
        ({"looks": [(125, True)]}, "no job done for 125 s"),
        ({"looks": [(70, True)]}, "since it told a problem"),
        ({"looks": [(137, True)], "failed": 136}, "with a failed job"),
        ({"said": [(40, "Problem: locked"), (100, "Cleared: locked")]}, "cleared it 100 s after"),
        ({"runs": [(1, 131), (2, 132), (3, 133), (4, 134)]}, "4 attempts of 3"),
        ({"runs": [(1, -1), (1, 131)], "of_the_host": False}, "no fault of the host"),
        ({"runs": [(1, 131), (1, 132)]}, "no fault of the host"),
        ({"runs": [(1, -1), (1, 5), (1, 131)]}, "while the fault lasted"),
        ({"finished": inf, "well": inf}, "work is left"),
        ({"well": inf}, "not cleared"),
    ],
)
def test_each_breach_is_noticed(checks, story, breach):
    (case,) = judge(checks, **story)
    assert breach in case
