"""Mail through a real Postfix, by SMTP, by its sendmail and by msmtp.

It is an instance of its own in a temporary folder. It listens on loopback, and its only transport writes to
a folder, so it can relay nothing.
"""

import json
import os
import shutil
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest

from mail_servers import ADDRESSES, attachments, outcomes, parsed, problems, reserved_port
from minutely import Attachment
from minutely.config.mail import MailSettings
from support import accepts, wait_until

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        not (os.path.exists("/usr/sbin/postfix") and shutil.which("msmtp") and os.getuid() == 0),
        reason="needs Postfix and msmtp, and root to start Postfix",
    ),
]

MAIN = """
compatibility_level = 3.6
queue_directory = {folder}/queue
data_directory = {folder}/data
maillog_file_prefixes = {folder}
maillog_file = {folder}/log
myhostname = mail.example.com
inet_interfaces = 127.0.0.1
inet_protocols = ipv4
smtpd_peername_lookup = no
smtpd_error_sleep_time = 0
in_flow_delay = 0
mynetworks = 127.0.0.2
mydestination =
alias_maps =
alias_database =
default_transport = discard
relay_transport = discard
virtual_mailbox_domains = example.com
virtual_mailbox_base = {folder}/mail
virtual_mailbox_maps = inline:{{manager@example.com=manager/}}
virtual_uid_maps = static:65534
virtual_gid_maps = static:65534
"""
SERVICES = """
pickup unix n - n 60 1 pickup
cleanup unix n - n - 0 cleanup
qmgr unix n - n 300 1 qmgr
rewrite unix - - n - - trivial-rewrite
bounce unix - - n - 0 bounce
defer unix - - n - 0 bounce
discard unix - - n - - discard
virtual unix - n n - - virtual
anvil unix - - n - 1 anvil
proxymap unix - - n - - proxymap
postlog unix-dgram n - n - 1 postlogd
"""
PORTS = {
    "plain": "",
    "login": "-o smtpd_client_restrictions=permit_sasl_authenticated,reject",
    "submission": "-o smtpd_recipient_restrictions=permit_sasl_authenticated,reject",
    "relay": "-o smtpd_relay_restrictions=reject_unauth_destination",
    "sender": "-o smtpd_sender_restrictions=reject_unlisted_sender",
}


class Postfix:
    def __init__(self, folder):
        self.folder = folder
        with ExitStack() as held:
            self.ports = {name: held.enter_context(reserved_port()).getsockname()[1] for name in PORTS}
        folder.chmod(0o755)
        for name in ("queue", "etc", "mail"):
            (folder / name).mkdir()
        os.chown(folder / "mail", 65534, 65534)
        listeners = [f"127.0.0.1:{self.ports[name]} inet n - n - - smtpd {PORTS[name]}\n" for name in PORTS]
        for name, text in {
            "main": MAIN.format(folder=folder),
            "master": SERVICES + "".join(listeners),
        }.items():
            (folder / f"etc/{name}.cf").write_text(text)
            os.utime(folder / f"etc/{name}.cf", (1, 1))  # Postfix waits for a new file to cool down.

    def control(self, action):
        subprocess.run(["/usr/sbin/postfix", "-c", self.folder / "etc", action], check=True)

    def config(self, way, port="plain", host="127.0.0.1"):
        port = self.ports[port]
        if way == "smtp":
            where = f'smtp_host = "{host}"\nsmtp_port = {port}\nsmtp_security = "none"\n'
            return f'[mail]\ntransport = "smtp"\n{where}{ADDRESSES}'
        command = {
            "sendmail": ["/usr/sbin/sendmail", "-C", str(self.folder / "etc")],
            "msmtp": ["msmtp", f"--host={host}", f"--port={port}"],
        }[way]
        return f'[mail]\ntransport = "sendmail"\nsendmail_command = {json.dumps(command)}\n{ADDRESSES}'

    def received(self, box, mail_id):
        mark = box.site.mail(mail_id).message_id.encode()
        files = (path.read_bytes() for path in self.folder.glob("mail/manager/new/*"))
        return [parsed(content) for content in files if mark in content[:4000]]


