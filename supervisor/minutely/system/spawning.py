"""Starting a child that is cut off from its parent's terminal, descriptors and environment."""

import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from threading import Thread

from minutely.system.files import PACKAGE_ROOT

if sys.platform == "win32":
    from minutely.system.windows.spawning import *
else:
    from minutely.system.posix.spawning import *

# What Python itself may need in order to start, and to trust the host's certificates.
_INHERITED = (
    *("LD_LIBRARY_PATH", "PYTHONHOME", "PYTHONPATH", "PYTHONUSERBASE"),
    *("SSL_CERT_DIR", "SSL_CERT_FILE"),
)


def base_environment() -> dict[str, str]:
    """The same whether a shell or cron started us."""
    inherited = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    return host_environment() | {"PYTHONUNBUFFERED": "1"} | inherited


def python_command(module: str, *args: str) -> list[str]:
    """Runs `main(*args)` of one of our modules, from this very copy of the package."""
    source_root = str(PACKAGE_ROOT.parent)
    program = (
        f"import sys; {source_root!r} in sys.path or sys.path.insert(0, {source_root!r}); "
        # What is imported stays, so collecting garbage meanwhile would only delay the start.
        f"import gc; gc.disable(); from {module} import main; gc.freeze(); gc.enable(); main(*sys.argv[1:])"
    )
    return [_interpreter(), "-P", "-X", "utf8", "-c", program, *args]


def _interpreter() -> str:
    """Under uWSGI or mod_wsgi, `sys.executable` is the web server."""
    if os.path.basename(sys.executable).lower().startswith(("python", "pypy")):
        return sys.executable
    name = "python.exe" if sys.platform == "win32" else "python{}.{}".format(*sys.version_info)
    found = (Path(sys.prefix, folder, name) for folder in ("bin", "Scripts", "."))
    return str(next((path for path in found if path.exists()), sys.executable))


def run_aside(
    command: Sequence[str], env: Mapping[str, str], timeout: float
) -> subprocess.CompletedProcess[bytes]:
    """Run `command` to its end, and take its output."""
    options = launch_options(command, env, None)
    return subprocess.run(
        **options, creationflags=NO_WINDOW, stdin=subprocess.DEVNULL, capture_output=True, timeout=timeout
    )


def start_aside(command: Sequence[str], env: Mapping[str, str]) -> subprocess.Popen[bytes]:
    """Start `command` with pipes to its input and from its output."""
    options = launch_options(command, env, None)
    return subprocess.Popen(
        **options,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        creationflags=NO_WINDOW,
    )


def start_attached(
    command: str | Sequence[str], env: Mapping[str, str], cwd: Path, stdout: int | None, stderr: int | None
) -> subprocess.Popen[bytes]:
    """Start `command` as part of this process's family, with a pipe to its input."""
    options = launch_options(command, env, cwd)
    return subprocess.Popen(**options, stdin=subprocess.PIPE, stdout=stdout, stderr=stderr)


def describe_refusal(error: Exception, command: str | Sequence[str]) -> str:
    """Why a user's command could not be started, with the cure where it is plain."""
    if not (isinstance(error, OSError) and error.filename):
        return f"{error}."
    cause = f"{error.filename}: {error.strerror}."
    if isinstance(command, str) or str(error.filename) != command[0]:
        return cause
    if " " in command[0] and not command[1:]:
        return f"{cause} Make each word an item of the list, or write the command as a string."
    return f"{cause} Write the full path of an executable file, or set PATH in .env."


def disown(child: subprocess.Popen[bytes]) -> None:
    """Have a thread wait for `child`, so that it leaves no zombie in a program that lives on."""
    with suppress(RuntimeError):  # The child may have taken the last process that the host allows.
        Thread(target=child.wait, daemon=True).start()
