"""`manage.py tick ...`: Minutely's commands, for the project's site."""

import os
import re
import subprocess
import sys
from argparse import REMAINDER, ArgumentParser
from pathlib import Path
from typing import Any

import msgspec
from django.conf import settings
from django.core.management import BaseCommand, CommandError, CommandParser

from minutely import MinutelyError, create_site, find_zone
from minutely.django.project import SETTINGS_VARIABLE, site_folder

CONFIG = """\
# `manage.py tick doctor` checks this file.
timezone = "{timezone}"
apps = ["minutely.django"]   # It finds the tasks.py of each installed app.
modules = []                 # Other files with tasks or jobs, such as "shop/emails.py".

[workers]
max = 2

# [triggers.cleanup]
# cron = "30 2 * * *"
# job = "shop.tasks.cleanup"
"""


class Command(BaseCommand):
    help = "Run a Minutely command for this project's site. See `manage.py tick --help`."
    requires_system_checks: list[str] = []

    def run_from_argv(self, argv: list[str]) -> None:
        """The arguments are for `tick` to read, but for those that Django has used already."""
        djangos = ArgumentParser(add_help=False, allow_abbrev=False)
        for option in ("--settings", "--pythonpath"):
            djangos.add_argument(option)
        words = djangos.parse_known_args(argv[2:])[1]
        try:
            if not _is_init(words) and sys.platform != "win32":  # So that signals reach it.
                os.execv(sys.executable, _command_line(words))
            self.handle(*words)
        except CommandError as error:
            self.stderr.write(f"Error: {error}")
            sys.exit(error.returncode)

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("args", nargs=REMAINDER)

    def handle(self, *words: str, **_: Any) -> None:
        if _is_init(words):
            parser = ArgumentParser("manage.py tick init", description="Make the project's site.")
            parser.add_argument("--timezone", default=settings.TIME_ZONE, help="by default, TIME_ZONE")
            try:
                self._init(Path(site_folder()), parser.parse_args(words[1:]).timezone)
            except (MinutelyError, OSError) as error:
                raise CommandError(error, returncode=getattr(error, "exit_code", 1)) from None
        elif status := subprocess.call(_command_line(words)):
            raise CommandError(f"tick exited with {status}.", returncode=status)

    def _init(self, root: Path, timezone: str) -> None:
        config = CONFIG.format(timezone=find_zone(timezone))
        if not (root / "tick.toml").exists():
            _add_variables(root)
        with create_site(root, config) as site:
            self.stdout.write(f"Made a site in {site.root}, in the zone {timezone}.")
            for cause in dict.fromkeys(site.plan.broken.values()):
                self.stderr.write(f"{cause} Workers get their variables from .env, not from your shell.")
        self.stdout.write(
            "Next: write a task in an app's tasks.py, and run `manage.py tick crontab --install`."
        )


def _is_init(words: Any) -> bool:
    return bool(words) and words[0] == "init"


def _command_line(words: Any) -> list[str]:
    return [sys.executable, "-P", "-m", "minutely", "--site", site_folder(), *words]


def _add_variables(root: Path) -> None:
    """Give .env what a worker needs to find the settings, unless it has that."""
    module = os.environ.get(SETTINGS_VARIABLE) or settings.SETTINGS_MODULE
    file = Path(os.path.abspath(str(sys.modules[module].__file__)))
    home = file.parents[module.count(".") + (file.name == "__init__.py")]
    manage = Path(os.path.abspath(sys.argv[0]))
    folders = {home, manage.parent if manage.name == "manage.py" else home} - {root}
    wanted = {SETTINGS_VARIABLE: module}
    if folders:
        wanted["PYTHONPATH"] = msgspec.json.encode(os.pathsep.join(sorted(map(str, folders)))).decode()
    root.mkdir(parents=True, exist_ok=True)
    with open(root / ".env", "a+b", opener=lambda path, flags: os.open(path, flags, 0o600)) as env:
        env.seek(0)
        text = env.read().decode("utf-8-sig", errors="replace")
        missing = [name for name in wanted if not re.search(rf"(?m)^\s*(export\s+)?{name}\s*=", text)]
        gap = "\n" if missing and text and not text.endswith("\n") else ""
        env.write((gap + "".join(f"{name}={wanted[name]}\n" for name in missing)).encode())
