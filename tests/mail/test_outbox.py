"""Queueing, addressing and tidying, seen through the file transport."""

import json
from hashlib import sha256

import pytest

from mail_servers import attachments, problems
from minutely import Attachment, UsageError
from minutely.mail import outbox
from minutely.store import mails

LISTS = """
[mail]
sender = "plant@example.com"
to = ["Manager <manager@example.com>", "MANAGER@example.com"]
cc = ["manager@example.com", "deputy@example.com"]
bcc = ["Deputy@example.com", "archive@example.com"]
{more}
[mail.lists.injuries]
to = "safety@example.com"
"""
EVERYONE = ["archive@example.com", "deputy@example.com", "manager@example.com"]


def reached(box, mail_id):
    return sorted(row.address for row in mails.recipients(box.site.db, mail_id))


def test_a_site_without_mail_settings_writes_files_and_says_so(make_site):
    box = make_site()
    content = bytes(range(256)) * 9
    files = [Attachment("März.pdf", content)]
    mail_id = box.site.send_mail("Für Sie", "₦ 5\n", html="<p>₦ 5</p>", attachments=files)
    assert box.site.mail(mail_id).state == "waiting"
    box.drain()

    [mail] = box.mails()
    assert (mail["Subject"], mail["To"]) == ("Für Sie", "nobody@site.invalid")
    assert mail.get_body(["plain"]).get_content() == "₦ 5\n"
    assert mail.get_body(["html"]).get_content() == "<p>₦ 5</p>"
    assert attachments(mail) == {"März.pdf": content}
    assert next(mail.iter_attachments()).get_content_type() == "application/pdf"
    record = box.site.mail(mail_id)
    assert (record.state, record.message_id) == ("sent", mail["Message-ID"])
    assert record.attachments == {"März.pdf": sha256(content).hexdigest()}
    assert "only written to files" in box.command("status").stdout


def test_mail_from_a_final_transaction_goes_only_if_that_commits(make_site):
    source = """
from minutely import current, job

@job(attempts=1)
def greet(fail: bool) -> None:
    with current().transaction() as tx:
        tx.send_mail(f"fail={fail}", "text", to="user@example.com")
        assert not fail
"""
    box = make_site(jobs={"greet": source})
    box.site.enqueue("greet", {"fail": True})
    box.site.enqueue("greet", {"fail": False})
    box.drain()
    assert [mail["Subject"] for mail in box.mails()] == ["fail=False"]


def test_each_mailbox_is_named_once_and_blind_copies_nowhere(make_site):
    box = make_site(LISTS.format(more=""))
    mail_id = box.site.send_mail("Subject", "text")
    box.drain()
    [mail] = box.mails()
    assert (mail["To"], mail["Cc"]) == ("Manager <manager@example.com>", "deputy@example.com")
    assert "archive" not in mail.as_string()
    assert reached(box, mail_id) == EVERYONE


@pytest.mark.parametrize(
    ("named", "expected"),
    [
        ({"mailing_list": "injuries"}, ["safety@example.com"]),
        ({"mailing_list": "without_a_table", "or_default": True}, EVERYONE),
        ({"to": "user@example.com"}, ["user@example.com"]),
        ({"bcc": ["user@example.com"]}, ["user@example.com"]),
        ({"cc": "user@example.com", "mailing_list": "injuries"}, ["safety@example.com", "user@example.com"]),
    ],
)
def test_who_gets_a_mail_with_and_without_a_redirect(make_site, named, expected):
    box = make_site(LISTS.format(more=""))
    direct = box.site.send_mail("Subject", "text", **named)
    box.drain()
    redirected = box.site.send_mail("Subject", "text", **named)
    box.configure(LISTS.format(more='redirect = "trial@example.com"'))
    box.drain()
    assert reached(box, direct) == expected
    assert reached(box, redirected) == ["trial@example.com"]
    assert (box.mails()[1]["To"], box.mails()[1]["Cc"]) == ("trial@example.com", None)


def test_a_misspelt_list_is_refused(make_site):
    box = make_site(LISTS.format(more=""))
    with pytest.raises(UsageError, match=r"no \[mail.lists.injurys\].*Did you mean 'injuries'"):
        box.site.send_mail("Subject", "text", mailing_list="injurys")
    assert box.jobs() == []
    run = box.command("mail", "test", "--list", "injurys")
    assert (run.returncode, box.mails()) == (2, [])


@pytest.mark.parametrize("or_default", [False, True])
def test_mail_for_a_list_that_has_gone_waits_for_it(make_site, or_default):
    config = LISTS.format(more="")
    box = make_site(config)
    private = box.site.send_mail(
        "Private", "text", cc="user@example.com", mailing_list="injuries", or_default=or_default
    )
    box.configure(config.replace("injuries", "safety"))
    box.site.send_mail("Other", "text")
    box.drain()
    assert [mail["Subject"] for mail in box.mails()] == ["Other"]
    assert "no [mail.lists.injuries]" in problems(box)["mail:recipients:injuries"]
    box.configure(config)
    box.drain()
    assert (reached(box, private), problems(box)) == (["safety@example.com", "user@example.com"], {})


def test_sending_again_leaves_one_file(make_site):
    box = make_site()
    mail_id = box.site.send_mail('a/b\\c:*?"<>|', "text")
    box.drain()
    [path] = (box.site.state / "outbox").iterdir()
    first = path.read_bytes()
    with box.site.transaction() as tx:  # as if the worker had died before it could record anything
        tx.execute("UPDATE mails SET sent_at = NULL")
        tx.execute("DELETE FROM mail_recipients")
        tx.execute("UPDATE jobs SET state = 'waiting'")
    box.drain()
    assert len(mails.tries(box.site.db, mail_id)) == 2
    assert [path.read_bytes() for path in (box.site.state / "outbox").iterdir()] == [first]


