"""Mail servers for the tests. Each listens on loopback only, and stops with its `with` block."""

import asyncio
import json
import socket
import ssl
import sys
import threading
from base64 import b64decode
from email import message_from_bytes, policy
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple

import trustme
from aiosmtpd.smtp import SMTP, AuthResult
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization

from minutely.store import mails
from support import SHARED

KEY = "SG.only-for-the-mock.0123456789abcdef"
USER, PASSWORD = "plant", "only for the test server 42"
TOKEN = "token.only-for-the-test-server"
ADDRESSES = 'sender = "Plant <plant@example.com>"\nto = ["manager@example.com"]\n'
SPEC = Path(SHARED) / "sendgrid-mail-v3.json"


def parsed(content):
    return message_from_bytes(content, policy=policy.default)


def attachments(mail):
    return {part.get_filename(): part.get_payload(decode=True) for part in mail.iter_attachments()}


@cache
def authority():
    return trustme.CA()


def authority_without_key_usage():
    """The authority's certificate as a plain `openssl req -x509` would have made it."""
    sound = x509.load_pem_x509_certificate(authority().cert_pem.bytes())
    key = serialization.load_pem_private_key(authority().private_key_pem.bytes(), None)
    kept = [each for each in sound.extensions if not isinstance(each.value, x509.KeyUsage)]
    validity = (
        sound.not_valid_before_utc.replace(tzinfo=None),
        sound.not_valid_after_utc.replace(tzinfo=None),
    )
    builder = x509.CertificateBuilder(sound.issuer, sound.subject, sound.public_key(), 1, *validity, kept)
    return builder.sign(key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)


def server_context(name="127.0.0.1"):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority().issue_cert(name).configure_cert(context)
    return context


def reserved_port():
    """A socket that holds a port and refuses connections until it listens."""
    holder = socket.socket()
    holder.bind(("127.0.0.1", 0))
    return holder


@cache
def _validator():
    from jsonschema import Draft202012Validator

    components = json.loads(SPEC.read_text(encoding="utf-8"))["components"]
    schema = components["requestBodies"]["PostMailSend"]["content"]["application/json"]["schema"]
    return Draft202012Validator(
        schema | {"components": components}, format_checker=Draft202012Validator.FORMAT_CHECKER
    )


def faults_of(payload):
    """What SendGrid would refuse: by its schema where that is present, and by the rules in its prose."""
    faults = [error.message for error in _validator().iter_errors(payload)] if SPEC.exists() else []
    for group in payload["personalizations"]:
        boxes = [box for field in ("to", "cc", "bcc") for box in group.get(field, [])]
        if not group.get("to") or len({box["email"].lower() for box in boxes}) < len(boxes):
            faults.append("a personalization lacks a `to` or repeats an address")
        faults += [box["name"] for box in boxes if set(box.get("name", "")) & set(",;\r\n")]
    faults += ["empty attachment" for file in payload.get("attachments", []) if not file["content"]]
    return faults + ["empty content" for part in payload["content"] if not part["value"]]


class Reply(NamedTuple):
    status: int
    message: str = ""
    headers: tuple = ()


HANG, HANG_UP = Reply(-1), Reply(-2)


class SendGridMock:
    """Gives each of `replies` once, then `usual` (a Reply or a function of the payload), else 202."""

    def __init__(self, *, up=True, tls=None):
        self.replies, self.usual = [], None
        self.requests, self.accepted, self.faults = [], [], []
        self.release = threading.Event()
        mock = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                mock._handle(self)

            do_GET = do_CONNECT = do_POST

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler, bind_and_activate=False)
        self._server.daemon_threads = False
        self._server.server_bind()
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._server.server_port}"
        self._thread = threading.Thread(target=self._server.serve_forever, args=(0.01,))
        if up:
            self.come_up()

    def come_up(self):
        self._server.server_activate()
        self._thread.start()

    def config(self, more=ADDRESSES):
        return f'[mail]\ntransport = "sendgrid"\nsendgrid_host = "{self.url}"\n{more}'

    @property
    def subjects(self):
        return [payload["subject"] for payload in self.accepted]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.release.set()
        if self._thread.is_alive():
            self._server.shutdown()
            self._thread.join()
        self._server.server_close()
        assert not self.faults

    def _handle(self, request):
        payload = json.loads(request.rfile.read(int(request.headers.get("Content-Length", 0))) or "null")
        self.requests.append(payload)
        reply = self.replies.pop(0) if self.replies else self.usual
        reply = reply(payload) if callable(reply) else reply
        if reply is HANG:
            self.release.wait()
        if reply in (HANG, HANG_UP):
            return
        reply = reply or self._decide(request, payload)
        body = json.dumps({"errors": [{"message": reply.message}]}).encode() if reply.message else b""
        request.send_response(reply.status)
        for name, value in (*reply.headers, ("Content-Length", len(body))):
            request.send_header(name, value)
        request.end_headers()
        request.wfile.write(body)

    def _decide(self, request, payload):
        if request.path != "/v3/mail/send":
            return Reply(404, "not found")
        if request.headers["Authorization"] != f"Bearer {KEY}":
            return Reply(401, f"The grant is invalid: {request.headers['Authorization']}")
        if faults := faults_of(payload):
            self.faults += faults
            return Reply(400, "; ".join(faults))
        self.accepted.append(payload)
        return Reply(202, headers=(("X-Message-Id", f"mock-{len(self.accepted)}"),))


class Delivery(NamedTuple):
    sender: str
    recipients: list
    content: bytes
    encrypted: bool


