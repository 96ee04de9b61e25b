"""A host whose name, zone rules or disks are not what they were."""

import os
import struct
import zoneinfo
from datetime import UTC, datetime

import pytest

from minutely.system import identity
from process_support import JOBS, outcomes, processes, quiet_tick, sabotage, started

RENAMED = """
import os
real = os.uname()
os.uname = lambda: os.uname_result((real[0], "on-another-network", *real[2:]))
"""
NETWORK_MOUNT = """
import psutil
mounts = psutil.disk_partitions
psutil.disk_partitions = lambda all: [*mounts(all), mounts(all)[0]._replace(mountpoint=%r, fstype="nfs")]
"""


def test_a_renamed_host_still_owns_its_processes_and_claims(make_site, monkeypatch, tmp_path):
    box = make_site("[workers]\ngrace = '0.3s'", JOBS, now=None)
    id = box.site.enqueue("held")
    quiet_tick(box)
    started(box)
    sabotage(monkeypatch, tmp_path / "host", RENAMED)
    quiet_tick(box)
    status = box.command("status")
    assert status.returncode == 0 and "on-another-network" not in status.stdout, status.stdout
    assert box.command("stop").returncode == 0
    assert (processes(box, "runner.worker"), outcomes(box, id)) == ([], ["stopped"])


@pytest.mark.parametrize(
    ("change", "name"), [({}, "first"), ({"boot": "another"}, "second"), ({"namespace": "another"}, "second")]
)
def test_a_name_is_kept_for_one_boot_and_no_copy_inherits_it(monkeypatch, tmp_path, change, name):
    first = identity.Place("first", "boot", "namespace")
    monkeypatch.setattr(identity, "here", lambda: first)
    identity.steady_name(tmp_path / "host")
    monkeypatch.setattr(identity, "here", lambda: first._replace(host="second", **change))
    assert identity.steady_name(tmp_path / "host") == name


@pytest.mark.sqlite_only
def test_wal_and_the_doctor_go_by_the_disk_that_the_database_is_on(make_site, monkeypatch, tmp_path):
    (share := tmp_path / "share").mkdir()
    box = make_site()
    sabotage(monkeypatch, tmp_path / "host", NETWORK_MOUNT % str(share))
    assert "wal" in box.command("sql", "PRAGMA journal_mode").stdout
    with open(box.root / ".env", "a") as env:
        env.write(f"TICK_DATABASE={share}/tick.db\n")
    assert "delete" in box.command("sql", "PRAGMA journal_mode").stdout
    assert "tick.db is on a network file system" in " ".join(box.command("doctor").stdout.split())


@pytest.fixture
def publish_zone(monkeypatch, tmp_path):
    def publish(hours):
        counts, only_offset = struct.pack(">6l", 0, 0, 0, 0, 1, 4), struct.pack(">lBB", hours * 3600, 0, 0)
        (tmp_path / "new").write_bytes(b"TZif" + bytes(16) + counts + only_offset + b"ISL\0")
        os.replace(tmp_path / "new", tmp_path / "Isle")

    usual = zoneinfo.TZPATH
    sabotage(monkeypatch, tmp_path / "host", f"import zoneinfo; zoneinfo.reset_tzpath([{str(tmp_path)!r}])")
    zoneinfo.reset_tzpath([tmp_path])
    yield publish
    zoneinfo.reset_tzpath(usual)


def test_new_zone_rules_move_the_next_firing(make_site, publish_zone):
    publish_zone(3)
    box = make_site('timezone = "Isle"\n[triggers.bell]\ncron = "0 12 * * *"\njob = "quick"', JOBS)
    box.tick()
    publish_zone(4)
    box.set_clock(noon := datetime(2027, 1, 4, 8, tzinfo=UTC))
    box.tick()
    assert [job["due_at"] for job in box.jobs()] == [noon.timestamp()]
