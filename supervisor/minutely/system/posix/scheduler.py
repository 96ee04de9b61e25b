"""Cron: writing a command as a crontab line, and changing the user's crontab."""

import os
import re
import shlex
import subprocess
import zlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from minutely.errors import MinutelyError
from minutely.system.entries import Daemon, Entry, Matcher, Terms
from minutely.system.files import private_folder, replace_file

LONGEST_LINE = 990
"""Debian's cron refuses a command of 1,000 bytes."""
TIMEOUT = 30
TERMS = Terms(
    name="cron",
    entry="crontab line",
    lacks_entry="Your crontab has no line",
    if_silent="Check that the cron daemon runs, and read the mail that cron sends you.",
    mails_output=True,
)
ENVIRONMENT: dict[str, str] = {}
"""What a line can count on."""

_ENTRY = re.compile(r"\s*(@\w+|[\d*]\S*(?:\s+\S+){4})\s+(.*?)(?:\s+\d?>>?\s*[^\s;|]+)*\s*")


def line(command: Sequence[str], minutes: int, variables: Mapping[str, str]) -> str:
    """What runs `command` every so many minutes. One that cron cannot hold is left in a script."""
    when = {1: "*", 60: "0"}.get(minutes, f"*/{minutes}") + " * * * *"
    settings = [f"{name}={value}" for name, value in variables.items()]
    words = [*(["/usr/bin/env", *settings] if settings else []), *command]
    if not _fits(text := f"{when} {_quote(words)}"):
        content = os.fsencode(f"exec {shlex.join(words)}\n")
        script = _scripts() / f"{zlib.crc32(content):08x}.sh"
        if not _fits(text := f"{when} {_quote(['/bin/sh', str(script)])}"):
            raise MinutelyError("A crontab line cannot hold these paths. Reach the site by a shorter link.")
        private_folder(script.parent)
        replace_file(script, content)
    return text


def entries(matches: Matcher, site: Path) -> list[Entry]:
    found = (Entry(text, _words(text)) for text in listing())
    return [entry for entry in found if matches(entry.words)]


def replace(matches: Matcher, new: str | None, site: Path) -> bool:
    """Put `new`, or nothing, in the place of the lines that match. False if that changes nothing."""
    before = listing()
    old = [text for text in before if matches(_words(text))]
    after = [text for text in before if text not in old]
    if new:
        after.insert(before.index(old[0]) if old else len(after), new)
    if after != before:
        done = _crontab("-", os.fsencode("".join(f"{text}\n" for text in after)))
        if done.returncode:
            raise _refused("write", done)
        for script in {_script_of(text) for text in old} - {_script_of(new or "")}:
            if script:
                script.unlink(missing_ok=True)
    return after != before


def daemon() -> Daemon:
    """Debian's cron, or else one like cronie."""
    import getpass

    from dotenv import dotenv_values

    def text_of(path: str) -> str:
        with suppress(OSError):
            return Path(path).read_text(encoding="utf-8", errors="replace")
        return ""

    variables: dict[str, str] = {}
    for options in re.findall(r"(?m)^session.*pam_env\.so(.*)", text_of("/etc/pam.d/cron")):
        file = next(iter(re.findall(r"envfile=(\S+)", options)), "/etc/environment")
        with suppress(OSError, ValueError):
            variables |= {name: value or "" for name, value in dotenv_values(file, interpolate=False).items()}
    is_debians = os.path.exists("/etc/debian_version") and not os.path.exists("/usr/sbin/crond")
    if not is_debians:
        variables |= {"USER": getpass.getuser(), "PATH": "/usr/bin:/bin:/usr/sbin:/sbin"}
    # With -P, as on Ubuntu, it keeps the PATH of /etc/environment.
    elif not ("PATH" in variables and " -P" in text_of("/lib/systemd/system/cron.service")):
        variables["PATH"] = "/usr/bin:/bin"
    return Daemon(is_debians, variables | {"SHELL": "/bin/sh"})


def _quote(words: Sequence[str]) -> str:
    r"""Crons differ on `%` and on `\\`, so this is written to mean the same to each, and to a shell."""
    return " ".join(
        word
        if re.fullmatch(r"[\w@+=:,./-]+", word, re.ASCII)
        else "'" + word.translate({ord("'"): r"'\''", ord("%"): r"'\%'", ord("\\"): r"\''"}) + "'"
        for word in words
    )


def _fits(text: str) -> bool:
    return text.isprintable() and len(os.fsencode(text)) <= LONGEST_LINE


def _scripts() -> Path:
    return Path.home() / ".minutely"


def _split(text: str) -> list[str]:
    entry = _ENTRY.fullmatch(text)
    with suppress(ValueError):
        return shlex.split(entry[2]) if entry else []
    return []


def _script_of(text: str) -> Path | None:
    match _split(text):
        case ["/bin/sh", script] if Path(script).parent == _scripts():
            return Path(script)
    return None


def _words(text: str) -> list[str]:
    """The command that a line comes down to, without variables and redirections."""
    words = _split(text)
    if script := _script_of(text):
        with suppress(OSError, ValueError):
            words = shlex.split(os.fsdecode(script.read_bytes()))[1:]
    while words and (words[0] == "/usr/bin/env" or re.match(r"\w+=", words[0])):
        del words[0]
    return words


def listing() -> list[str]:
    """The lines of the user's crontab."""
    done = _crontab("-l")
    if done.returncode == 0:
        return os.fsdecode(done.stdout).removesuffix("\n").split("\n") if done.stdout else []
    # Any other failure may hide lines that writing would wipe. The second wording is BusyBox's.
    if re.search(rb"no crontab for|can't open '[^/']*': No such file", done.stderr):
        return []
    raise _refused("read", done)


def _crontab(option: str, content: bytes = b"") -> subprocess.CompletedProcess[bytes]:
    try:
        return subprocess.run(
            ["crontab", option],
            input=content,
            capture_output=True,
            env={**os.environ, "LC_ALL": "C"},
            timeout=TIMEOUT,
        )
    except FileNotFoundError:
        cause = "This host has no `crontab` program"
    except subprocess.TimeoutExpired:
        cause = f"`crontab {option}` gave no answer in {TIMEOUT} seconds"
    raise MinutelyError(f"{cause}. Paste the line that `tick crontab` prints into the host's control panel.")


def _refused(verb: str, done: subprocess.CompletedProcess[bytes]) -> MinutelyError:
    said = " ".join(os.fsdecode(done.stderr).split()).rstrip(".") or f"exit status {done.returncode}"
    return MinutelyError(
        f"Cannot {verb} your crontab, so it was left as it is: {said}. "
        "Add the line that `tick crontab` prints by hand, or in the host's control panel."
    )
