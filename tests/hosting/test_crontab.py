import os
import re
import subprocess
import sys

import pytest

from minutely.hosting import crontab
from minutely.state import ticks
from minutely.system import scheduler
from support import CHECKOUT

pytestmark = pytest.mark.usefixtures("table")

OTHERS = b'MAILTO=""\n# caf\xe9 \r\n\n0 3 * * * backup.sh \'unclosed\n'
NAMES = ["plain", "a b", "50% off", 'it\'s "so"', "a\\\\b\\%c\\", "$(id) `id` #;*", "Öl", "two\nlines\n"]


def command_of(line, cron):
    """What a cron daemon hands to the shell."""
    command = line.split(" ", 5)[5]
    if cron == "busybox":
        return command
    assert "%" not in re.sub(r"\\.", "", command), "an unescaped % ends the command"
    dropped = {"debian": "%\\", "cronie": "%"}[cron]
    return re.sub(r"\\(.)", lambda pair: pair[1] if pair[1] in dropped else pair[0], command)


def run_as_cron(line, cron="debian"):
    return subprocess.run(["/bin/sh", "-c", command_of(line, cron)], env={}, cwd="/", capture_output=True)


def new_site(folder):
    folder.mkdir(parents=True)
    (folder / "tick.toml").write_text("")
    return folder


@pytest.mark.parametrize("cron", ["debian", "cronie", "busybox"])
@pytest.mark.parametrize(
    "word", [*NAMES, "x" * 2000, os.fsdecode(b"\xff")], ids=lambda word: ascii(word[:12])
)
def test_any_word_reaches_the_command(word, cron):
    line = scheduler.line(["/usr/bin/printf", "%s", word], 1, {})
    assert "\n" not in line and len(line.encode()) < 1000
    assert run_as_cron(line, cron).stdout == os.fsencode(word)


@pytest.mark.parametrize("name", [" ".join(NAMES[:-1]), NAMES[-1], "/".join(["x" * 200] * 6)], ids=len)
def test_the_line_ticks_from_an_empty_environment_and_is_found_again(tmp_path, tick, table, name):
    site = new_site(tmp_path / name)
    code, line, _ = tick(site, "crontab", "--install")
    assert (code, table.read_text()) == (0, line)
    if len(name) < 500:  # SQLite itself takes no path of over 512 bytes.
        done = run_as_cron(line.rstrip("\n"))
        assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")
        assert len(ticks.history(str(site / "state")).times) == 1
    assert [entry.words[-1] for entry in crontab.installed(site)] == [str(site)]
    tick(site, "crontab", "--remove")
    assert table.read_text() == "" and not list(tmp_path.glob(".minutely/*"))


def test_an_installed_package_starts_without_a_checkout(tmp_path):
    site = new_site(tmp_path / "site")
    line = scheduler.line([sys.executable, *crontab._START, "--site", str(site)], 1, {})
    assert run_as_cron(line).returncode == 0
    assert ticks.history(str(site / "state")).times


def test_install_and_remove_are_repeatable_and_leave_other_lines(tmp_path, tick, table):
    site, other = new_site(tmp_path / "site"), new_site(tmp_path / "site2")
    kept = OTHERS + f"0 4 * * * /bin/tick --site {site} backup b\n#* * * * * tick --site {site}\n".encode()
    table.write_bytes(kept + f"* * * * * /old/tick --site {site}/ >/dev/null 2>&1".encode())
    others_line = tick(other, "crontab", "--install")[1].encode()
    tick(site, "crontab", "--install")
    for _ in range(2):
        line = tick(site, "crontab", "--install", "--every", "5m")[1].encode()
        assert line.startswith(b"*/5 * * * * ") and table.read_bytes() == kept + line + others_line
    for _ in range(2):
        assert tick(site, "crontab", "--remove")[0] == 0
        assert table.read_bytes() == kept + others_line


def test_printing_changes_nothing(tmp_path, tick, table):
    code, out, errors = tick(new_site(tmp_path / "site"), "crontab", "--every", "1h")
    assert (code, errors, out.count("\n")) == (0, "", 1) and out.startswith("0 * * * * /")
    assert not table.exists()


@pytest.mark.parametrize("option", ["-l", "-"])
def test_a_crontab_that_fails_is_left_alone(tmp_path, tick, table, option):
    table.write_bytes(OTHERS)
    table.with_name(f"table.fault{option}").write_text("crontabs/tester: Permission denied")
    code, out, errors = tick(new_site(tmp_path / "site"), "crontab", "--install")
    assert (code, out, table.read_bytes()) == (1, "", OTHERS) and "Permission denied" in errors


@pytest.mark.parametrize("every", ["7m", "30s", "90s", "2h", "0s", "often"])
def test_an_uneven_interval_is_refused(tmp_path, tick, every):
    assert tick(new_site(tmp_path / "site"), "crontab", "--every", every)[:2] == (2, "")


def test_a_deploys_link_stays_in_the_line(tmp_path):
    link = tmp_path / "current"
    link.symlink_to(new_site(tmp_path / "v1"))
    command = [sys.executable, CHECKOUT / "tick.py", "--site", ".", "crontab"]
    line = subprocess.check_output(command, cwd=link, env={**os.environ, "PWD": str(link)}, text=True)
    assert line.endswith(f"tick.py --site {link}\n")
