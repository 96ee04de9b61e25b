"""The smtp transport against aiosmtpd, and the sendmail transport against a stand-in."""

import json
import logging
import ssl
import sys

import pytest
from msgspec.structs import astuple

from mail_servers import (
    ADDRESSES,
    HANG_UP,
    KEY,
    PASSWORD,
    TOKEN,
    Sendmail,
    SmtpServer,
    attachments,
    authority_without_key_usage,
    outcomes,
    parsed,
    problems,
    reserved_port,
    traces,
)
from minutely import Attachment
from minutely.store import mails

ENV = {"SMTP_PASSWORD": PASSWORD}
CONTENT = bytes(range(256)) * 600 + b"\r\n.\r\n"
TEXT = "Total: ₦5\n.\nFrom the plant\n"


@pytest.fixture
def server(tmp_path):
    with SmtpServer(tmp_path) as server:
        yield server


@pytest.fixture
def box(make_site, server):
    return make_site(server.config(), env=ENV)


def send_report(box):
    files = [Attachment("März.xlsx", CONTENT, location="reports/März.xlsx")]
    mail_id = box.site.send_mail(
        "März\nBcc: x@example.org", TEXT, attachments=files, to="a@example.com", bcc="hidden@example.com"
    )
    box.drain()
    return mail_id


def assert_is_the_report(content):
    mail = parsed(content)
    assert (mail["Subject"], mail["Bcc"]) == ("März Bcc: x@example.org", None)
    assert b"hidden@example.com" not in content
    assert mail.get_body().get_content().splitlines() == TEXT.splitlines()
    assert attachments(mail) == {"März.xlsx": CONTENT}


@pytest.mark.parametrize(
    ("security", "password"), [("starttls", PASSWORD), ("tls", "pässwört"), ("none", PASSWORD)]
)
def test_a_mail_arrives_whole(make_site, tmp_path, security, password):
    with SmtpServer(tmp_path, security, password=password) as server:
        box = make_site(server.config(), env={"SMTP_PASSWORD": password})
        mail_id = send_report(box)
    [delivery] = server.deliveries
    assert (delivery.sender, delivery.recipients) == (
        "plant@example.com",
        ["a@example.com", "hidden@example.com"],
    )
    assert delivery.encrypted == bool(server.logins) == (security != "none")
    assert_is_the_report(delivery.content)
    assert box.site.mail(mail_id).provider_id == "queued as Q1"


@pytest.mark.parametrize(
    ("serving", "settings", "cure"),
    [
        ({"security": "starttls"}, {"trusted": False}, "is not trusted"),
        ({"security": "tls"}, {"trusted": False}, "is not trusted"),
        ({"security": "starttls", "name": "other.example"}, {}, "is not trusted"),
        ({"security": "none"}, {"security": "starttls"}, "smtp_security"),
        ({"security": "none"}, {"security": "tls"}, "smtp_security"),
        ({"security": "starttls"}, {"security": "none"}, "smtp_user"),
    ],
)
def test_no_password_or_mail_goes_without_verified_tls(make_site, tmp_path, serving, settings, cure):
    with SmtpServer(tmp_path, **serving) as server:
        box = make_site(server.config(**settings), env=ENV)
        mail_id = send_report(box)
    assert (server.logins, server.deliveries) == ([], [])
    assert box.site.mail(mail_id).state == "waiting"
    assert cure in problems(box)["mail:blocked"]


@pytest.mark.parametrize(
    ("step", "answer", "outcome", "state"),
    [
        ("MAIL", "451 4.3.0 Try later", "deferred", "sent"),
        ("MAIL", "553 5.7.1 Sender not owned by user", "blocked", "sent"),
        ("a@example.com", "421 4.3.2 Shutting down", "deferred", "sent"),
        ("DATA", "452 4.3.1 Out of storage", "deferred", "sent"),
        ("DATA", "550 Daily sending quota exceeded", "blocked", "sent"),
        ("DATA", "550 5.4.5 Daily user sending limit exceeded", "blocked", "sent"),
        (
            "DATA",
            "554 5.2.0 STOREDRV.Submission.Exception:SubmissionQuotaExceededException",
            "blocked",
            "sent",
        ),
        ("DATA", "554 5.2.252 SendAsDenied; a is not allowed to send as b", "blocked", "sent"),
        ("DATA", "554 5.7.1 Looks like spam", "refused", "failed"),
        ("DATA", "552 5.7.0 Its content presents a security issue", "refused", "failed"),
    ],
)
def test_each_answer_is_kept_in_the_servers_words(box, server, step, answer, outcome, state):
    server.answers[step] = answer
    mail_id = send_report(box)
    assert outcomes(box, mail_id) == [outcome]
    assert answer in box.site.mail(mail_id).error
    server.answers.clear()
    box.advance("1m")
    box.drain()
    assert box.site.mail(mail_id).state == state


