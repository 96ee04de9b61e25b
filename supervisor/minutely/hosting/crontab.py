"""The command that ticks a site from cron, and telling its line from all others."""

import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from minutely import times
from minutely.errors import MinutelyError, UsageError
from minutely.system import scheduler
from minutely.system.entries import Entry
from minutely.system.files import PACKAGE_ROOT

# It starts as fast as a script does. `-m` has runpy to import, and pip's `tick` has re.
_START = ["-P", "-c", "import minutely.__main__"]
_PYTHON_NEEDS = ("LD_LIBRARY_PATH", "PYTHONHOME", "PYTHONPATH", "PYTHONUSERBASE")


def line(root: Path, every: str = "1m") -> str:
    minutes, rest = divmod(int(times.seconds(every) * 1000), 60_000)
    if rest or not minutes or 60 % minutes:
        raise UsageError(f"Cron cannot tick evenly every {every}. Choose 1m, 2m, 5m, 10m, 15m, 30m or 1h.")
    script = PACKAGE_ROOT.parents[1] / "tick.py"
    in_checkout = PACKAGE_ROOT.parent.name == "supervisor" and script.is_file()
    program = [_unresolved(sys.executable), *([_unresolved(script)] if in_checkout else _START)]
    return scheduler.line([*program, "--site", _unresolved(root)], minutes, _needed_variables(program))


def install(root: Path, text: str | None) -> bool:
    """Make `text` the site's only line, or remove its lines. False if the crontab was so already."""
    return scheduler.replace(lambda words: _arguments(words, root) == [], text, root)


def installed(root: Path) -> list[Entry]:
    """The lines that tick the site, with or without options."""

    def ticks(words: list[str]) -> bool:
        rest = _arguments(words, root)
        return rest is not None and (not rest or rest[0].startswith("-"))

    return scheduler.entries(ticks, root)


def _arguments(words: list[str], root: Path) -> list[str] | None:
    """What follows the site, if the command is ours and names it."""
    if "--site" not in words[:-1]:
        return None
    at = words.index("--site")
    program, site = words[:at], words[at + 1]
    is_python = bool(program) and Path(program[0]).name.startswith("python")
    start = program[1:] if is_python else program
    ours = start in (_START, ["-m", "minutely"], ["-P", "-m", "minutely"]) or (
        len(start) == 1 and Path(start[0]).name in ("tick", "tick.py")
    )
    same = os.path.realpath(Path.home() / site.removeprefix("~/")) == os.path.realpath(root)
    return words[at + 2 :] if ours and same else None


def _unresolved(path: str | Path) -> str:
    """An absolute path that still leads through the links of the shell's folder, which a deploy repoints."""
    whole, shells = Path(os.path.abspath(path)), os.environ.get("PWD", "")
    with suppress(OSError, ValueError):
        if os.path.isabs(shells) and os.path.samefile(shells, "."):
            return str(shells / whole.relative_to(os.getcwd()))
    return str(whole)


def _needed_variables(program: list[str]) -> dict[str, str]:
    """None, unless a trial shows that Python cannot start Minutely without those that this shell has."""
    for variables in ({}, {name: os.environ[name] for name in _PYTHON_NEEDS if name in os.environ}):
        trial = subprocess.run(
            [*program, "status", "--help"],
            env=scheduler.ENVIRONMENT | variables,
            cwd=Path(program[0]).anchor,
            stdin=subprocess.DEVNULL,
            capture_output=True,
        )
        if trial.returncode == 0:
            return variables
    said = trial.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    raise MinutelyError(
        f"{program[0]} cannot start Minutely in {scheduler.TERMS.name}'s empty environment ({said}). "
        "Install it in a virtual environment."
    )
