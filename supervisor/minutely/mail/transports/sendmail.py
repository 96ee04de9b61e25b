"""The host's own sendmail program, or one that takes the same arguments."""

import os
import re
import subprocess
from tempfile import TemporaryFile

from minutely.config.mail import HANDOVER_TIMEOUT, KEY_VARIABLE, PASSWORD_VARIABLE, as_arguments
from minutely.mail.delivery import Delivery, Kind
from minutely.mail.message import Envelope, Message
from minutely.mail.mime import render
from minutely.mail.transports import replies
from minutely.site.context import Context
from minutely.times import format_duration

KINDS: dict[int, Kind] = {
    # From sysexits.h: unavailable, system error, cannot create, I/O error, try again, protocol error.
    **dict.fromkeys((69, 71, 73, 74, 75, 76), "deferred"),
    # Usage, no input, no such host, missing file, no permission, bad config; a script's missing program.
    **dict.fromkeys((64, 66, 68, 72, 77, 78, 126, 127), "blocked"),
}
CURE = "Check mail.sendmail_command in tick.toml, that program's own settings, and that this user may use it."
LONGEST_OUTPUT = 64 * 1024


def send(site: Context, message: Message, envelope: Envelope) -> Delivery:
    settings = site.config.mail
    timeout = settings.timeout or HANDOVER_TIMEOUT  # It may be waiting for a server's last word.
    program, *options = as_arguments(settings.sendmail_command)
    # Without -i, a line that holds only a dot would end the mail.
    arguments = ["-i", "-f", envelope.sender.address, *(box.address for box in envelope.pending.everyone)]
    env = {name: value for name, value in os.environ.items() if name not in (KEY_VARIABLE, PASSWORD_VARIABLE)}
    try:
        # Files, not pipes: a killed worker cannot hand over half a mail, and a delivery that goes on in
        # the background cannot hold us by keeping the output open.
        with TemporaryFile(dir=site.state) as content, TemporaryFile(dir=site.state) as output:
            content.write(render(message, envelope, site.zone, "\n"))
            content.seek(0)
            status = subprocess.run(
                [program, *options, *arguments],
                stdin=content,
                stdout=output,
                stderr=output,
                cwd=site.root,
                env=env,
                timeout=timeout,
            ).returncode
            output.seek(0)
            words = output.read(LONGEST_OUTPUT).decode("utf-8", "replace").strip()
    except subprocess.TimeoutExpired:
        return Delivery("unknown", f"{program} did not finish within {format_duration(timeout)}")
    except (FileNotFoundError, NotADirectoryError, PermissionError) as error:
        return Delivery("blocked", f"{program} cannot be run: {error.strerror}", CURE)
    except OSError as error:
        return Delivery("deferred", f"{program} could not be started: {error.strerror}")
    if status == 0:
        return Delivery("sent", words)
    if status < 0:
        return Delivery("unknown", f"{program} was killed by signal {-status}")
    detail = f"{program} exited with {status}" + (f": {words}" if words else "")
    return _judge(status, words)._replace(detail=detail)


def _judge(status: int, words: str) -> Delivery:
    """msmtp passes on a server's reply, which says more than its exit status."""
    if reply := " ".join(re.findall(r"server message: ([45]\d\d.*)", words)):
        of_mail = re.search("recipient address .* not accepted|did not accept the mail", words)
        return replies.judge(reply, Delivery("refused") if of_mail else Delivery("blocked", cure=CURE))
    if re.search(replies.TOO_LARGE, words):  # Postfix exits as if a later try could help.
        return Delivery("too large")
    kind = KINDS.get(status, "refused")
    return Delivery(kind, cure=CURE if kind == "blocked" else "")
