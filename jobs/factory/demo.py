"""The demo: a simulated week in a sandbox, run by the real command."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from jobs.factory.creation import create_factory
from minutely import MinutelyError, Site, UsageError

WORDS = "Monday 25 January to Monday 1 February 2027"
END = "2027-02-01T00:00"
TICKS = ["2027-01-25T00:00", *(f"2027-01-{day}T00:00" for day in range(26, 32)), END]
NEXT = [
    (END, "status", "the site's health"),
    (END, "schedule", "what fires next"),
    (END, "factory audit", "do records, reports and pay agree?"),
    (END, "factory void incidents 1", "withdraw an incident that was paid"),
    ("2027-02-01T04:00", "--wait", "mails its revision, and the next shift"),
]

_MARK = Path("state", "demo")


def prepare(folder: Path) -> Site:
    """A new simulated site. Of an earlier demo, only what the demo itself made is removed."""
    if os.environ.get("TICK_DATABASE") or _names_a_database(folder / ".env"):
        raise UsageError("TICK_DATABASE is set, and the demo must not write there. Unset it first.")
    if (folder / _MARK).is_file():
        if (folder / "tick.toml").exists():
            _run(folder, "stop")
        for name in ("reports", "state"):
            if (folder / name).exists():
                shutil.rmtree(folder / name)
        (folder / "tick.toml").unlink(missing_ok=True)
    elif folder.exists() and any(folder.iterdir()):
        raise UsageError(
            f"{folder} is not a demo, and is not empty. Name a new folder: tick factory demo DIR"
        )
    site = create_factory(folder, "UTC", since=None)
    (folder / _MARK).write_text("`tick factory demo` may delete this site's state and reports.\n", "utf-8")
    return site


def tick(folder: Path, *words: str) -> None:
    done = _run(folder, *words)
    if done.returncode:
        raise MinutelyError(f"`tick {' '.join(words)}` failed in {folder}:\n{done.stdout.strip()}")


def check(site: Site) -> None:
    if row := site.query_one(
        "SELECT id, name, state, error FROM jobs WHERE state <> 'done' ORDER BY id LIMIT 1"
    ):
        raise MinutelyError(f"Job {row['id']} of the demo, {row['name']}, is {row['state']}: {row['error']}")


def _run(folder: Path, *words: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        [sys.executable, "-P", "-m", "minutely", "--site", str(folder), *words],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
        check=False,
    )


def _names_a_database(env_file: Path) -> bool:
    from dotenv import dotenv_values

    return env_file.is_file() and bool(dotenv_values(env_file).get("TICK_DATABASE"))
