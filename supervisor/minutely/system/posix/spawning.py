"""A child leads a session of its own, and inherits its lock."""

import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from minutely.system.files import open_private
from minutely.system.locks import Lock

assert sys.platform != "win32"

Child = subprocess.Popen[bytes]
NO_WINDOW = 0


def host_environment() -> dict[str, str]:
    import pwd

    try:
        account = pwd.getpwuid(os.getuid())
        user, home = account.pw_name, account.pw_dir
    except KeyError:
        user, home = str(os.getuid()), "/"
    homebrew = ["/opt/homebrew/bin"] if sys.platform == "darwin" else []
    folders = [os.path.dirname(sys.executable), *homebrew, "/usr/local/bin", "/usr/bin", "/bin"]
    return {
        "HOME": os.environ.get("HOME", home),
        "LOGNAME": user,
        "USER": user,
        "SHELL": "/bin/sh",
        "PATH": os.pathsep.join(dict.fromkeys(folders)),
        "LANG": "C.UTF-8",
    }


def scratch_variables(folder: Path) -> dict[str, str]:
    return {"TMPDIR": str(folder)}


def find_program(name: str, search_path: str, cwd: Path) -> Path | None:
    import shutil

    found = shutil.which(name if Path(name).name == name else cwd / name, path=search_path)
    return Path(found) if found else None


def launch_options(command: str | Sequence[str], env: Mapping[str, str], cwd: Path | None) -> dict[str, Any]:
    """Popen's arguments."""
    return {"args": command, "shell": isinstance(command, str), "env": env, "cwd": cwd}


def spawn(
    command: str | Sequence[str],
    *,
    cwd: Path,
    env: Mapping[str, str],
    log: Path,
    lock: Lock | None = None,
    nice: int = 0,
) -> Child:
    """Start `command` in a session of its own, writing to `log`, and hand it `lock`."""
    output = open_private(log, os.O_RDWR | os.O_APPEND)  # Also reading, so that a pipe cannot break.
    try:
        return subprocess.Popen(
            **launch_options(command, env, cwd),
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            pass_fds=[lock.descriptor] if lock else [],
            start_new_session=True,
            umask=0o022,
            preexec_fn=(lambda: os.nice(nice)) if nice else None,
        )
    finally:
        os.close(output)


def has_ended(child: Child) -> bool:
    """Leaves the child unreaped where it can, so that its number cannot pass to a stranger."""
    if child.returncode is not None or not hasattr(os, "waitid"):
        return child.poll() is not None
    try:
        return os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is not None
    except ChildProcessError:
        return child.poll() is not None


def describe_exit(code: int | None) -> str:
    if code is None:
        return "ended"
    if code >= 0:
        return f"exited with status {code}"
    names = {member.value: member.name for member in signal.Signals}
    return f"was killed by {names.get(-code, f'signal {-code}')}"


def was_killed(code: int) -> bool:
    """Whether an exit code tells of an end from outside, rather than of a fault."""
    return -code in (signal.SIGKILL, signal.SIGTERM)