def test_a_lost_reply_is_unknown_and_the_same_mail_goes_again(box, server):
    server.answers["DATA"] = HANG_UP
    mail_id = send_report(box)
    server.answers.clear()
    box.advance("1m")
    box.drain()
    assert outcomes(box, mail_id) == ["unknown", "sent"]
    first, second = server.deliveries
    assert first.content == second.content


@pytest.mark.parametrize(
    ("answer", "outcome", "state"),
    [
        ("554 5.7.1 <unknown[127.0.0.1]>: Client host rejected: Access denied", "blocked", "waiting"),
        ("553 5.7.1 <plant@example.com>: Sender address rejected: not logged in", "blocked", "waiting"),
        ("550 relay not permitted", "blocked", "waiting"),
        ("550 5.4.5 Daily limit", "blocked", "waiting"),
        ("550 Domain a.org has exceeded the max emails per hour (9/9) allowed.", "blocked", "waiting"),
        ("550 Domain a.org has exceeded the max defers and failures per hour", "blocked", "waiting"),
        ('550 Outgoing mail from "a.org" has been suspended.', "blocked", "waiting"),
        ("550 SMTP AUTH is required for message submission on port 587", "blocked", "waiting"),
        ("554 5.7.1 Too many messages from sender in last 60 minutes", "blocked", "waiting"),
        ("550 5.2.1 The user has had too many messages", "rejected", "failed"),
        ("550 This mailbox has been suspended", "rejected", "failed"),
        ("550 5.1.1 User unknown in relay recipient table", "rejected", "failed"),
        ("550 5.4.1 Recipient address rejected: Access denied", "rejected", "failed"),
        ("550 <relay@example.com> is unknown", "rejected", "failed"),
        ("552 Mailbox full", "rejected", "failed"),
        ("450 4.2.0 Sender address rejected: Greylisted", "rejected", "waiting"),
    ],
)
def test_a_fault_of_the_account_is_told_from_one_of_the_recipient(box, server, answer, outcome, state):
    server.answers["manager@example.com"] = answer
    mail_id = box.site.send_mail("Subject", "text")
    box.drain()
    assert (outcomes(box, mail_id), box.site.mail(mail_id).state) == ([outcome], state)
    assert bool(problems(box)) == (outcome == "blocked")


def test_the_reply_to_the_final_dot_is_waited_for(make_site, server):
    server.delay = 1.5
    box = make_site(server.config(f'timeout = "1s"\n{ADDRESSES}'), env=ENV)
    assert outcomes(box, send_report(box)) == ["sent"]


def test_a_server_that_never_answers_gets_three_copies_and_the_user_is_told(box, server):
    server.answers["DATA"] = HANG_UP
    mail_id = send_report(box)
    for _ in range(5):
        box.advance("11m")
        box.drain()
    record = box.site.mail(mail_id)
    assert (len(server.deliveries), record.state) == (3, "failed")
    assert "may have arrived each time" in box.command("status").stdout
    server.answers.clear()
    box.command("retry", str(record.job_id))
    box.drain()
    assert box.site.mail(mail_id).state == "sent"


def test_a_token_comes_from_a_command_at_each_try_and_is_kept_nowhere(make_site, server):
    command = json.dumps([sys.executable, "-S", "-c", "print(open('token').read())"])
    box = make_site(server.config(f"smtp_token_command = {command}\n{ADDRESSES}"))
    mail_id = send_report(box)
    assert "Check mail.smtp_token_command" in problems(box)["mail:blocked"]
    for token, words in [
        ("a stale one", "did not print one token"),
        ("stale-token", "Bad token: *** "),
        (TOKEN, ""),
    ]:
        (box.root / "token").write_text(token)
        box.advance("11m")
        box.drain()
        assert words in (box.site.mail(mail_id).error or "")
        assert token not in traces(box)
    assert outcomes(box, mail_id) == ["blocked"] * 3 + ["sent"]


