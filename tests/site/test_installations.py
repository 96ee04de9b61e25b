"""A site that is opened by one installation after another, while both exist."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import minutely

APP = """
from minutely import App, Migration
app = App("stock", migrations=[Migration(name, [f"CREATE TABLE {name} (n INTEGER)"]) for name in %r])
"""


def install(folder, tables):
    shutil.copytree(Path(minutely.__file__).parent, folder / "minutely")
    (folder / "plugins").mkdir()
    (folder / "plugins" / "stock.py").write_text(APP % tables)
    return folder


def count(installation, site, table):
    """Read the table with that installation, and return the plan that is stored afterwards."""
    code = (
        f"from minutely import Site; print(Site({str(site)!r}).query('SELECT count(*) FROM {table}')[0][0])"
    )
    env = os.environ | {"PYTHONPATH": str(installation), "TICK_DATABASE": ""}
    done = subprocess.run([sys.executable, "-P", "-c", code], env=env, capture_output=True, text=True)
    assert done.stdout == "0\n", done.stderr
    return (site / "state" / "plan.json").read_bytes()


def test_only_an_installation_with_other_code_surveys_again(tmp_path):
    site, old = tmp_path / "site", install(tmp_path / "old", ["a"])
    site.mkdir()
    (site / "tick.toml").write_text('apps = ["plugins.stock"]')
    first = count(old, site, "a")

    assert count(install(tmp_path / "twin", ["a"]), site, "a") == first

    new = install(tmp_path / "new", ["a", "b"])
    second = count(new, site, "b")
    assert second != first
    assert count(new, site, "b") == second

    newer = install(tmp_path / "newer", ["a", "b"])
    with open(newer / "minutely" / "times.py", "a") as file:
        file.write("# another release\n")
    assert count(newer, site, "b") != second
