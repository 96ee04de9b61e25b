"""Logging in to an SMTP server: with a password, or with an OAuth token that a command prints."""

import smtplib
import subprocess

from minutely.config.environment import child_environment
from minutely.config.mail import as_arguments
from minutely.errors import ConfigError
from minutely.mail.transports import in_base64, password
from minutely.site.context import Context
from minutely.system.spawning import describe_exit
from minutely.times import format_duration

CURE_COMMAND = "Check mail.smtp_token_command in tick.toml. It must print an access token, and nothing else."


def fetch_token(site: Context) -> str | None:
    """A token for one try, if the settings ask for one. The command's output is never quoted."""
    settings = site.config.mail
    if not (command := settings.smtp_token_command):
        return None
    program, *arguments = as_arguments(command)
    try:
        done = subprocess.run(
            [program, *arguments],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            cwd=site.root,
            env=child_environment(site.root, site.config.pass_env),
            timeout=settings.reply_timeout,
        )
    except subprocess.TimeoutExpired:
        fault = f"did not finish within {format_duration(settings.reply_timeout)}"
    except OSError as error:
        fault = f"cannot be run: {error.strerror}"
    else:
        words = done.stdout.split()
        if not done.returncode and len(words) == 1 and words[0].isascii():
            return words[0].decode()
        fault = describe_exit(done.returncode) if done.returncode else "did not print one token"
    raise ConfigError(f"{program} {fault}.", CURE_COMMAND)


def token_forms(site: Context, token: str) -> tuple[str, str]:
    """As XOAUTH2 sends it, and bare."""
    return in_base64(f"user={site.config.mail.smtp_user}\1auth=Bearer {token}\1\1"), token


def log_in(server: smtplib.SMTP, site: Context, token: str | None) -> None:
    user, word = site.config.mail.smtp_user or "", password(site)
    if token:
        code, words = server.docmd("AUTH", f"XOAUTH2 {token_forms(site, token)[0]}")
        if code == 334:  # Gmail explains a refusal in a challenge, and wants an empty line back.
            code, words = server.docmd("")
    elif (user + word).isascii():
        server.login(user, word)
        return
    else:  # smtplib knows only ASCII, and its error would quote the password. AUTH PLAIN is UTF-8.
        code, words = server.docmd("AUTH", "PLAIN " + in_base64(f"\0{user}\0{word}"))
    if code != 235:
        raise smtplib.SMTPAuthenticationError(code, words)