class SmtpServer:
    """aiosmtpd. `answers` replaces its reply to an address, to "MAIL" or to "DATA" (HANG_UP for none)."""

    def __init__(self, folder, security="starttls", *, password=PASSWORD, name="127.0.0.1", size=None):
        self.answers, self.deliveries, self.logins, self.delay = {}, [], [], 0
        self.security, self.password = security, password
        self.ca_file = folder / "ca.pem"
        authority().cert_pem.write_to_path(self.ca_file)
        context = None if security == "none" else server_context(name)
        self._loop, self._sessions = asyncio.new_event_loop(), []

        def session():
            self._sessions.append(
                SMTP(
                    self,
                    hostname="localhost",
                    data_size_limit=size,
                    tls_context=context if security == "starttls" else None,
                    authenticator=self._authenticate,
                    auth_require_tls=False,
                    loop=self._loop,
                )
            )
            return self._sessions[-1]

        holder = reserved_port()
        self.port = holder.getsockname()[1]
        listen = self._loop.create_server(session, sock=holder, ssl=context if security == "tls" else None)
        self._server = self._loop.run_until_complete(listen)
        self._thread = threading.Thread(target=self._loop.run_forever)
        self._thread.start()

    def config(self, more=ADDRESSES, *, security=None, trusted=True):
        security = security or self.security
        return (
            f'[mail]\ntransport = "smtp"\nsmtp_host = "127.0.0.1"\nsmtp_port = {self.port}\n'
            f'smtp_security = "{security}"\n'
            + (f'smtp_user = "{USER}"\n' if security != "none" else "")
            + (f"smtp_ca_file = '{self.ca_file}'\n" if trusted else "")
            + more
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        async def stop():
            self._server.close()
            for session in self._sessions:
                if session.transport:
                    session.transport.abort()
            await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()}, return_exceptions=True)

        asyncio.run_coroutine_threadsafe(stop(), self._loop).result(30)
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def _authenticate(self, server, session, envelope, mechanism, login):
        self.logins.append(login)
        if (login.login.decode(), login.password.decode()) == (USER, self.password):
            return AuthResult(success=True, auth_data=USER)
        quoted = login.password.decode("ascii", "replace").replace("\ufffd", "?")
        return AuthResult(success=False, handled=False, message=f"535 5.7.8 Wrong password: {quoted}")

    async def auth_XOAUTH2(self, server, args):
        self.logins.append(b64decode(args[1]).decode())
        if self.logins[-1] == f"user={USER}\1auth=Bearer {TOKEN}\1\1":
            return AuthResult(success=True, auth_data=USER)
        await server.challenge_auth('{"status":"400"}')
        return AuthResult(
            success=False, handled=False, message=f"535 5.7.8 Bad token: {args[1]} {self.logins[-1]!a}"
        )

    async def handle_MAIL(self, server, session, envelope, address, options):
        if self.security != "none" and not session.authenticated:
            return "530 5.7.0 Authentication required"
        if "MAIL" not in self.answers:
            envelope.mail_from = address
        return self.answers.get("MAIL", "250 OK")

    async def handle_RCPT(self, server, session, envelope, address, options):
        if address not in self.answers:
            envelope.rcpt_tos.append(address)
        return self.answers.get(address, "250 OK")

    async def handle_DATA(self, server, session, envelope):
        answer = self.answers.get("DATA")
        if answer in (None, HANG_UP):
            encrypted = server.transport.get_extra_info("ssl_object") is not None
            self.deliveries.append(
                Delivery(envelope.mail_from, envelope.rcpt_tos, envelope.content, encrypted)
            )
        await asyncio.sleep(self.delay)
        if answer is HANG_UP:
            server.transport.abort()
            return "250 never heard"
        return answer or f"250 queued as Q{len(self.deliveries)}"


_SENDMAIL = """
import json, os, sys, time
folder = os.path.dirname(__file__)
content = sys.stdin.buffer.read().decode("ascii")
with open(os.path.join(folder, "calls"), "a") as calls:
    print(json.dumps({"arguments": sys.argv[1:], "content": content, "env": dict(os.environ)}), file=calls)
status, words = json.load(open(os.path.join(folder, "answer")))
print(words, file=sys.stderr)
time.sleep(60) if status is None else sys.exit(status)
"""


class Sendmail:
    """A program that notes how it was called, then exits as `answer` told it to (None: it hangs)."""

    def __init__(self, folder):
        self._folder = folder
        (folder / "sendmail.py").write_text(_SENDMAIL, encoding="utf-8")
        (folder / "calls").touch()
        self.answer(0)

    def answer(self, status, words=""):
        (self._folder / "answer").write_text(json.dumps([status, words]), encoding="utf-8")

    def config(self, more=ADDRESSES):
        command = json.dumps([sys.executable, "-S", str(self._folder / "sendmail.py")])
        return f'[mail]\ntransport = "sendmail"\nsendmail_command = {command}\n{more}'

    @property
    def calls(self):
        return list(map(json.loads, (self._folder / "calls").read_text(encoding="utf-8").splitlines()))


def outcomes(box, mail_id):
    return [row.outcome for row in mails.tries(box.site.db, mail_id)]


def problems(box):
    return box.site.problems("mail:")


def traces(box):
    """All that a site has kept: its logs and other files, and each table that mail can reach."""
    parts = ("bodies", "attachments", "tries", "recipients")
    tables = ["jobs", "attempts", "events", "problems", "holds", "mails", *(f"mail_{part}" for part in parts)]
    rows = [tuple(row) for table in tables for row in box.site.query(f"SELECT * FROM {table}")]
    # Closing the live database's file would drop this process's locks on it.
    files = [path for path in box.site.state.rglob("*") if path.is_file() and ".db" not in path.name]
    return repr(rows) + "".join(path.read_bytes().decode("utf-8", "replace") for path in files)
