"""The real sendgrid client against a loopback mock. No test reaches SendGrid."""

import json
import logging
from base64 import b64decode

import pytest

from mail_servers import (
    ADDRESSES,
    HANG,
    HANG_UP,
    KEY,
    SPEC,
    Reply,
    SendGridMock,
    authority,
    faults_of,
    outcomes,
    problems,
    reserved_port,
    server_context,
    traces,
)
from minutely import Attachment
from minutely.store import mails

ENV = {"SENDGRID_API_KEY": KEY}


@pytest.fixture
def mock():
    with SendGridMock() as mock:
        yield mock


@pytest.fixture
def box(make_site, mock):
    return make_site(mock.config(), env=ENV)


@pytest.mark.skipif(not SPEC.exists(), reason="SendGrid's API description is not beside this checkout")
def test_the_mock_holds_requests_to_the_schema():
    assert "'from' is a required property" in faults_of({"personalizations": [], "content": []})


def test_a_mail_arrives_whole_and_its_provider_id_is_kept(box, mock):
    content = bytes(range(256)) * 300
    files = [Attachment("März; 1.xlsx", content, "application/x-test"), Attachment("nothing.txt", b"")]
    to, cc = "Büro, Süd\nBcc: x <a@example.com>", ["A@example.com", "b@example.com"]
    mail_id = box.site.send_mail("Für\r\nBcc: x", "text", html="<b>₦</b>", attachments=files, to=to, cc=cc)
    box.drain()

    [payload] = mock.accepted
    [group] = payload["personalizations"]
    assert group["to"] == [{"email": "a@example.com", "name": "Büro Süd Bcc: x"}]
    assert group["cc"] == [{"email": "b@example.com"}]
    assert payload["subject"] == "Für Bcc: x"
    assert [part["type"] for part in payload["content"]] == ["text/plain", "text/html"]
    assert "nothing.txt is empty" in payload["content"][0]["value"]
    [file] = payload["attachments"]
    assert (file["filename"], file["type"]) == ("März_ 1.xlsx", "application/x-test")
    assert b64decode(file["content"], validate=True) == content
    record = box.site.mail(mail_id)
    assert (record.state, record.provider_id) == ("sent", "mock-1")
    assert payload["headers"]["Message-ID"] == record.message_id


def test_blind_copies_alone_do_not_see_each_other(box, mock):
    box.site.send_mail("Subject", "", bcc=["a@example.com", "b@example.com"])
    box.drain()
    groups = mock.accepted[0]["personalizations"]
    assert [group["to"] for group in groups] == [[{"email": "a@example.com"}], [{"email": "b@example.com"}]]


def test_a_429_holds_all_mail_until_the_time_it_gives(box, mock):
    reset = int(box.site.time()) + 40 * 60
    mock.replies = [Reply(429, "too many requests", (("X-RateLimit-Reset", reset),))]
    box.site.send_mail("First", "text")
    box.drain()
    box.advance("39m59s")
    box.site.send_mail("Second", "text")
    box.drain()
    assert len(mock.requests) == 1
    box.advance("2s")
    box.drain()
    assert sorted(mock.subjects) == ["First", "Second"]


@pytest.mark.parametrize(
    ("reply", "outcome"),
    [
        (Reply(429), "deferred"),
        (Reply(429, "", (("X-RateLimit-Reset", "soon"),)), "deferred"),
        (Reply(500, "oops"), "deferred"),
        (Reply(502), "deferred"),
        (HANG_UP, "unknown"),
        (HANG, "unknown"),
    ],
)
def test_a_passing_failure_is_sent_again_under_the_same_id(make_site, mock, reply, outcome):
    box = make_site(mock.config(ADDRESSES + ('timeout = "500ms"' if reply is HANG else "")), env=ENV)
    mock.replies = [reply]
    mail_id = box.site.send_mail("Subject", "text")
    box.drain()
    assert [(job["state"], job["attempts"]) for job in box.jobs("minutely.mail")] == [("waiting", 0)]
    box.configure(mock.config())
    box.advance("1m")
    box.drain()
    assert outcomes(box, mail_id) == [outcome, "sent"]
    assert mock.requests[0] == mock.requests[1]
    assert problems(box) == {}


