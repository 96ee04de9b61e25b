import subprocess
import sys

import pytest

from factory_sites import real_plant
from jobs.factory.reporting import on_demand
from minutely import FileInUse, Site

pytestmark = pytest.mark.windows_only


def test_the_demo(tmp_path):
    folder = tmp_path / "Adébáyọ̀'s demo"
    command = [sys.executable, "-m", "minutely"]
    done = subprocess.run([*command, "factory", "demo", folder], capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stderr
    assert f'--site "{folder}"' in done.stdout
    with Site(folder) as site:
        assert [row[0] for row in site.query("SELECT DISTINCT state FROM jobs")] == ["done"]
        reports = list(site.reports.glob("*/*"))
        assert {path.parent.name for path in reports} == {"incident", "production", "compensation"}
        assert len(reports) == len(list(site.state.glob("outbox/*.eml"))) == 31
    subprocess.run([*command, "--site", folder, "factory", "audit"], check=True)


def test_a_report_that_is_open_delays_nothing_else(make_site, monkeypatch):
    """A file that Python has open is as hard to replace as one that Excel has."""
    plant = real_plant(make_site, now="2027-01-04T05:00", only=["incident"])
    incident = plant.injure("2027-01-04T04:30", cost=100)
    plant.run_until("2027-01-04T10:30")
    with monkeypatch.context() as fault:  # After the file is written, so that the retry must replace it.
        fault.setattr("jobs.workbook.compose", None)
        plant.run_until("2027-01-04T16:30")
    folder = plant.site.reports / "incident"
    with (folder / "2027-01-04_0600.xlsx").open("rb"), (folder / "2027-01-04_1200.xlsx").open("rb"):
        plant.void("incidents", incident)
        plant.run_until("2027-01-04T22:30")
        (waiting,) = plant.box.jobs(state="waiting")
        assert "is open in another program" in waiting["error"] and waiting["attempts"] == 1
        assert len(plant.box.mails()) == 3  # The morning's, its revision, and the evening's.
    plant.run_until("2027-01-04T22:32")
    assert len(plant.box.mails()) == 4 and not plant.differences() and not list(folder.glob(".*"))


def test_a_preview_that_is_open_is_named_as_the_cause(make_site):
    site = real_plant(make_site, now="2027-01-04T07:00", only=["production"]).site
    (report,) = on_demand(site, "production", "2027-01-04", send=False)
    with (site.reports / report.path).open("rb"), pytest.raises(FileInUse, match="such as Excel"):
        on_demand(site, "production", "2027-01-04", send=False)
