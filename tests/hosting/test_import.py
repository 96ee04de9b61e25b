import random
import re
import subprocess
import sys
import tomllib

import pytest

from minutely.hosting import crontab
from minutely.hosting.importer import Import, commands, reading
from minutely.system import scheduler
from support import CHECKOUT


def tables(*lines):
    return tomllib.loads(Import(lines, None).toml).get("triggers", {})


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("cd /var/www && /usr/bin/php8.2 artisan schedule:run >> /dev/null 2>&1", "artisan-schedule-run"),
        ("wget -q -O - https://me:pw@example.com/wp-cron.php?key=s3cret", "wp-cron"),
        ("curl -fsS https://hc.example.com/ping/s3cret", "curl-hc-example-com"),
        ("flock -n /tmp/b.lock nice -n 10 LANG=C ~/bin/Night_Backup.sh --full", "night-backup"),
        ("bash -c 'mysqldump shop | gzip > x.gz'", "mysqldump"),
        ("test -x a && '/home/my site/ölwechsel.php'", "ölwechsel"),
        ("echo 'unclosed", "echo"),
        ("> log", "command"),
    ],
)
def test_names(command, name):
    assert list(tables(f"@daily {command}", f"@weekly {command}")) == [name, f"{name}-2"]


@pytest.mark.parametrize(
    ("text", "debian", "command", "stdin"),
    [
        (r"date +\%F", True, "date +%F", ""),
        (r"mail me%Dear,%%100\% \n", True, "mail me", "Dear,\n\n100% \\n\n"),
        (r"a\\b\\%c%", True, "a\\b\\", "c\n"),
        (r"a\\b\%", False, r"a\\b%", ""),
    ],
)
def test_percent_signs(text, debian, command, stdin):
    (line,) = reading.read([f"* * * * * {text}"], debian)
    assert (line.command, line.stdin) == (command, stdin)


def test_each_line_has_the_variables_above_it(monkeypatch):
    monkeypatch.setenv("TZ", "America/Chicago")
    script = "from minutely.hosting.importer import Import; print(Import(['@daily a'], None).toml)"
    assert 'timezone = "America/Chicago"' in subprocess.check_output(
        [sys.executable, "-c", script], text=True
    )
    a, b = tables(
        "@daily a", " X = ' $y' \r", 'MAILTO=""', "CRON_TZ=Asia/Tokyo", "HOME=/srv", "0\t3 * * mon  b\r"
    ).values()
    assert ("X" in a["env"], a["tell"], a["cwd"]) == (False, "output", "~")
    assert (b["env"]["X"], b["tell"], b["cwd"], b["timezone"]) == (" $y", "failure", "/srv", "Asia/Tokyo")
    assert (b["cron"], b["command"], b["attempts"], b["timeout"]) == ("0 3 * * mon", "b", 1, "never")


def test_users_text_stays_text():
    chance = random.Random(1)
    pieces = [
        '"',
        "'",
        '"""',
        "\\n",
        "\x1b",
        "\r",
        "\x7f",
        "\x85",
        "\u2028",
        "é😀",
        "[x]",
        "#",
        "}",
        "\t",
        " = ",
    ]
    for _ in range(200):
        text = "a" + "".join(chance.choices(pieces, k=6)) + "z"
        parsed = tomllib.loads(Import([f"# {text}", f"V.é={text}", f"@daily {text}%{text}"], None).toml)
        (table,) = parsed.pop("triggers").values()
        assert (table["command"], table["stdin"], table["env"]["V.é"], parsed) == (
            text,
            f"{text}\n",
            text,
            {},
        )


def test_lines_that_tick_are_left_to_cron(tmp_path, table):
    ticks = [
        crontab.line(tmp_path),
        scheduler.line(
            [sys.executable, "-P", "-c", "import minutely.__main__", "--site", "/s"], 5, {"A": "b"}
        ),
        scheduler.line(["tick", "--site", "x" * 2000], 1, {}),
        "* * * * * cd ~/site && .venv/bin/tick 2>&1 | logger",
        "* * * * * python3 -m minutely --site ~/other --wait --for 50s",
        "@daily tick --site ~/site restart",
    ]
    assert list(tables(*ticks, "@daily tick --site ~/site backup b.zip")) == ["tick-backup"]
    assert not commands.is_tick("echo tick")


def test_what_cannot_be_carried_is_named_by_line_and_the_rest_works(make_site, tick, table):
    sandbox = make_site("[jobs.backup]\ncommand = 'true'")
    before = (
        b"# caf\xe9\n0 3 * * * ./backup.sh\n61 * * * * a\n0 0 31 2 * b\nnonsense\n@daily caf\xe9\n"
        b'@daily root run-parts\n@reboot ./server &\nMAILTO=""\nCRON_TZ=Mars/Base\n@daily c\n'
    )
    table.write_bytes(before)
    code, toml, said = tick(sandbox, "crontab", "--import")
    assert code == 0 and table.read_bytes() == before and "# caf" in toml
    assert re.findall(r"Line (\d+) cannot", said) == ["3", "4", "5", "6", "7", "11"]
    assert re.findall(r"Line (\d+) \((.*)\):", said) == [("2", "backup-2"), ("8", "server")]
    for words in ("No overlap", "Catch-up", "At most 2", "Line 8 seems to leave", "no output or alert"):
        assert words in said
    with open(sandbox.root / "tick.toml", "a") as file:
        file.write(toml)
    assert "backup-2" in tick(sandbox, "schedule")[1]
    _, again, said = tick(sandbox, "crontab", "--import", table)
    assert "[triggers" not in again and "Line 2 is in tick.toml already" in said


def test_no_site_no_crontab_and_a_wrong_file(tmp_path, tick):
    code, toml, said = tick(tmp_path, "crontab", "--import")
    assert (code, toml) == (0, "") and "no line to import" in said
    (tmp_path / "wide").write_text("@daily a", encoding="utf-16")
    assert "wide is not a crontab" in tick(tmp_path, "crontab", "--import", tmp_path / "wide")[2]
    assert tick(tmp_path, "crontab", "--import", "--install")[0] == 2


def test_the_page_on_moving_a_crontab(make_site, tick, table):
    page = (CHECKOUT / "docs" / "from-cron.md").read_text(encoding="utf-8")
    table.write_text(re.search(r"(?s)```crontab\n(.*?)```", page)[1])
    shown = tomllib.loads(re.search(r"(?s)```toml\n(.*?)```", page)[1])["triggers"]["invoices"]
    made = tomllib.loads(tick(make_site(), "crontab", "--import")[1])["triggers"]
    assert list(made) == ["wp-cron", "invoices", "mysqldump"]
    of_the_host = {"timezone": None, "env": None}
    assert made["invoices"] | of_the_host == shown | of_the_host


def test_comments_alone_are_not_printed():
    assert Import(["# Nightly", "61 * * * * backup"], None).toml == ""
