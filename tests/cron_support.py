"""Debian's cron, for a user that is made for the test.

The daemon has mounts of its own, in which that user's is the only crontab and sendmail writes to a folder.
"""

import email
import json
import os
import pwd
import shlex
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from process_support import alive
from support import CHECKOUT, wait_until

FAKETIME = next(Path("/usr/lib").glob("*/faketime/libfaketime.so.1"), None)

SENDMAIL = '#!/bin/sh\ncat > "{0}/.$$" && mv "{0}/.$$" "{0}/$$.eml"\n'


class Account:
    def __init__(self, name, folder):
        self.name, self.folder, self.home = name, folder, folder / "home"

    def start(self, script):
        """As root, in mounts that hide the host's crontabs and mail and let any user reach Python."""
        folder = self.folder
        mounts = [
            f"mount --bind {folder}/spool /var/spool/cron/crontabs",
            "mount --bind /dev/null /etc/crontab",
            "mount -t tmpfs -o mode=755 none /etc/cron.d",
            "mount -t tmpfs -o mode=755 none /run",
            # The host may have no sendmail to mount over.
            "mkdir /run/sbin; mount --bind /usr/sbin /run/sbin; mount -t tmpfs -o mode=755 none /usr/sbin",
            f"ln -s /run/sbin/* /usr/sbin; ln -sf {folder}/sendmail /usr/sbin/sendmail",
        ]
        for number, needed in enumerate((Path(sys.base_prefix), Path(sys.prefix), CHECKOUT)):
            mounts.append(f"mkdir /run/{number}; mount --bind {shlex.quote(str(needed))} /run/{number}")
        for number, needed in enumerate((Path(sys.base_prefix), Path(sys.prefix), CHECKOUT)):
            if closed := next((up for up in reversed(needed.parents) if not up.stat().st_mode & 1), None):
                closed, needed = shlex.quote(str(closed)), shlex.quote(str(needed))
                mounts.append(f"[ $(stat -c %a {closed}) = 755 ] || mount -t tmpfs -o mode=755 none {closed}")
                mounts.append(f"mkdir -p {needed}; mount --bind /run/{number} {needed}")
        command = ["unshare", "--mount", "sh", "-ec", "\n".join([*mounts, f"cd {self.home}", script])]
        env = {"PATH": "/usr/sbin:/usr/bin:/bin", "HOME": str(self.home)}
        pipe = subprocess.PIPE
        return subprocess.Popen(command, env=env, stdout=pipe, stderr=pipe, encoding="utf-8")

    def run(self, *command):
        """As the user. Gives the output and the errors."""
        as_user = ["setpriv", "--reuid", self.name, "--regid", self.name, "--clear-groups"]
        process = self.start(f"exec {shlex.join([*as_user, *map(str, command)])}")
        said = process.communicate(timeout=120)
        assert process.returncode == 0, said
        return said

    def tick(self, *args):
        return self.run(sys.executable, "-P", "-m", "minutely", "--site", self.home / "site", *args)

    def processes(self):
        uid = pwd.getpwnam(self.name).pw_uid
        found = psutil.process_iter(["uids", "status"])
        return [each for each in found if each.info["uids"].real == uid and each.info["status"] != "zombie"]

    def run_cron(self, done):
        """Run the daemon over one midnight, until `done`. Gives the text of each mail."""
        daemon = self.start(f"exec env LD_PRELOAD={FAKETIME} FAKETIME='@2026-12-31 23:59:59' cron -f")
        try:
            wait_until(lambda: daemon.poll() is not None or done())
            assert daemon.poll() is None, daemon.communicate()
            wait_until(lambda: not any(alive(child.pid) for child in psutil.Process(daemon.pid).children()))
        finally:
            daemon.kill()
            daemon.wait()
        mails = [email.message_from_bytes(file.read_bytes()) for file in self.folder.glob("mail/*.eml")]
        for file in self.folder.glob("mail/*"):
            file.unlink()
        return [mail.get_payload(decode=True).decode() for mail in mails]

    def take_seen(self):
        seen = {}
        for file in (self.home / "seen").iterdir():
            seen[file.name] = [json.loads(line) for line in file.read_text().splitlines()]
            file.unlink()
        return seen


@contextmanager
def throwaway_account():
    if not (FAKETIME and shutil.which("cron", path="/usr/sbin") and os.getuid() == 0):
        pytest.skip("it needs root, and Debian's cron and libfaketime")
    if subprocess.run(["unshare", "--mount", "true"], capture_output=True).returncode:
        pytest.skip("this host allows no mount namespace")
    name = f"minutely{os.urandom(4).hex()}"
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        made = Account(name, Path(folder))
        made.folder.chmod(0o755)
        subprocess.run(["useradd", "--user-group", "--no-create-home", "--home", made.home, name], check=True)
        try:
            for each in (made.home, made.home / "seen", made.folder / "mail"):
                each.mkdir()
                shutil.chown(each, name, name)
            (made.folder / "spool").mkdir()
            shutil.chown(made.folder / "spool", group="crontab")
            (made.folder / "spool").chmod(0o1730)
            (made.folder / "sendmail").write_text(SENDMAIL.format(made.folder / "mail"))
            (made.folder / "sendmail").chmod(0o755)
            yield made
        finally:
            for process in made.processes():  # Only this test has run anything as that user.
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            wait_until(lambda: not made.processes())
            subprocess.run(["userdel", "--force", name], check=True, capture_output=True)