def test_a_file_too_large_to_attach_is_pointed_to(make_site):
    box = make_site('[mail]\nattachment_limit = "1KB"')
    large = Attachment("large.xlsx", b"x" * 1024, location="reports/<large>.xlsx")
    files = [large, Attachment("small.txt", b"s", location="elsewhere")]
    mail_id = box.site.send_mail("Report", "Figures", html="<body>Figures</body>", attachments=files)
    box.drain()
    [mail] = box.mails()
    assert attachments(mail) == {"small.txt": b"s"}
    assert (
        "large.xlsx is too large to attach. It is at reports/<large>"
        in mail.get_body(["plain"]).get_content()
    )
    assert mail.get_body(["html"]).get_content().endswith("reports/&lt;large&gt;.xlsx</p>\n</body>")
    assert box.site.mail(mail_id).attachments["large.xlsx"] == sha256(large.content).hexdigest()


def test_a_text_attachment_says_its_charset(make_site):
    box, text = make_site(), "Zoë,Łódź\r\n"
    files = [
        Attachment("guessed.csv", text.encode()),
        Attachment("told.csv", text.encode("cp1250"), 'text/csv;Charset="windows-1250"'),
        Attachment("unknown.csv", text.encode("cp1250")),
    ]
    box.site.send_mail("Subject", "text", attachments=files)
    box.drain()
    guessed, told, unknown = box.mails()[0].iter_attachments()
    assert (guessed.get_content(), told.get_content(), unknown.get_content_charset()) == (text, text, None)


def test_bad_mail_is_refused_and_nothing_is_queued(make_site):
    box = make_site('[mail]\nattachment_limit = "1KB"')
    for wrong, words in [
        ({"to": []}, "`to` is empty"),
        ({"to": ""}, "not a mail address"),
        ({"cc": [f"u{n}@example.com" for n in range(1001)]}, "1,000 recipients"),
        ({"subject": None}, "subject must be a str"),
        ({"subject": "s" * 2001}, "2,000 characters"),
        ({"text": b"bytes"}, "text must be a str"),
        ({"attachments": ["report.pdf"]}, "Attachment"),
        ({"attachments": [Attachment("a", "text")]}, "as bytes"),
        ({"attachments": Attachment("a", b"")}, "Attachment"),
        ({"attachments": [Attachment("\n", b"")]}, "name must take"),
        ({"attachments": [Attachment("a", b"1"), Attachment("a", b"2")]}, "Two attachments"),
        ({"attachments": [Attachment("a", b"", "text/csv\r\nBcc: x")]}, "not a content type"),
        ({"attachments": [Attachment("a", b"x" * 1025)]}, "attachment_limit is 1,024"),
    ]:
        with pytest.raises(UsageError, match=words):
            box.site.send_mail(**{"subject": "Subject", "text": "text"} | wrong)
    assert box.jobs() == []
    assert mails.newest(box.site.db, None, 1) == []


def test_text_that_no_database_holds_is_replaced(make_site):
    box = make_site()
    box.site.send_mail(" \n", "a\0b\udc80")
    box.drain()
    [mail] = box.mails()
    assert (mail["Subject"], mail.get_content()) == ("(no subject)", "a\ufffdb\ufffd")


def test_only_sent_mail_is_pruned(make_site):
    box = make_site()
    sent = [box.site.send_mail("Old", "text", attachments=[Attachment("a", b"a")]) for _ in range(3)]
    box.drain()
    waiting = box.site.send_mail("Waiting", "text")
    later = box.site.time() + 1
    assert mails.prune(box.site.db, box.site.time(), 2) == 0
    assert [mails.prune(box.site.db, later, 2) for _ in range(3)] == [2, 1, 0]
    assert [box.site.mail(mail_id) for mail_id in sent] == [None] * 3
    assert box.site.mail(waiting).state == "waiting"
    for table, left in {"bodies": 1, "attachments": 0, "tries": 0, "recipients": 0}.items():
        assert box.site.query_one(f"SELECT count(*) FROM mail_{table}")[0] == left


def test_the_settings_check_names_each_gap(make_site):
    box = make_site('[mail]\ntransport = "smtp"\nsmtp_user = "u"\n[mail.lists.injurys]\n')
    box.site.send_mail("Subject", "text", mailing_list="injuries", or_default=True)
    faults = " ".join(outbox.check_settings(box.site))
    for cure in ("Add sender", "Add smtp_host", "SMTP_PASSWORD", "under [mail.lists.injurys]"):
        assert cure in faults
    assert "Did you mean [mail.lists.injuries]?" in faults
    box.configure(LISTS.format(more=""))
    assert outbox.check_settings(box.site) == []


def test_the_outbox_is_listed_and_shown(make_site):
    box = make_site(LISTS.format(more=""))
    sent = box.site.send_mail("First", "text", mailing_list="injuries")
    box.drain()
    box.site.send_mail("Second", "text")
    listed = json.loads(box.command("mail", "list", "--json").stdout)
    assert [(row["subject"], row["state"]) for row in listed] == [("Second", "waiting"), ("First", "sent")]
    shown = box.command("mail", "show", str(sent)).stdout
    assert "safety@example.com" in shown and box.site.mail(sent).message_id in shown


def test_a_misspelt_list_for_alerts_is_named_before_the_first_alert(make_site):
    box = make_site("[alerts]\nmail = true\n[mail.lists.alert]\nto = 'a@example.com'")
    assert "Did you mean [mail.lists.alerts]?" in " ".join(outbox.check_settings(box.site))
