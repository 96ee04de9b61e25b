import shlex
import subprocess
import sys
import tomllib
from collections import Counter
from datetime import date

import pytest

from jobs import workbook
from minutely import Site


def run(folder, *command):
    return subprocess.run(command, cwd=folder, capture_output=True, encoding="utf-8", check=False)


def tick(folder, *words, status=0):
    done = run(folder, sys.executable, "-m", "minutely", *words)
    assert done.returncode == status, done.stdout + done.stderr
    return done


@pytest.mark.slow
def test_january_gives_the_right_counts(tmp_path):
    tick(tmp_path, "--site", "plant", "factory", "init", "--simulate", "--timezone", "UTC")
    for now in ("2027-01-01T00:00:30", "2027-02-01T00:00", "2027-02-01T00:00"):
        tick(tmp_path, "--site", "plant", "--now", now, "--wait")
    site = Site(tmp_path / "plant")
    jobs = site.query("SELECT name, state FROM jobs WHERE name NOT LIKE 'minutely.%'")
    assert Counter(map(tuple, jobs)) == {
        ("production_report", "done"): 25,
        ("incident_report", "done"): 100,
        ("compensation_report", "done"): 1,
        ("simulate_production", "done"): 400,
        ("simulate_incidents", "done"): 400,
    }
    assert len(list(site.state.glob("outbox/*.eml"))) == len(list(site.reports.glob("*/*"))) == 126

    def rows(kind):
        return [row for path in site.reports.glob(f"{kind}/*") for row in workbook.read_records(path)]

    for kind, table, record in (("production", "production", 3), ("incident", "incidents", 6)):
        stored = [row[0] for row in site.query(f"SELECT id FROM {table} ORDER BY id")]
        assert sorted(int(row[record]) for row in rows(kind)) == stored
    assert sum(row[2] for row in rows("compensation")) == site.query("SELECT sum(cost) FROM incidents")[0][0]


def test_a_real_site_starts_on_the_day_it_is_made_and_is_no_sandbox(tmp_path):
    init = ["--site", "a/b", "--now", "2027-03-04T23:30Z", "factory", "init", "--timezone", "Africa/Lagos"]
    tick(tmp_path, *init)
    config = tomllib.loads((tmp_path / "a/b/tick.toml").read_text(encoding="utf-8"))
    assert (config["factory"]["since"], config["sandbox"]) == (date(2027, 3, 5), False)
    assert not any(name.startswith("simulate") for name in config["triggers"])
    assert "tick.toml" in tick(tmp_path, *init, status=2).stderr


@pytest.mark.slow
def test_the_demo_runs_twice_and_its_suggestions_work(tmp_path):
    first = tick(tmp_path, "factory", "demo").stdout
    suggestions = [shlex.split(line, comments=True) for line in first.splitlines() if "--now" in line]
    assert [run(tmp_path, *command).returncode for command in suggestions] == [0] * 5
    assert (tmp_path / "demo/reports/incident/2027-01-25_0000_r2.xlsx").is_file()
    (tmp_path / "demo/jobs/mine.py").write_text("", encoding="utf-8")
    assert tick(tmp_path, "factory", "demo").stdout == first
    assert len(list(tmp_path.glob("demo/reports/*/*.xlsx"))) == 31
    assert (tmp_path / "demo/jobs/mine.py").exists()


def test_the_demo_leaves_any_other_folder_alone(tmp_path):
    (tmp_path / "reports").mkdir()
    assert "is not a demo" in tick(tmp_path, "factory", "demo", ".", status=2).stderr
    assert [path.name for path in tmp_path.iterdir()] == ["reports"]


def test_a_kind_may_be_singular_or_plural(tmp_path):
    tick(tmp_path, "factory", "init", "--timezone", "UTC")
    (tmp_path / "in.csv").write_text("time,type\n2020-01-06 07:00,Spill\n", encoding="utf-8")
    assert "1 added" in tick(tmp_path, "factory", "import", "incident", "in.csv").stdout
    assert "2020-01-06_0600" in tick(tmp_path, "factory", "report", "incidents", "2020-01-06").stdout
    assert "voided" in tick(tmp_path, "factory", "void", "incident", "1").stdout
