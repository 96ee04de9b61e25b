import errno
import os
import signal
import stat
import subprocess
import sys
import tracemalloc
from pathlib import Path
from zipfile import ZipFile

import pytest
from openpyxl import Workbook, load_workbook

import workbook_samples
from jobs.workbook import read_records, write
from minutely import MinutelyError, Unavailable
from workbook_samples import NOON, crowded_report, incident_report, one_column

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals, limits and permissions")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "reports" / "report.xlsx"


@pytest.fixture
def elsewhere(path, tmp_path):
    """Runs code in another process, which has `path`, the samples and a temporary folder of its own."""

    def run(code, **environment):
        (tmp_path / "tmp").mkdir()
        start = (
            f"import os, pathlib, sys; sys.path.append({str(Path(workbook_samples.__file__).parent)!r})\n"
            "from workbook_samples import *; from jobs.workbook import write\n"
            f"path = pathlib.Path({str(path)!r})\n"
        )
        environment = os.environ | environment | {"TMPDIR": str(tmp_path / "tmp")}
        command = [sys.executable, "-c", start + code]
        return subprocess.run(command, env=environment, capture_output=True, encoding="utf-8")

    return run


def test_the_same_content_gives_the_same_bytes_in_any_process_at_any_time(path, elsewhere):
    write(crowded_report(), path)
    first = path.read_bytes()
    done = elsewhere("write(crowded_report(), path)", PYTHONHASHSEED="7", TZ="Asia/Tokyo")
    assert (done.returncode, done.stderr) == (0, "")
    assert path.read_bytes() == first
    with ZipFile(path) as archive:
        assert {entry.date_time[0] for entry in archive.infolist()} == {1980}
    assert load_workbook(path).properties.modified.year == 1980


@posix_only
def test_the_file_and_its_new_folder_are_private(path):
    write(incident_report(), path)
    assert [stat.S_IMODE(each.stat().st_mode) for each in (path, path.parent)] == [0o600, 0o700]
    assert os.listdir(path.parent) == [path.name]


def test_a_failing_source_leaves_the_earlier_file_alone(path):
    def rows():
        yield NOON, "Burn", "Employee 1", 30, 1
        raise LookupError

    write(incident_report(), path)
    before = path.read_bytes()
    with pytest.raises(LookupError):
        write(incident_report(rows=rows()), path)
    assert path.read_bytes() == before
    assert os.listdir(path.parent) == [path.name]


@posix_only
def test_a_kill_leaves_only_a_file_that_the_engine_tidies_away(path, tmp_path, elsewhere):
    done = elsewhere(
        "os.fsync = lambda _: os.kill(os.getpid(), 9)\nwrite(one_column('text', ['a' * 50] * 12_000), path)"
    )
    assert done.returncode == -signal.SIGKILL
    (left,) = path.parent.iterdir()
    assert left.match(".*.tmp")
    assert not os.listdir(tmp_path / "tmp")


@posix_only
@pytest.mark.parametrize("rows", [1, 12_000], ids=["while packing", "while streaming"])
def test_a_disk_without_room_is_an_error_in_words_and_leaves_nothing(path, tmp_path, elsewhere, rows):
    done = elsewhere(
        "import minutely, resource; resource.setrlimit(resource.RLIMIT_FSIZE, (4000, 4000))\n"
        f"try: write(one_column('text', ['a' * 50] * {rows}), path)\n"
        "except minutely.MinutelyError as error: print(error)"
    )
    assert (done.stdout, done.stderr) == (f"{path} cannot be written: File too large.\n", "")
    assert not [each for each in tmp_path.rglob("*") if each.is_file()]


def test_memory_does_not_grow_with_the_rows(path):
    def peak(count):
        tracemalloc.start()
        try:
            write(one_column("text", [])._replace(rows=((f"{n:0400}",) for n in range(count))), path)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    write(incident_report(), path)
    assert peak(12_000) < 1.5 * peak(3_000)


def test_cells_changed_by_hand_read_back_changed(path):
    write(incident_report(), path)
    book = load_workbook(path)
    book["Records"]["E2"], book["Records"]["E3"] = 50_000.074, "=1-1"
    book.save(path)
    assert [row[-1] for row in read_records(path)] == [5_000_007.4, "=1-1"]


def test_a_file_that_is_no_report_is_named_with_the_cause(path):
    with pytest.raises(MinutelyError, match=r"report\.xlsx cannot be read: No such file"):
        list(read_records(path))
    write(incident_report(), path)
    with pytest.raises(MinutelyError, match="The workbook is damaged"):
        list(read_records(path.read_bytes()[:3000]))
    Workbook().save(path)
    with pytest.raises(MinutelyError, match=r"report\.xlsx .* no sheet named Records"):
        list(read_records(path))


def test_a_full_disk_is_the_hosts_trouble_and_not_the_jobs(path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(Unavailable, match="No space left"):
        write(incident_report(), path)
    assert not os.listdir(path.parent)
