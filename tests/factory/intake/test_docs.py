"""The examples in the docs, run through the real command as a reader would type them."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from minutely import Site
from minutely.ticking import control
from support import CHECKOUT

DOCS = CHECKOUT / "docs"


def blocks(page, language):
    return re.findall(
        rf"^```{language}\n(.*?)^```", (DOCS / page).read_text("utf-8"), re.DOTALL | re.MULTILINE
    )


def shell(command, folder, status=0):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    variables = {"PATH": path, "HOME": str(folder), "PYTHONUTF8": "1"}
    done = subprocess.run(
        command, shell=True, cwd=folder, env=variables, capture_output=True, encoding="utf-8"
    )
    assert done.returncode == status, f"{command}\n{done.stdout}{done.stderr}"
    return done.stdout + done.stderr


def edit_as_shown(config):
    (shifts,) = [
        line for line in blocks("first-hour.md", "toml")[0].splitlines() if line.startswith("shifts")
    ]
    config.write_text(re.sub("(?m)^shifts = .*", shifts, config.read_text("utf-8")), "utf-8")


@pytest.fixture
def plant(tmp_path):
    yield tmp_path / "plant"
    with Site(tmp_path / "plant") as site:
        control.stop(site)


@pytest.mark.slow
def test_the_first_hour_and_the_reference(tmp_path, plant):
    folder = tmp_path
    steps = "".join(blocks("first-hour.md", "console")).split("$ ")[1:]
    assert len(steps) > 15
    for step in steps:
        command, *expected = step.splitlines()
        if command == "cd plant":
            folder = shutil.copytree(DOCS / "samples", plant, dirs_exist_ok=True)
            os.utime(plant / "incidents.csv", (1e9, 1e9))
            continue
        if command == "nano tick.toml":
            edit_as_shown(plant / "tick.toml")
            continue
        output = shell(command, folder, status=int(any(line.startswith("Error") for line in expected)))
        assert [line for line in expected if line not in output] == [], output

    by_hand = shell("set -e\n" + blocks("recording.md", "sh")[0], plant)
    assert re.findall(r": (\w+)\.$", by_hand, re.MULTILINE) == [*["added"] * 3, "corrected", *["voided"] * 2]

    config = (plant / "tick.toml").read_text("utf-8").replace('[factory.inbox]\npath = "inbox"', "")
    config = config.replace('quiet = "1m"', "") + blocks("inbox.md", "toml")[0]
    (plant / "tick.toml").write_text(config, "utf-8")
    shutil.copy(plant / "production.csv", tmp_path)
    (tmp_path / "example.py").write_text(blocks("recording.md", "python")[0], "utf-8")
    assert shell("python example.py", tmp_path) == "7 0 0\n"
    assert "All agree" in shell("tick factory audit", plant)
