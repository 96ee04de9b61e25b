"""The pages on work in steps and on schedules made at run time do what they say."""

import re
import subprocess
import sys

from minutely import Progress
from support import CHECKOUT


def examples(page):
    return re.findall(r"(?s)```python\n(.*?)```", (CHECKOUT / "docs" / page).read_text(encoding="utf-8"))


def test_the_export_the_digests_and_the_import(make_site, capsys):
    export, app, load = examples("steps.md")
    box = make_site(jobs={"export": export, "load": load}, now=None)
    subprocess.run([sys.executable, "-c", app], cwd=box.root, check=True)
    site = box.site
    box.set_clock(site.now())
    box.drain()
    report = site.reports / box.result(101)
    assert report.read_text().splitlines() == [f"order {n}" for n in range(1000)]
    assert site.job(101).progress == Progress(100, 100, "merging")

    hours = [site.preview(each.name)[0].due for each in site.schedules()]
    assert [(due.hour, str(due.tzinfo)) for due in hours] == [(8, "Asia/Tokyo"), (18, "America/Chicago")]
    for count, due in enumerate(sorted(hours), 1):
        box.set_clock(due)
        box.drain()
        assert len(box.jobs("digest", "done")) == count
    assert {mail["To"] for mail in box.mails()} == {"user7@example.com", "user8@example.com"}

    with site.transaction() as tx:
        tx.execute("CREATE TABLE orders (line TEXT)")
        tx.enqueue("load", {"path": str(report)})
    box.drain()
    assert tuple(site.query_one("SELECT count(*), count(DISTINCT line) FROM orders")) == (1000, 1000)

    exec(examples("run-time-schedules.md")[0], {"site": site})
    assert capsys.readouterr().out.startswith("digest:7 0 8 * * * 20")
    assert [each.name for each in site.schedules()] == ["digest:8"]