def test_a_ca_that_is_not_strict_enough_gets_its_own_cure(make_site, tmp_path, monkeypatch):
    def strict(*args, **options):
        """As Python makes it from 3.13 on."""
        context = default(*args, **options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    default = ssl.create_default_context
    with SmtpServer(tmp_path) as server:
        box = make_site(server.config(), env=ENV)
        monkeypatch.setattr(ssl, "create_default_context", strict)
        server.ca_file.write_bytes(authority_without_key_usage())
        send_report(box)
    assert "RFC 5280" in problems(box)["mail:blocked"]


def test_a_server_that_never_greets_times_out(make_site):
    with reserved_port() as silent:
        silent.listen()
        where = f'smtp_host = "127.0.0.1"\nsmtp_port = {silent.getsockname()[1]}\n'
        box = make_site(f'[mail]\ntransport = "smtp"\ntimeout = "100ms"\n{where}{ADDRESSES}')
        mail_id = send_report(box)
    assert outcomes(box, mail_id) == ["deferred"]
    assert "timed out" in box.site.mail(mail_id).error


def test_those_who_have_a_partly_refused_mail_do_not_get_it_again(make_site, server):
    config = 'sender = "plant@example.com"\nto = ["good@example.com", "busy@example.com", "{}@example.com"]'
    box = make_site(server.config(config.format("tpyo")), env=ENV)
    server.answers = {"busy@example.com": "450 Greylisted", "tpyo@example.com": "550 No such user"}
    mail_id = box.site.send_mail("Subject", "text")
    box.drain()
    assert sorted(map(astuple, mails.recipients(box.site.db, mail_id))) == [
        ("busy@example.com", "deferred", "450 Greylisted"),
        ("good@example.com", "accepted", ""),
        ("tpyo@example.com", "refused", "550 No such user"),
    ]
    del server.answers["busy@example.com"]
    box.advance("1m")
    box.drain()
    record = box.site.mail(mail_id)
    assert record.state == "failed" and "tpyo@example.com: 550 No such user" in record.error

    box.configure(server.config(config.format("typo")))
    box.command("retry", str(record.job_id))
    box.drain()
    assert box.site.mail(mail_id).state == "sent"
    got = [delivery.recipients for delivery in server.deliveries]
    assert got == [["good@example.com"], ["busy@example.com"], ["typo@example.com"]]


def test_one_busy_mailbox_holds_up_no_other_mail(box, server):
    server.answers["busy@example.com"] = "452 Mailbox full"
    busy = box.site.send_mail("Subject", "text", to="busy@example.com")
    other = box.site.send_mail("Subject", "text")
    box.drain()
    assert (outcomes(box, busy), outcomes(box, other)) == (["rejected"], ["sent"])
    box.advance("61m")
    box.drain()
    assert "452 Mailbox full" in problems(box)["mail:late"]


def test_a_report_over_the_servers_size_limit_is_pointed_to(make_site, tmp_path):
    with SmtpServer(tmp_path, size=10_000) as server:
        send_report(make_site(server.config(), env=ENV))
    [delivery] = server.deliveries
    assert "It is at reports/März.xlsx" in parsed(delivery.content).get_content()


def test_the_password_is_nowhere_after_every_kind_of_failure(box, server, caplog, capfd):
    caplog.set_level(logging.DEBUG)
    caplog.set_level(logging.CRITICAL, "mail.log")  # the server's own log
    caplog.handler.setLevel(logging.DEBUG)
    server.password = "another"
    mail_id = send_report(box)
    assert "Wrong password: ***" in problems(box)["mail:blocked"]
    run = box.command("mail", "test")
    assert run.returncode == 1 and "SMTP_PASSWORD in .env" in run.stderr
    server.password = PASSWORD
    for answers in [
        {"MAIL": f"451 {PASSWORD}"},
        {"MAIL": f"550 {PASSWORD}"},
        {"DATA": HANG_UP},
        {"a@example.com": f"450 {PASSWORD}"},
        {"DATA": f"554 {PASSWORD}"},
    ]:
        assert PASSWORD not in traces(box)
        server.answers = answers
        box.advance("11m")
        box.drain()
    assert outcomes(box, mail_id) == ["blocked", "deferred", "blocked", "unknown", "sent", "refused"]
    assert PASSWORD not in "".join([caplog.text, *capfd.readouterr(), run.stdout, run.stderr, traces(box)])


def test_sendmail_gets_the_whole_mail_and_no_secret(make_site, tmp_path, monkeypatch):
    monkeypatch.setenv("SMTP_PASSWORD", PASSWORD)
    monkeypatch.setenv("SENDGRID_API_KEY", KEY)
    sendmail = Sendmail(tmp_path)
    send_report(make_site(sendmail.config()))
    [call] = sendmail.calls
    assert call["arguments"] == ["-i", "-f", "plant@example.com", "a@example.com", "hidden@example.com"]
    assert "\r" not in call["content"]
    assert_is_the_report(call["content"].encode())
    assert not {PASSWORD, KEY} & set(call["env"].values())


@pytest.mark.parametrize(
    ("status", "outcome", "state", "words"),
    [
        (75, "deferred", "waiting", "exited with 75: its own words"),
        (78, "blocked", "waiting", "Check mail.sendmail_command"),
        (68, "blocked", "waiting", "that program's own settings"),
        (67, "refused", "failed", "exited with 67: its own words"),
        (None, "unknown", "waiting", "did not finish within 0.2s"),
    ],
)
def test_sendmails_exit_status_is_understood(make_site, tmp_path, status, outcome, state, words):
    sendmail = Sendmail(tmp_path)
    sendmail.answer(status, "its own words")
    box = make_site(sendmail.config(ADDRESSES + ("" if status else 'timeout = "200ms"')))
    record = box.site.mail(send_report(box))
    assert (outcomes(box, record.id), record.state) == ([outcome], state)
    assert words in record.error


def test_a_missing_sendmail_keeps_the_mail(make_site):
    box = make_site(f'[mail]\ntransport = "sendmail"\nsendmail_command = "./absent"\n{ADDRESSES}')
    assert box.site.mail(send_report(box)).state == "waiting"
    assert "./absent cannot be run" in problems(box)["mail:blocked"]
