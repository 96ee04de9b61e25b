"""Long outages, killed workers and the factory's reports."""

import json
import os
import re
import shlex
import signal
from base64 import b64decode
from functools import partial

from factory_sites import simulated_plant
from mail_servers import ADDRESSES, HANG, KEY, Reply, SendGridMock, outcomes, problems
from minutely.mail import outbox
from minutely.store import mails
from support import wait_until

ENV = {"SENDGRID_API_KEY": KEY}


def test_an_outage_costs_one_try_a_round_in_bounded_space_and_is_told_once(make_site):
    with SendGridMock() as mock:
        box = make_site(mock.config(), env=ENV)
        mock.usual = lambda _: Reply(503, f"request {len(mock.requests)}")
        with box.site.transaction() as tx:
            ids = [tx.send_mail(f"Mail {number}", "text") for number in range(3)]
        told = []
        for _ in range(30):
            box.drain()
            box.drain()
            told.append(problems(box).get("mail:late"))
            box.advance("11m")
        assert len(mock.requests) == 30
        assert told == [None] * 6 + [told[-1]] * 24 and "503" in told[-1]
        assert [len(outcomes(box, mail_id)) for mail_id in ids] == [mails.TRIES_KEPT_PER_OUTCOME] * 3
        assert box.site.query_one("SELECT count(*) FROM attempts")[0] < 30
        assert {job["attempts"] for job in box.jobs("minutely.mail")} == {0}
        mock.usual = None
        box.drain()
        assert len(mock.accepted) == 3 and problems(box) == {}


def test_mails_that_upset_the_server_do_not_hold_up_the_rest(make_site):
    with SendGridMock() as mock:
        box = make_site(mock.config(), env=ENV)
        mock.usual = lambda payload: Reply(500) if payload["subject"] == "Poison" else None
        for subject in ("Poison", "Poison", "A", "B", "C"):
            box.site.send_mail(subject, "text")
        for _ in range(3):
            box.drain()
            box.advance("11m")
        assert mock.subjects == ["A", "B", "C"]


def test_cancelled_mail_is_not_sent_and_leaves_no_problem(make_site):
    with SendGridMock() as mock:
        box = make_site(mock.config())
        mail_id = box.site.send_mail("Subject", "text")
        box.drain()
        assert "no SendGrid key" in problems(box)["mail:blocked"]
        box.command("cancel", str(box.site.mail(mail_id).job_id))
        assert outbox.summary(box.site)["counts"] == {"waiting": 0, "failed": 1, "sent": 0}
        box.advance("1d")
        box.drain()
        assert problems(box) == {}


def test_unsent_mail_outlives_its_job(make_site):
    box = make_site()
    mail_id = box.site.send_mail("Subject", "text")
    with box.site.transaction() as tx:
        tx.execute("DELETE FROM jobs")
    record = box.site.mail(mail_id)
    assert record.state == "failed"
    box.command(*shlex.split(record.error.partition(": tick ")[2]))
    box.drain()
    assert box.site.mail(mail_id).state == "sent"


def test_a_worker_killed_in_mid_send_is_unknown_and_the_mail_goes_again(make_site):
    with SendGridMock() as mock:
        box = make_site(mock.config(), env=ENV)
        mock.replies = [HANG]
        mail_id = box.site.send_mail("Subject", "text")
        try:
            box.command()
            wait_until(lambda: mock.requests)
            status = json.loads(box.command("status", "--json").stdout)
            [worker] = [process for process in status["processes"] if process["kind"] == "worker"]
            os.kill(worker["pid"], signal.SIGKILL)
            wait_until(lambda: box.site.mail(mail_id).state == "sent")
        finally:
            box.command("stop")
        assert outcomes(box, mail_id) == ["unknown", "sent"]
        assert mock.requests[0] == mock.requests[1]


def test_every_report_arrives_after_two_days_without_a_server(make_site):
    def with_mock(config):
        return re.sub(r"(?ms)^\[mail\]$.*?(?=^\[|\Z)", "", config) + "\n" + mock.config(ADDRESSES + safety)

    def workbooks():
        paths = plant.site.reports.rglob("*.xlsx")
        return {path.name: (path.read_bytes(), path.stat().st_mtime_ns) for path in paths}

    def books():
        return [plant.rows(f"SELECT * FROM {name} ORDER BY id") for name in ("reports", "compensations")]

    safety = '[mail.lists.incident_report]\nto = "safety@example.com"\n'
    with SendGridMock(up=False) as mock:
        plant = simulated_plant(partial(make_site, env=ENV), "2027-03-31T00:00:30", with_mock)
        for _ in range(16):
            plant.box.advance("3h")
            plant.box.drain()
        files, settled = workbooks(), books()
        assert len(files) == 8 + 2 + 1 and settled[1]
        assert outbox.summary(plant.site)["counts"] == {"waiting": 11, "failed": 0, "sent": 0}
        assert "Could not reach" in problems(plant.box)["mail:late"]

        mock.come_up()
        plant.box.advance("11m")
        plant.box.drain()

    arrived = [file for payload in mock.accepted for file in payload["attachments"]]
    contents = sorted(b64decode(file["content"], validate=True) for file in arrived)
    assert contents == sorted(content for content, _ in files.values())
    assert (workbooks(), books()) == (files, settled)
    for payload in mock.accepted:
        reader = "safety" if "Incident Report" in payload["subject"] else "manager"
        assert payload["personalizations"][0]["to"] == [{"email": f"{reader}@example.com"}]
    assert plant.rows("SELECT sum(amount) FROM compensations") == plant.rows(
        "SELECT sum(cost) FROM incidents WHERE occurred_at < ?", plant.at("2027-04-01T00:00")
    )
    assert plant.differences() == [] and problems(plant.box) == {}
