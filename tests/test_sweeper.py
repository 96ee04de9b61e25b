import subprocess
import sys
from pathlib import Path

import psutil

from process_support import alive, lines
from support import wait_until

HANGS = """
import time

def test_hangs(make_site):
    make_site("[services.nap]\\ncommand = 'echo $$ > %s; exec sleep 300'", now=None).command()
    time.sleep(300)
"""


def test_a_test_run_that_is_killed_leaves_no_process(tmp_path):
    (tmp_path / "test_hangs.py").write_text(HANGS % (tmp_path / "pid"))
    options = ["-p", "conftest", "-p", "no:django", "--basetemp", tmp_path / "sites", "--rootdir", tmp_path]
    command = [sys.executable, "-m", "pytest", *options, tmp_path / "test_hangs.py"]
    with subprocess.Popen(command, cwd=Path(__file__).parent) as run:
        try:
            service = psutil.Process(int(wait_until(lambda: lines(tmp_path / "pid"))[0]))
            supervisor = service.ppid()
        finally:
            run.kill()
    wait_until(lambda: not alive(service.pid) and not alive(supervisor))
