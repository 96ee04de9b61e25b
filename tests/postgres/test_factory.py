"""The factory on three hosts, with no shared disk."""

import subprocess
from hashlib import sha256

from jobs import workbook
from jobs.factory.creation import config_text
from process_support import launch

TICKS = ["2027-01-01T00:00:30", "2027-01-05T09:10", "2027-01-17T04:00", "2027-02-01T00:00"]
REPORTS = (
    "SELECT path, period_start, period_end, records, content FROM reports JOIN workbooks ON report_id = id"
)


def reports(host):
    return {row[0]: (*row[1:4], list(workbook.read_records(row[4]))) for row in host.site.stream(REPORTS)}


def test_three_hosts_give_the_reports_of_one(make_site, url):
    config = config_text("UTC", None)
    alone = make_site(config, env={"TICK_DATABASE": ""})
    three = [make_site(config, env={"TICK_DATABASE": url}) for _ in range(3)]
    for now in TICKS:
        for host in (alone, *three):
            host.set_clock(now)
        ticks = [launch(host, "--wait", stderr=subprocess.PIPE) for host in (alone, *three)]
        assert [(tick.communicate()[1], tick.returncode) for tick in ticks] == [(b"", 0)] * 4

    expected = reports(alone)
    assert len(expected) == 126 and reports(three[0]) == expected
    subjects = sorted(mail["Subject"] for host in three for mail in host.mails())
    assert subjects == sorted(mail["Subject"] for mail in alone.mails())
    assert sum(len(list(host.site.reports.glob("*/*"))) for host in three) == 126
    assert {job["attempts"] for job in three[0].jobs()} == {1}
    assert len({job["host"] for job in three[0].jobs()}) > 1

    fourth = make_site(config, now=TICKS[-1], env={"TICK_DATABASE": url})
    for args in (["audit"], ["report", "compensation", "2027-01", "--send"], ["fetch"]):
        assert fourth.command("factory", *args).returncode == 0
    fourth.drain()
    digests = dict(map(tuple, fourth.site.query("SELECT path, sha256 FROM reports")))
    assert {
        path: sha256((fourth.site.reports / path).read_bytes()).hexdigest() for path in digests
    } == digests
    ((attachment,),) = (mail.iter_attachments() for mail in fourth.mails())
    assert sha256(attachment.get_content()).hexdigest() == digests["compensation/2027-01.xlsx"]
