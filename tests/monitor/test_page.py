import html
import json
import os
import re
import shutil
import subprocess
from contextlib import suppress

import pytest

from minutely.monitor import health, page

pytestmark = pytest.mark.usefixtures("table")

CONFIG = """
timezone = "Europe/Berlin"
[calendars.plant]
shifts = { day = "06:00-14:00", night = "22:00-06:00" }
[triggers.noon]
cron = "0 12 * * *"
job = "fine"
"""
JOBS = """
from minutely import Fail, job

@job
def fine():
    pass

@job
def invite(name, card):
    raise Fail(f"<script>x()</script> {name!r} at bob@example.com, {card}, key hunter2hunter2 " + "w" * 150)
"""
# Chromium's window has a least width, so the page is measured in a frame.
FRAME = """<iframe style="width:{}px;height:800px;border:0" srcdoc="{}" onload="
const page = this.contentDocument, root = page.documentElement, mark = page.querySelector('path.failed');
document.body.textContent = JSON.stringify({{overflow: root.scrollWidth - root.clientWidth,
  mark: mark.getBoundingClientRect().width, axis: mark.ownerSVGElement.clientWidth / root.clientWidth,
  active: page.querySelectorAll('script, [src], [href]:not([href^=data])').length,
  requests: this.contentWindow.performance.getEntriesByType('resource').length}})"></iframe>"""


@pytest.fixture
def box(make_site):
    box = make_site(CONFIG, {"work": JOBS}, now="2027-03-27T11:00", env={"API_KEY": "hunter2hunter2"})
    box.tick()
    box.site.enqueue("invite", {"name": "Zoë\nQuill", "card": 4111222233334444})
    for moment in ("2027-03-27T12:00", "2027-03-28T12:00"):
        box.set_clock(moment)
        box.drain()
    return box


def test_the_page_shows_the_week_and_keeps_data_out(box, tick, tmp_path):
    file = tmp_path / "status.html"
    assert tick(box, "status", "--html", file)[0] == 1
    text = file.read_text()
    assert all(part in text for part in ("1 problem", "15 shifts", "2 done", "1 failed", "invite"))
    assert not re.search(f"Zoë|Quill|4111|bob@|hunter2|script|Traceback|{re.escape(str(tmp_path))}", text)
    # The week has the spring change, so its last noon is 6 days and 11 hours in.
    assert 'viewBox="0 0 167.0 26"' in text and re.search(r'"done" d="M132 [^"]*M155 ', text)
    assert file.stat().st_mode & 0o777 == 0o644


def test_args_are_shown_when_asked_for_but_no_secret(box, tick, tmp_path):
    tick(box, "status", "--html", file := tmp_path / "status.html", "--args")
    assert "&lt;script&gt;" in file.read_text() and "<script" not in file.read_text()
    assert "4111222233334444" in file.read_text() and "hunter2" not in file.read_text()
    assert file.stat().st_mode & 0o777 == 0o600


def test_no_text_of_a_job_a_module_a_trigger_or_a_mail_server_is_shown(make_site):
    source = """
from minutely import Fail, current, job

class Odd:
    def next_after(self, instant):
        raise ValueError("Private trigger")

    def describe(self):
        return "odd"

@job(attempts=1)
def raises():
    raise KeyError("Private row")

@job
def gives_up():
    raise Fail("Private: reason")

@job
def reports():
    with current().transaction() as tx:
        tx.report_problem("failed Private key", "Private text", "Private cure")

@job(trigger=Odd())
def odd():
    pass
"""
    config = """[mail]
transport = "sendmail"
sender = "a@example.com"
to = "b@example.com"
sendmail_command = ["sh", "-c", "echo Private server; exit 78"]
[jobs.shell]
command = "echo Private output; exit 1"
attempts = 1
"""
    box = make_site(config, {"work": source, "broken": "raise ValueError('Private module')"})
    for name in ("raises", "gives_up", "reports", "shell"):
        box.site.enqueue(name)
    box.site.send_mail("Private subject", "text")
    box.drain()
    public, whole = page.render(box.site), page.render(box.site, args=True)
    assert "Private" not in public and "<pre>KeyError</pre>" in public and "(raises) has failed" in public
    for part in ("trigger", "row", "text", "cure", "server", "module"):
        assert f"Private {part}" in whole


def test_another_file_is_not_overwritten(box, tick):
    assert tick(box, "status", "--html", box.root / "tick.toml")[0] == 2
    assert "[triggers.noon]" in (box.root / "tick.toml").read_text()


def test_a_broken_database_still_gives_a_page(sqlite_site):
    box = sqlite_site()
    box.site.close()
    (box.site.state / "tick.db").write_bytes(b"garbage " * 1000)
    assert "The database cannot be used" in page.render(box.site)
    assert "tick restore" in page.render(box.site, args=True)


def test_the_page_is_bounded(make_site):
    config = "".join(f'[triggers.t{n}]\nevery = "1h"\njob = "fine"\n' for n in range(200))
    box = make_site(config, {"work": JOBS})
    box.tick()
    with box.site.transaction() as tx:
        tx.execute_many(
            "INSERT INTO jobs (name, state, finished_at, error) VALUES (?, 'failed', ?, ?)",
            [(f"name{n}" + "x" * 500, box.site.time() - n * 600, "long " * 1000) for n in range(500)],
        )
    text = page.render(box.site)
    assert len(text) < 60_000 and "and 180 more" in text and "and 488 more" in text


@pytest.mark.parametrize("width", [1280, 360])
@pytest.mark.slow
def test_the_page_fits_a_browser(box, tmp_path, width):
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    frame = tmp_path / "frame.html"
    frame.write_text("<meta charset=utf-8>" + FRAME.format(width, html.escape(page.render(box.site))))
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync --dump-dom"
    flags += " --no-sandbox" if os.geteuid() == 0 else ""
    command = [chromium, *flags.split(), f"--user-data-dir={tmp_path / 'profile'}", frame.as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    seen = json.loads(re.search(r"<body>(\{.*\})", dom)[1])
    assert (seen["overflow"], seen["active"], seen["requests"]) == (0, 0, 0)
    assert seen["mark"] > 1 and seen["axis"] > 0.5


@pytest.mark.parametrize("lost", ["problems", "trigger_skips"])
def test_a_lost_table_never_leaves_a_stale_page_untold(make_site, lost):
    box = make_site(f"{CONFIG}[status]\nhtml = 'status.html'", {"work": JOBS})
    box.tick()
    page.chore(box.site)
    box.site.db.execute(f"ALTER TABLE {lost} RENAME TO gone")
    with suppress(Exception):  # It may have nowhere to note how it went.
        page.chore(box.site)
    if lost == "problems":
        assert "The database cannot be used" in (box.root / "status.html").read_text()
    else:
        assert "cannot be refreshed" in str(health.problems(box.site)["status page"])
