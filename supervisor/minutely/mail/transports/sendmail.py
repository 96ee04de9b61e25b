"""The host's own sendmail program, or one that takes the same arguments."""

import os
import subprocess
from tempfile import TemporaryFile

from minutely.config.mail import KEY_VARIABLE, PASSWORD_VARIABLE
from minutely.mail.delivery import Delivery, Kind
from minutely.mail.message import Envelope, Message
from minutely.mail.mime import render
from minutely.site.context import Context
from minutely.times import format_duration

# From sysexits.h: unavailable, system error, cannot create, I/O error, try again; no permission, bad config.
KINDS: dict[int, Kind] = {
    **dict.fromkeys((69, 71, 73, 74, 75), "deferred"),
    **dict.fromkeys((77, 78), "blocked"),
}
CURE = "Check mail.sendmail_command in tick.toml, and that this user may send mail with it."
LONGEST_OUTPUT = 64 * 1024


def send(site: Context, message: Message, envelope: Envelope) -> Delivery:
    settings = site.config.mail
    program, *options = settings.sendmail_arguments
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
                timeout=settings.timeout,
            ).returncode
            output.seek(0)
            words = output.read(LONGEST_OUTPUT).decode("utf-8", "replace").strip()
    except subprocess.TimeoutExpired:
        return Delivery("unknown", f"{program} did not finish within {format_duration(settings.timeout)}")
    except (FileNotFoundError, NotADirectoryError, PermissionError) as error:
        return Delivery("blocked", f"{program} cannot be run: {error.strerror}", CURE)
    except OSError as error:
        return Delivery("deferred", f"{program} could not be started: {error.strerror}")
    if status == 0:
        return Delivery("sent", words)
    if status < 0:
        return Delivery("unknown", f"{program} was killed by signal {-status}")
    kind = KINDS.get(status, "refused")
    detail = f"{program} exited with {status}" + (f": {words}" if words else "")
    return Delivery(kind, detail, CURE if kind == "blocked" else "")
