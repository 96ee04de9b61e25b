"""One crontab, run by Debian's cron and then by Minutely."""

import re
import shutil

import pytest

from cron_support import throwaway_account

pytestmark = pytest.mark.skipif(not shutil.which("php"), reason="it needs php")

PROBE = """#!/usr/bin/env php
<?php
$seen = ["args" => $argv, "env" => getenv(), "cwd" => getcwd(), "stdin" => stream_get_contents(STDIN)];
file_put_contents(__DIR__ . "/seen/$argv[1]", json_encode($seen + ["umask" => umask()]) . "\\n", FILE_APPEND);
"""

# The daemon's clock starts just before the new year, when every alias is due.
CRONTAB = (
    r"""# Awkward lines
* * * * * ./probe plain
@hourly ./probe quotes "two words" 'it'\''s' "say \"hi\"" '' ~ $LOGNAME *.none # a remark
@yearly ./probe percent 100\% "$(printf '\%s' x)" 'a\\b' 'c\d' e\\\%f
0 0 1 jan * ./probe input%first line%%50\% \n \\% last
  0,30	0-6/2  * * *	./probe ended-input%one%
GREETING = "  hello # world "
LITERAL=$HOME/bin:~/x `id`
QUOTED='single'
LOGNAME=another
@daily ./probe variables "$GREETING" $QUOTED; echo "told: $GREETING"; echo also this >&2
@monthly ./probe fails; echo 'billing is broken' >&2; exit 1
SHELL=/bin/bash
GREETING=Grüße ☃
*/5 * * * * [[ -n $BASH_VERSION ]] && ./probe bash {a,b}c $0 "$GREETING"; printf 'no newline'
PATH=/usr/bin:/bin:{home}
* * * * * cd seen && probe path '[triggers.x]' '"""
    r""""" = {}' > /dev/null 2>&1
@midnight probe redirected < /dev/null; echo unseen > /dev/null
@reboot probe boot
MAILTO=ops@example.com
@annually probe other-mail; echo for ops
MAILTO=""
* * * * * probe silenced; echo never told
HOME={home}/seen
CRON_TZ=UTC
*/15 * * * * probe other-home ~
TZ=America/Lima
* * * * * probe zone "$(date +\%z)"
"""
)
LINES = 15


@pytest.fixture
def account():
    with throwaway_account() as made:
        (made.home / "probe").write_text(PROBE)
        (made.home / "probe").chmod(0o755)
        yield made


@pytest.mark.slow
def test_each_command_fares_as_under_cron(account):
    home = account.home
    (home / "table").write_text(CRONTAB.replace("{home}", str(home)), encoding="utf-8")
    account.run("crontab", "table")
    mailed = account.run_cron(lambda: len(list(home.glob("seen/*"))) == LINES)
    under_cron = account.take_seen()
    assert under_cron["input"][0]["stdin"].startswith("first line\n\n50% ") and len(mailed) == 4

    account.tick("init")
    toml, advice = account.tick("crontab", "--import")
    assert len(re.findall(r"Line \d+ \(", advice)) == LINES
    config = home / "site" / "tick.toml"
    config.write_text(f"sandbox = true\n{config.read_text()}{toml}", encoding="utf-8")
    (home / "site" / ".env").write_text("ONLY_FOR_THE_SITE=1\n")
    account.tick("--now", "2026-12-31T23:59:59", "--wait")

    # The move is finished as the manual says, and it is cron again that ticks and that mails.
    line = account.tick("crontab")[0].strip()
    (home / "table").write_text(f"{line} --now 2027-01-01T00:00:01 --wait\n")
    account.run("crontab", "table")
    told = "".join(account.run_cron(lambda: list(account.folder.glob("mail/*.eml"))))
    under_minutely = account.take_seen()
    for runs in under_minutely.values():
        for run in runs:
            run["env"] = {
                key: value for key, value in run["env"].items() if not re.match("TICK_|MINUTELY_", key)
            }
    assert under_minutely == under_cron
    assert "  > billing is broken\n" in told
    outputs = re.findall(r"(?ms)^Job \d+ \([\w-]+\) printed:\n(.*?)(?=^Job \d+ \(|^Problem: |\Z)", told)
    assert sorted(outputs) == sorted(text.removesuffix("\n") + "\n" for text in mailed)
