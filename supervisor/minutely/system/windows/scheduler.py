"""Task Scheduler: one task for each site, defined in XML and registered with schtasks."""

import ctypes
import os
import re
import subprocess
import sys
import tempfile
import zlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from minutely.errors import MinutelyError
from minutely.system.entries import Daemon, Entry, Matcher, Terms
from minutely.system.windows import access, api, spawning

assert sys.platform == "win32"

TIMEOUT = 30
TERMS = Terms(
    name="Task Scheduler",
    entry="scheduled task",
    lacks_entry="Task Scheduler has no task",
    if_silent="Check in Task Scheduler that the task is enabled and may run, and read `tick logs`.",
    mails_output=False,
    after_install=" It runs while you are logged on. To have it run always, open it in Task Scheduler and "
    'choose "Run whether user is logged on or not".',
)

_SYSTEM = Path(os.environ.get("SYSTEMROOT", r"C:\Windows"), "System32")
ENVIRONMENT = spawning.account_variables() | {"PATH": str(_SYSTEM)}
"""What a task can count on."""

# The defaults would skip a tick while a process of an earlier one lives, stop on battery power, end the task
# after three days, and run it at low priority.
_TASK = """\
<Task version="1.2" xmlns="http://schemas.microsoft.com/windows/2004/02/mit/task">
  <RegistrationInfo>
    <Description>Ticks a Minutely site.</Description>
  </RegistrationInfo>
  <Triggers>
    <TimeTrigger>
      <Repetition>
        <Interval>{interval}</Interval>
      </Repetition>
      <StartBoundary>2020-01-01T00:00:00Z</StartBoundary>
    </TimeTrigger>
  </Triggers>
  <Principals>
    <Principal id="Author">
      <UserId>{account}</UserId>
      <LogonType>InteractiveToken</LogonType>
    </Principal>
  </Principals>
  <Settings>
    <MultipleInstancesPolicy>Parallel</MultipleInstancesPolicy>
    <DisallowStartIfOnBatteries>false</DisallowStartIfOnBatteries>
    <StopIfGoingOnBatteries>false</StopIfGoingOnBatteries>
    <ExecutionTimeLimit>PT0S</ExecutionTimeLimit>
    <Priority>5</Priority>
  </Settings>
  <Actions Context="Author">
    <Exec>
      <Command>{program}</Command>
      <Arguments>{arguments}</Arguments>
    </Exec>
  </Actions>
</Task>"""


def line(command: Sequence[str], minutes: int, variables: Mapping[str, str]) -> str:
    """A task that runs a Python command without a window. It is ASCII, so no redirection can spoil it."""
    from html import escape

    if variables:
        raise MinutelyError(
            f"A scheduled task cannot set {', '.join(variables)}. Install Minutely in a virtual environment."
        )
    for word in command:
        if re.search(r"%[^%\\]+%", word):
            raise MinutelyError(f"Task Scheduler would read a variable in {word}. Rename the folder.")
    text = _TASK.format(
        interval="PT1H" if minutes == 60 else f"PT{minutes}M",
        account=access.account(),
        program=escape(f'"{Path(command[0]).with_name("pythonw.exe")}"', quote=False),
        arguments=escape(subprocess.list2cmdline(command[1:]), quote=False),
    )
    return text.encode("ascii", "xmlcharrefreplace").decode()


def listing() -> list[str]:
    return []


def daemon() -> Daemon:
    raise MinutelyError("Windows has no cron, and cannot run a crontab's commands as cron would.")


def entries(matches: Matcher, site: Path) -> list[Entry]:
    """From the task's file, since what schtasks prints is translated and lacks many characters."""
    try:
        content = (_SYSTEM / "Tasks" / _name(site)).read_bytes()
    except FileNotFoundError:
        return []
    except OSError as error:
        raise MinutelyError(f"Cannot read the scheduled task {_name(site)}: {error.strerror}.") from None
    text = content.decode("utf-16" if content.startswith(b"\xff\xfe") else "utf-8", "replace")
    return [Entry(text, words)] if matches(words := _words(text)) else []


def replace(matches: Matcher, new: str | None, site: Path) -> bool:
    """Make `new`, or nothing, the site's task. False if that changes nothing.

    A task that already runs this command this often is left alone, with whatever else was chosen for it.
    """
    old = entries(lambda _: True, site)
    if new is None:
        if old:
            _schtasks("/Delete", "/TN", _name(site), "/F")
        return bool(old)
    if old and (old[0].words, _field(old[0].line, "Interval")) == (_words(new), _field(new, "Interval")):
        return False
    with tempfile.TemporaryDirectory() as folder:
        definition = Path(folder, "task.xml")
        definition.write_text(f'<?xml version="1.0" encoding="UTF-16"?>\n{new}\n', encoding="utf-16")
        _schtasks("/Create", "/TN", _name(site), "/XML", str(definition), "/F")
    return True


def _name(site: Path) -> str:
    real = os.path.normcase(os.path.realpath(site))
    readable = re.sub(r"[^a-z0-9]+", "-", os.path.basename(real))[:40]
    return f"Minutely-{readable}-{zlib.crc32(os.fsencode(real)):08x}"


def _field(text: str, name: str) -> str:
    from html import unescape

    found = re.search(f"<{name}>([^<]*)<", text)
    return unescape(found[1]) if found else ""


def _words(text: str) -> list[str]:
    shell, count = ctypes.WinDLL("shell32", use_last_error=True), ctypes.c_int()
    api.declare(shell, "CommandLineToArgvW", ctypes.c_void_p, ctypes.c_wchar_p, ctypes.c_void_p)
    program = _field(text, "Command").strip('"')
    address = shell.CommandLineToArgvW(f'"{program}" {_field(text, "Arguments")}', ctypes.byref(count))
    try:
        return list((ctypes.c_wchar_p * count.value).from_address(address))
    finally:
        api.kernel.LocalFree(ctypes.c_void_p(address))


def _schtasks(*words: str) -> None:
    said = f"no answer in {TIMEOUT} seconds"
    # Not a pipe, which a helper that schtasks starts could keep open.
    with suppress(subprocess.TimeoutExpired), tempfile.TemporaryFile() as output:
        status = subprocess.call(
            [_SYSTEM / "schtasks.exe", *words],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            timeout=TIMEOUT,
            creationflags=subprocess.CREATE_NO_WINDOW,
        )
        if status == 0:
            return
        output.seek(0)
        said = " ".join(output.read().decode("oem", "replace").split()) or f"exit status {status}"
    raise MinutelyError(
        f"Cannot change the scheduled task, so it was left as it is: {said.rstrip('.')}. "
        "Save what `tick crontab` prints as an .xml file, and import that in Task Scheduler."
    )
