"""`tick crontab --import`: a crontab as triggers that behave as its lines did, and what to know of them."""

import os
import re
import shutil
import time
from collections import Counter
from collections.abc import Iterable
from typing import Any

from minutely.api.creation import host_timezone
from minutely.config.environment import SECRET_NAME
from minutely.config.sections import Config
from minutely.errors import UsageError
from minutely.firing import definitions
from minutely.hosting.importer import commands, reading
from minutely.hosting.importer.reading import Line
from minutely.schedule import build
from minutely.site.plan import Plan
from minutely.system import scheduler

LARGEST = 1024**2
_FOR_CRON_ITSELF = ("MAILFROM", "CONTENT_TYPE", "CONTENT_TRANSFER_ENCODING", "RANDOM_DELAY")
_CONTROLS = "[\x00-\x08\x0a-\x1f\x7f-\x9f\ud800-\udfff]"


class Import:
    """`toml` is to be added to the tick.toml that `plan` was made from, if there is one."""

    def __init__(self, texts: Iterable[str], plan: Plan | None) -> None:
        self._config = plan.config if plan else Config()
        self._numbers: Counter[str] = Counter()
        self._taken = {*plan.jobs, *definitions.of_plan(plan)} if plan else set()
        self._daemon, self._zone = scheduler.daemon(), host_timezone()
        self._out: list[str] = []
        self._moved: list[tuple[Line, str]] = []
        self._left: list[str] = []
        self._notes: list[str] = []
        lines = list(reading.read(texts, self._daemon.is_debians))
        ticks = [line for line in lines if line.kind == "entry" and commands.is_tick(line.command)]
        # `--install` puts the line last.
        self._alerts_to = (ticks[0] if ticks else lines[-1]).variables.get("MAILTO") if lines else None
        for line in lines:
            if line in ticks:
                self._left.append(f"Line {line.number} is Minutely's own, and stays in the crontab.")
                continue
            try:
                self._take(line)
            except UsageError as error:
                cause = str(error) if str(error).endswith((".", "?")) else f"{error}."
                self._left.append(f"Line {line.number} cannot be carried over: {cause}")

    @property
    def toml(self) -> str:
        """It starts on a line of its own, however the file that it is added to ends."""
        text = re.sub(r"\n{3,}", "\n\n", "\n".join(self._out)).strip("\n")
        return f"\n{text}\n" if any(line.startswith("[") for line in self._out) else ""

    @property
    def advice(self) -> list[str]:
        """Lines for the user."""
        steps = [f"Line {line.number} ({name}): {line.text}" for line, name in self._moved]
        sections = {
            "Not carried over:": self._left,
            "What will differ:": [*self._differences(), *self._notes] if steps else [],
            "With the tables in tick.toml, remove these lines from the crontab, or they run twice:": steps,
        }
        said = [] if steps else ["The crontab has no line to import.", ""]
        for title, items in sections.items():
            said += [title, *(f"  {item}" for item in items), ""] if items else []
        return [*said, "Nothing has been changed."]

    def _take(self, line: Line) -> None:
        if line.kind == "comment":
            self._out.append(re.sub(_CONTROLS, "\ufffd", line.text))
        elif line.kind == "variable":
            self._note_variable(line)
        elif line.kind == "unreadable":
            raise UsageError("it is neither a variable, nor five time fields and a command")
        else:
            table = self._table(line)
            if name := self._imported_as(table):
                self._left.append(f"Line {line.number} is in tick.toml already.")
            else:
                name = self._new_name(line.command)
                rows = [f"{key} = {_value(value)}" for key, value in table.items()]
                self._out += [f"[triggers.{_key(name)}]", *rows, ""]
                self._note_entry(line)
            self._moved.append((line, name))

    def _table(self, line: Line) -> dict[str, Any]:
        env = self._daemon.variables | line.variables
        env.pop("LOGNAME", None)  # Cron lets no crontab change it.
        # With -n, cronie and the BSDs mail only if the command fails.
        command = re.sub(r"^-n\s+", "", line.command)
        if re.search("[\0\ud800-\udfff]", "".join([command, line.stdin, *env, *env.values()])):
            raise UsageError("it, or a variable above it, is not UTF-8 text")
        if not command.strip():
            raise UsageError("its command is empty")
        user = re.match(r"([\w-]+)\s", command)
        if user and os.path.isabs(os.path.expanduser(f"~{user[1]}")) and not shutil.which(user[1]):
            raise UsageError(f"it names the user {user[1]}, as in a system's crontab. Take that word out")
        zone = env.get("CRON_TZ") or self._zone
        try:
            build.require_firing(build.era("", build.Timing(zone, cron=line.schedule)), time.time())
        except UsageError as error:
            raise UsageError(re.sub(r"^(cron|timezone): ", "", str(error))) from None
        return {
            "cron": line.schedule,
            "timezone": zone,
            "command": command,
            "stdin": line.stdin,
            "cwd": env.get("HOME") or "~",
            "env": env,
            "inherit_env": False,
            "attempts": 1,
            "timeout": "never",
            "tell": "failure" if env.get("MAILTO") == "" or command != line.command else "output",
        }

    def _imported_as(self, table: dict[str, Any]) -> str | None:
        for name, trigger in self._config.triggers.items():
            same = all(getattr(trigger, key) == table[key] for key in ("cron", "command", "stdin", "env"))
            if same and all(name != taken for _, taken in self._moved):
                return name
        return None

    def _new_name(self, command: str) -> str:
        name = stem = commands.name_for(command)
        while name in self._taken:
            self._numbers[stem] += 1
            name = f"{stem}-{self._numbers[stem] + 1}"
        self._taken.add(name)
        return name

    def _note_variable(self, line: Line) -> None:
        name = line.text.partition("=")[0].strip(" \t'\"")
        value, place = line.variables.get(name, ""), f"Line {line.number}"
        if name in _FOR_CRON_ITSELF:
            self._left.append(f"{place}: {name} reaches the commands, but Minutely does not act on it.")
        elif name == "CRON_TZ" and self._daemon.is_debians and value not in ("", self._zone):
            self._notes.append(
                f"{place}: this host's cron ignores CRON_TZ, and has run the lines below it by {self._zone}. "
                f"They will now go by {value}."
            )
        elif name == "MAILTO" and not value:
            self._notes.append(f"{place}: the lines below it tell no output, but their failures are alerts.")
        elif name == "MAILTO" and value != self._alerts_to:
            self._notes.append(
                f"{place}: output goes where cron mails Minutely's own line. It also goes to {value} "
                "if that is a full address and [mail] is set up."
            )
        elif re.search(SECRET_NAME, name.upper()):
            self._notes.append(f"{place}: {name} will be in tick.toml, so keep that file private.")

    def _note_entry(self, line: Line) -> None:
        if line.schedule == "@reboot":
            self._notes.append(
                f"Line {line.number} runs at the site's first tick after each boot. If the site has not "
                "ticked since this boot, that is its next tick. If the command never ends, make it a service."
            )
        ranges = re.findall(r"(\d+)-(\d+)", line.schedule)
        if "#" in line.schedule or any(int(low) > int(high) for low, high in ranges):
            self._notes.append(
                f"Line {line.number}: crons differ on {line.schedule!r}, so it may now run at other times. "
                "See `tick schedule`."
            )
        if commands.stays_behind(line.command):
            self._notes.append(
                f"Line {line.number} seems to leave a process in the background, which would keep its "
                "worker busy or be ended with it. Keep it in the foreground, make it a service, or leave the "
                "line to cron."
            )

    def _differences(self) -> list[str]:
        found = [
            "No overlap: a command that still runs is not started again. To allow it, add overlap = true.",
            'Catch-up: after downtime, a missed command runs once, late. To skip it, add catch_up = "none".',
            f"At most {self._config.workers.max} commands run at once, and the others wait. "
            "To allow more, raise max under [workers].",
            "A command that fails raises an alert. One that exits with status 75 is run again in a minute.",
            "A command that `tick stop` or `tick restart` cuts short is run again. See their --drain.",
        ]
        if self._alerts_to == "":
            found.append(
                'MAILTO="" holds for Minutely\'s own line, so no output or alert would reach you. '
                "Set MAILTO to your address just above that line."
            )
        if "TZ" in os.environ:
            found.append(f"The zone {self._zone} comes from your shell's TZ. Check that it is the host's.")
        return found


def _key(name: str) -> str:
    return name if re.fullmatch(r"[\w-]+", name, re.ASCII) else _value(name)


def _value(value: object) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{_key(key)} = {_value(each)}" for key, each in value.items()) + " }"
    if not isinstance(value, str):
        return str(value).lower()
    if re.search(r'["\\]', value) and not re.search(f"'|{_CONTROLS}", value):
        return f"'{value}'"
    escaped = value.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
    return '"' + re.sub(_CONTROLS, lambda found: f"\\u{ord(found[0]):04x}", escaped) + '"'
