"""A child has a hidden console and a job object of its own, and is given its lock before it may run."""

import errno
import msvcrt
import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary, finalize

from minutely.system.locks import Lock
from minutely.system.process import TOKEN
from minutely.system.signals import ENDED_BY_CTRL_C
from minutely.system.windows import api, jobs, locks

assert sys.platform == "win32"

NO_WINDOW = subprocess.CREATE_NO_WINDOW
_SUSPENDED = 4
_APPEND_ONLY = 0x4 | 0x80 | api.SYNCHRONIZE
"""Each write goes to the end, also after the log has been cut short by rotation."""
_SHARE_ALL = 7
_ALL_ACCESS = 0x1F0FFF
_ACCESS_DENIED = 5

# Windows sets these for every process of an account, and many programs fail without them.
_OF_ACCOUNT = (
    *("ALLUSERSPROFILE", "APPDATA", "COMMONPROGRAMFILES", "COMMONPROGRAMFILES(X86)", "COMPUTERNAME"),
    *("COMSPEC", "HOMEDRIVE", "HOMEPATH", "LOCALAPPDATA", "NUMBER_OF_PROCESSORS", "OS", "PATHEXT"),
    *("PROCESSOR_ARCHITECTURE", "PROGRAMDATA", "PROGRAMFILES", "PROGRAMFILES(X86)", "PROGRAMW6432"),
    *("PUBLIC", "SYSTEMDRIVE", "SYSTEMROOT", "TEMP", "TMP", "USERDOMAIN", "USERNAME", "USERPROFILE"),
    "WINDIR",
)


class Child(subprocess.Popen[bytes]):
    job: api.Handle
    was_heard = False


CHILDREN: "WeakValueDictionary[int, Child]" = WeakValueDictionary()


def account_variables() -> dict[str, str]:
    return {name: os.environ[name] for name in _OF_ACCOUNT if name in os.environ}


def host_environment() -> dict[str, str]:
    system = Path(os.environ.get("SYSTEMROOT", r"C:\Windows"))
    folders = [
        Path(sys.executable).parent,
        Path(sys.base_prefix, "Library", "bin"),  # conda keeps Python's own libraries there.
        *(system / name for name in ("System32", "", "System32/Wbem", "System32/WindowsPowerShell/v1.0")),
    ]
    return {
        **account_variables(),
        "PATH": os.pathsep.join(str(folder) for folder in folders if folder.is_dir()),
        "PYTHONUTF8": "1",
    }


def scratch_variables(folder: Path) -> dict[str, str]:
    return dict.fromkeys(("TEMP", "TMP", "TMPDIR"), str(folder))


def spawn(
    command: str | Sequence[str],
    *,
    cwd: Path,
    env: Mapping[str, str],
    log: Path,
    lock: Lock | None = None,
    nice: int = 0,
) -> Child:
    """Start `command` apart from us, writing to `log`, and hand it `lock`.

    The child is given its job's handle last. If we die before that, the job closes and takes the child with
    it, so one that still stands suspended never keeps a lock.
    """
    import psutil

    with suppress(OSError):
        api.kernel.SetConsoleCtrlHandler(None, False)  # A child would inherit our deafness to Ctrl-C.
    # A hidden console rather than none, or each console program that the child starts would open a window.
    flags = subprocess.CREATE_NO_WINDOW | _SUSPENDED | _priority(nice)
    output = msvcrt.open_osfhandle(api.open_file(log, _APPEND_ONLY, _SHARE_ALL), os.O_WRONLY)
    try:
        streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
        child = _break_away(flags, launch_options(command, env, cwd) | streams)
    finally:
        os.close(output)
    try:
        child.job = jobs.create(env.get(TOKEN))
        finalize(child, child.job.close)
        with api.open_process(child.pid, _ALL_ACCESS) as process:
            api.kernel.AssignProcessToJobObject(child.job, process)
            if lock:
                locks.hand_over(lock.path, process)
            with suppress(psutil.NoSuchProcess):
                psutil.Process(child.pid).resume()
            with suppress(PermissionError):  # It has ended already.
                child.job.give_to(process)
    except BaseException:
        child.kill()
        child.wait()
        raise
    CHILDREN[child.pid] = child
    return child


def _break_away(flags: int, options: dict[str, Any]) -> Child:
    """Outside the job that we may be in, such as a scheduled task's, if that job allows it."""
    try:
        return Child(creationflags=flags | subprocess.CREATE_BREAKAWAY_FROM_JOB, **options)
    except OSError as error:
        if error.winerror != _ACCESS_DENIED:
            raise
    return Child(creationflags=flags, **options)


def _priority(nice: int) -> int:
    if nice >= 15:
        return subprocess.IDLE_PRIORITY_CLASS
    return subprocess.BELOW_NORMAL_PRIORITY_CLASS if nice > 0 else subprocess.NORMAL_PRIORITY_CLASS


def launch_options(command: str | Sequence[str], env: Mapping[str, str], cwd: Path | None) -> dict[str, Any]:
    """Popen's arguments."""
    variables = {name.upper(): value for name, value in env.items()}
    if isinstance(command, str):
        return {"args": command, "shell": True, "env": variables, "cwd": cwd}
    program = find_program(command[0], variables.get("PATH", ""), cwd or Path.cwd())
    if program is None:
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), command[0])
    ours = Path(sys.executable).with_name("python.exe")
    if program in (ours, Path(sys.executable)):
        program = ours
        if sys.prefix != sys.base_prefix:
            # A venv's python.exe only starts the real one, whose pid we need. So does multiprocessing.
            program = Path(vars(sys)["_base_executable"]).with_name("python.exe")
            variables["__PYVENV_LAUNCHER__"] = str(ours)
    return {"args": [str(program), *command[1:]], "env": variables, "cwd": cwd}


def find_program(name: str, search_path: str, cwd: Path) -> Path | None:
    """Windows itself would search the parent's folders and PATH, not the child's."""
    folders = search_path.split(os.pathsep) if Path(name).name == name else [""]
    endings = [*([""] if Path(name).suffix else []), ".exe", ".com", ".bat", ".cmd"]
    paths = (cwd / folder / f"{name}{ending}" for folder in folders for ending in endings)
    return next(filter(Path.is_file, paths), None)


def has_ended(child: Child) -> bool:
    """The child's number passes to no stranger while we hold its handle."""
    return child.poll() is not None


def describe_exit(code: int | None) -> str:
    if code is None:
        return "ended"
    if was_killed(code):
        return "was killed" if code == api.KILLED else "was ended by Ctrl-C"
    return f"exited with status {code}" if code < 2**31 else f"crashed with status 0x{code:X}"


def was_killed(code: int) -> bool:
    """Whether an exit code tells of an end from outside, rather than of a fault."""
    return code in (api.KILLED, ENDED_BY_CTRL_C)