@pytest.mark.parametrize(
    ("reply", "cure"),
    [
        (Reply(401, "Maximum credits exceeded"), "used up its quota"),
        (Reply(403, "The from address does not match a verified Sender Identity"), "Verify mail.sender"),
        (Reply(403, "access forbidden"), "Mail Send permission"),
        (Reply(200), "Check mail.sendgrid_host"),
        (Reply(404, "not found"), "Check mail.sendgrid_host"),
    ],
)
def test_curable_refusals_keep_the_mail_until_they_are_cured(box, mock, reply, cure):
    mock.usual = lambda _: reply._replace(message=f"{reply.message} (request {len(mock.requests)})")
    mail_id = box.site.send_mail("Subject", "text")
    box.drain()
    [text] = problems(box).values()
    assert cure in text and reply.message in text
    for _ in range(8):
        box.advance("11m")
        box.drain()
    assert list(problems(box).values()) == [text]
    mock.usual = None
    box.advance("11m")
    box.drain()
    assert box.site.mail(mail_id).state == "sent"
    assert problems(box) == {}


def test_each_gap_in_the_settings_shows_in_status_and_its_cure_sends_at_once(make_site, mock):
    box = make_site(mock.config(""))
    mail_id = box.site.send_mail("Subject", "text")
    for cure, config, key in [
        ("no recipient", 'to = "manager@example.com"', ""),
        ("no sender", ADDRESSES, ""),
        ("no SendGrid key", ADDRESSES, "SG.wrong"),
        ("Mail Send permission", ADDRESSES.replace("manager", "new"), f'" {KEY}\\n"'),
    ]:
        box.drain()
        status = box.command("status", "--json")
        assert status.returncode == 1 and cure in str(json.loads(status.stdout)["problems"])
        with open(box.root / ".env", "a", encoding="utf-8") as env:
            env.write(f"SENDGRID_API_KEY={key}\n")
        box.configure(mock.config(config))
    box.drain()
    assert box.site.mail(mail_id).state == "sent"
    assert mock.accepted[0]["personalizations"][0]["to"] == [{"email": "new@example.com"}]
    assert problems(box) == {}


def test_a_400_fails_with_the_servers_words_until_it_is_retried(box, mock):
    mock.replies = [Reply(400, "The attachment content must be base64 encoded.")]
    mail_id = box.site.send_mail("Subject", "text")
    box.drain()
    box.advance("1d")
    box.drain()
    record = box.site.mail(mail_id)
    assert (record.state, len(mock.requests)) == ("failed", 1)
    assert "400: The attachment content must be base64 encoded." in record.error
    assert box.command("retry", str(record.job_id)).returncode == 0
    box.drain()
    assert box.site.mail(mail_id).state == "sent"


def test_a_413_sends_the_location_instead_if_there_is_one(box, mock):
    mock.usual = lambda payload: Reply(413, "too big") if "attachments" in payload else None
    located = box.site.send_mail("Report", "text", attachments=[Attachment("a", b"a", location="reports/a")])
    other = box.site.send_mail("Other", "text", attachments=[Attachment("a", b"a")])
    box.drain()
    assert outcomes(box, located) == ["too large", "sent"]
    assert "It is at reports/a" in mock.accepted[0]["content"][0]["value"]
    assert (box.site.mail(other).state, outcomes(box, other)) == ("failed", ["too large"])


def test_the_key_follows_no_redirect_and_takes_no_proxy(box, mock, monkeypatch):
    with SendGridMock() as elsewhere:
        monkeypatch.setenv("http_proxy", elsewhere.url)
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        mock.usual = Reply(302, headers=(("Location", f"{elsewhere.url}/v3/mail/send"),))
        mail_id = box.site.send_mail("Subject", "text")
        box.drain()
        assert (len(mock.requests), elsewhere.requests) == (1, [])
    assert outcomes(box, mail_id) == ["blocked"]