@pytest.fixture(scope="module")
def postfix():
    with tempfile.TemporaryDirectory(prefix="minutely-postfix.", dir="/tmp") as folder:
        server = Postfix(Path(folder))
        server.control("start")
        try:
            wait_until(lambda: accepts(server.ports["plain"]))
            yield server
        finally:
            server.control("stop")


@pytest.mark.parametrize("way", ["smtp", "sendmail", "msmtp"])
def test_the_default_limit_fits_and_a_larger_mail_holds_up_nothing(make_site, postfix, way):
    box = make_site(postfix.config(way) + 'attachment_limit = "9MB"')
    content, large = os.urandom(MailSettings().attachment_limit), bytes(8 * 1024**2)
    lost = box.site.send_mail("Lost", "text", attachments=[Attachment("a", large)])
    located = box.site.send_mail("Located", "text", attachments=[Attachment("a", large, location="there")])
    fits = box.site.send_mail("Für Sie", ".\n₦\n", attachments=[Attachment("März.xlsx", content)])
    box.drain()
    assert (outcomes(box, lost), box.site.mail(lost).state) == (["too large"], "failed")
    assert outcomes(box, located) == ["too large", "sent"]
    [mail] = wait_until(lambda: postfix.received(box, fits))
    assert (mail["Subject"], mail.get_body().get_content()) == ("Für Sie", ".\n₦\n")
    assert attachments(mail) == {"März.xlsx": content}


@pytest.mark.parametrize("way", ["smtp", "msmtp"])
@pytest.mark.parametrize(
    ("port", "words"),
    [
        ("login", "Client host rejected"),
        ("submission", "Access denied"),
        ("sender", "Sender address rejected"),
    ],
)
def test_a_refusal_of_the_account_keeps_the_mail_until_it_is_cured(make_site, postfix, way, port, words):
    box = make_site(postfix.config(way, port))
    mail_id = box.site.send_mail("Subject", "text")
    box.drain()
    assert words in problems(box)["mail:blocked"]
    box.configure(postfix.config(way))
    box.drain()
    assert (outcomes(box, mail_id), problems(box)) == (["blocked", "sent"], {})
    assert len(wait_until(lambda: postfix.received(box, mail_id))) == 1


@pytest.mark.parametrize(("port", "reply"), [("plain", "454 4.7.1"), ("relay", "554 5.7.1")])
def test_a_refusal_to_relay_keeps_the_mail_for_those_who_lack_it(make_site, postfix, port, reply):
    box = make_site(postfix.config("smtp", port))
    mail_id = box.site.send_mail("Subject", "text", to=["manager@example.com", "far@example.invalid"])
    box.drain()
    box.advance("1m")
    box.drain()
    assert (outcomes(box, mail_id), box.site.mail(mail_id).state) == (["sent", "blocked"], "waiting")
    assert f"{reply} <far@example.invalid>: Relay access denied" in problems(box)["mail:blocked"]


@pytest.mark.parametrize("way", ["smtp", "msmtp"])
def test_an_unknown_recipient_fails_the_mail(make_site, postfix, way):
    box = make_site(postfix.config(way))
    mail_id = box.site.send_mail("Subject", "text", to="nobody@example.com")
    box.drain()
    record = box.site.mail(mail_id)
    assert (record.state, problems(box)) == ("failed", {})
    assert "User unknown" in record.error


def test_a_host_that_msmtp_cannot_look_up_keeps_the_mail(make_site, postfix):
    box = make_site(postfix.config("msmtp", host="no..name"))  # It is refused without asking a name server.
    mail_id = box.site.send_mail("Subject", "text")
    box.drain()
    assert box.site.mail(mail_id).state == "waiting"
    assert "exited with 68" in problems(box)["mail:blocked"]
