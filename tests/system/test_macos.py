"""What is done for macOS, as far as Linux can stand in for it."""

import ctypes
import fcntl
import os
import subprocess
import sys
from types import SimpleNamespace

import psutil
import pytest

from minutely.hosting.doctor import host
from minutely.system import files, identity, spawning
from minutely.system.process import TOKEN, Process

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="simulates macOS on Linux")


@pytest.fixture
def macos(monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")


def test_a_clock_step_does_not_make_a_process_another(macos, monkeypatch):
    before, created, booted = identity.find(os.getpid()), psutil.Process().create_time(), psutil.boot_time()
    monkeypatch.setattr(psutil._psplatform, "boot_time", lambda: booted + 3600)
    assert psutil.Process().create_time() != created
    assert identity.find(os.getpid()) == before


def test_a_boot_is_known_by_its_session_id(macos, monkeypatch):
    def sysctlbyname(name, value, *_):
        value.value = {b"kern.bootsessionuuid": b"A-UUID"}[name]

    monkeypatch.setattr(ctypes, "CDLL", lambda _: SimpleNamespace(sysctlbyname=sysctlbyname))
    assert identity.here.__wrapped__().boot == "A-UUID"


def test_a_finished_file_is_flushed_from_the_drives_cache(macos, monkeypatch, tmp_path):
    asked = []
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", lambda _, command: asked.append(command))
    (tmp_path / "draft").touch()
    files.put_in_place(tmp_path / "draft", tmp_path / "report")
    assert asked == [51]


@pytest.mark.sqlite_only
def test_so_is_a_commit(make_site):
    assert make_site().site.query_one("PRAGMA fullfsync")[0] == 1


def test_children_find_homebrews_programs(macos):
    assert "/opt/homebrew/bin" in spawning.base_environment()["PATH"].split(":")


@pytest.mark.parametrize(("folder", "warned"), [("Documents", True), ("Projects", False)])
def test_the_doctor_knows_where_cron_cannot_read(macos, monkeypatch, tmp_path, folder, warned):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert ("Full Disk Access" in str(list(host.disk_kind(tmp_path / folder / "site")))) == warned


def test_a_family_is_found_through_psutil(monkeypatch, tmp_path):
    script = "env -i sleep 300 & echo $!; wait"
    with subprocess.Popen(["sh", "-c", script], env={TOKEN: "ours"}, stdout=subprocess.PIPE) as shell:
        child = psutil.Process(int(shell.stdout.readline()))
        try:
            monkeypatch.setattr(sys, "platform", "darwin")
            family = identity.family(Process(0, 0), "ours", [], [], False)
            assert {member.pid for member in family} == {shell.pid, child.pid}
            with open(tmp_path / "open", "w") as file:
                assert file.name in identity.open_files()
        finally:
            child.kill()