def test_the_host_may_be_written_with_the_apis_path(make_site, mock):
    box = make_site(mock.config().replace(mock.url, f"{mock.url}/v3/"), env=ENV)
    box.site.send_mail("Subject", "text", attachments=[Attachment("a.csv", b"a", "text/csv; charset=utf-8")])
    box.drain()
    assert mock.accepted[0]["attachments"][0]["type"] == "text/csv"


def test_a_test_mail_takes_the_sites_proxy_and_not_the_shells(make_site, monkeypatch):
    """The host is this machine, in a spelling that is not exempt from proxies."""
    with SendGridMock() as shells, SendGridMock() as sites, reserved_port() as closed:
        host = f"https://LOCALHOST:{closed.getsockname()[1]}"
        config = f'[mail]\ntransport = "sendgrid"\nsendgrid_host = "{host}"\n{ADDRESSES}'
        monkeypatch.setenv("https_proxy", shells.url)
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        assert "refused" in make_site(config, env=ENV).command("mail", "test").stderr
        assert (
            "Tunnel" in make_site(config, env=ENV | {"https_proxy": sites.url}).command("mail", "test").stderr
        )
    assert (len(shells.requests), len(sites.requests)) == (0, 1)


def test_the_certificate_is_verified(make_site, monkeypatch, tmp_path):
    with SendGridMock(tls=server_context()) as mock:
        box = make_site(mock.config(), env=ENV)
        mail_id = box.site.send_mail("Subject", "text")
        box.drain()
        assert mock.requests == [] and "is not trusted" in box.site.mail(mail_id).error
        authority().cert_pem.write_to_path(tmp_path / "ca.pem")
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
        box.advance("1m")
        box.drain()
        assert mock.subjects == ["Subject"]


def test_the_key_is_nowhere_after_every_kind_of_failure(box, mock, caplog, capfd):
    caplog.set_level(logging.DEBUG)
    echo = f"{'x' * 970} you sent {KEY}"  # the key straddles the point where long replies are cut
    mock.replies = [HANG_UP, *(Reply(status, echo) for status in (429, 500, 302, 401, 403, 400))]
    mail_id = box.site.send_mail("Subject", "text")
    for _ in range(7):
        box.drain()
        box.advance("11m")
        assert KEY[:6] not in traces(box)
    assert box.site.mail(mail_id).state == "failed"
    assert len(mails.tries(box.site.db, mail_id)) == 7
    mock.usual = Reply(401, f"you sent {KEY}")
    box.site.send_mail("Subject", "text")
    runs = [box.command("-v", "--wait"), box.command("mail", "test")]
    assert "you sent ***" in runs[1].stderr
    output = "".join([*capfd.readouterr(), *(run.stdout + run.stderr for run in runs)])
    assert KEY[:6] not in caplog.text + output + traces(box)


@pytest.mark.parametrize("key", ["SG.two\\nlines", "SG.kéy"])
def test_a_key_that_cannot_be_a_header_is_not_quoted(box, mock, key):
    (box.root / ".env").write_text(f'SENDGRID_API_KEY="{key}"', encoding="utf-8")
    run = box.command("mail", "test")
    assert (run.returncode, mock.requests) == (1, [])
    assert "Paste it" in run.stderr and "SG." not in run.stderr


def test_mail_test_explains_a_failure_and_its_success_releases_waiting_mail(box, mock):
    mock.usual = Reply(401, "Maximum credits exceeded")
    box.site.send_mail("Waiting", "text")
    box.drain()
    failed = box.command("mail", "test")
    assert failed.returncode == 1 and "Maximum credits exceeded" in failed.stderr and "quota" in failed.stderr
    mock.usual = None
    passed = box.command("mail", "test", "me@example.com")
    assert passed.returncode == 0 and "me@example.com (mock-1)" in passed.stdout
    box.drain()
    assert mock.subjects == ["Minutely test mail", "Waiting"]
