"""What every system's implementation must do. These run on Linux too."""

import os
import subprocess
import sys
import threading
from contextlib import closing

import pytest

from minutely.system import access, bell, files, spawning
from minutely.system.locks import Lock
from support import wait_until


def is_free(path):
    with Lock(path) as lock:
        return lock.take()


def test_a_lock_is_never_free_between_parent_and_child(tmp_path):
    path = tmp_path / "slot.lock"
    with Lock(path) as lock:
        assert lock.take() and not is_free(path)
        command, env = [sys.executable, "-c", "import time; time.sleep(300)"], spawning.base_environment()
        child = spawning.spawn(command, cwd=tmp_path, env=env, log=tmp_path / "log", lock=lock)
    try:
        assert not is_free(path)
    finally:
        child.kill()
        child.wait()
    wait_until(lambda: is_free(path))


def test_a_ring_wakes_and_tells_whether_anyone_listens(tmp_path, monkeypatch):
    path = str(tmp_path / "some.bell")
    assert not bell.ring(path)
    monkeypatch.chdir(tmp_path)
    with closing(bell.Bell(path)) as listener:
        assert not listener.wait(0)
        assert bell.ring("./some.bell") and not bell.ring(str(tmp_path / "other.bell"))
        assert listener.wait(30) and not listener.wait(0)
    assert not bell.ring(path)


def test_the_end_of_a_child_wakes_its_parent(tmp_path):
    with closing(bell.Bell(str(tmp_path / "some.bell"))) as listener:
        listener.hear_children()
        command, env = [sys.executable, "-c", "exit(3)"], spawning.base_environment()
        child = spawning.spawn(command, cwd=tmp_path, env=env, log=tmp_path / "log")
        assert listener.wait(30) and spawning.has_ended(child) and not listener.wait(0)
    assert spawning.describe_exit(child.wait()) == "exited with status 3"


@pytest.mark.parametrize("left", [{"record": b"two\n"}, {}])
def test_a_passing_reader_keeps_no_file_from_being_replaced_or_removed(tmp_path, left):
    path = tmp_path / "record"
    files.replace_file(path, b"one\n")
    with path.open("rb") as reader:
        leaving = threading.Timer(0.05, reader.close)
        leaving.start()
        files.replace_file(path, left["record"]) if left else files.remove_file(path)
        leaving.join()
    assert {file.name: files.read_file(file) for file in tmp_path.iterdir()} == left


def test_a_new_site_is_closed_to_other_users(tmp_path):
    (tmp_path / "plain").mkdir()
    subprocess.run([sys.executable, "-m", "minutely", "--site", tmp_path, "init"], check=True)
    readable = [
        name for name in ("plain", ".env", "state", "reports") if access.others_can_read(tmp_path / name)
    ]
    assert set(readable) <= {"plain"} and not access.anyone_can_write(tmp_path / "tick.toml")


@pytest.mark.parametrize("encoding", ["cp1252", "cp437", ""])
def test_any_text_can_be_printed(make_site, encoding):
    source = "from minutely import job\n@job\ndef pay():\n    print('₦500 for Adébáyọ̀')"
    sandbox = make_site(jobs={"pay": source})
    id = sandbox.site.enqueue("pay")
    assert sandbox.command("--wait").returncode == 0
    env = os.environ | {"PYTHONIOENCODING": encoding, "PYTHONUTF8": "0"}
    done = subprocess.run(sandbox.command_line("logs", id), env=env, capture_output=True, check=True)
    expected = "₦500 for Adébáyọ̀".encode(encoding or "utf-8", "backslashreplace")
    assert done.stdout.strip() == expected


def test_zones_need_no_system_database(make_site, monkeypatch):
    monkeypatch.setenv("PYTHONTZPATH", "")
    config = "timezone = 'Europe/Berlin'\n[triggers.night]\ncron = '30 2 * * *'\ncommand = 'exit'"
    done = make_site(config, now="2027-03-27T00:00").command("schedule", "night", "--count", "2", "--json")
    assert "2027-03-27T02:30:00+01:00" in done.stdout and "2027-03-28T03:00:00+02:00" in done.stdout


def test_service_names_cannot_share_a_file(make_site):
    from minutely import ConfigError

    with pytest.raises(ConfigError, match="differ only in case"):
        make_site("[services.web]\ncommand = 'exit'\n[services.Web]\ncommand = 'exit'")
