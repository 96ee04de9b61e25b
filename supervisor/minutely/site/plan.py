"""The plan: what a survey of the config and the job modules found, kept until one of them changes.

With it, a tick, the supervisor and a program that enqueues know every job without importing users' code.
"""

import os
import sys
import time
from binascii import crc32
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from minutely.config.base import convert, plain, read_value
from minutely.config.environment import child_environment, read_env_file, read_text
from minutely.config.schedule import TriggerSettings
from minutely.config.sections import CommandOptions, Config, Rate, ServiceSettings
from minutely.errors import ConfigError, MinutelyError, Unavailable, UsageError, suggestion
from minutely.state import stamps
from minutely.state.files import PLAN, PLAN_LOCK
from minutely.store.db.migrations import Migration
from minutely.system.files import PACKAGE_ROOT, read_file, replace_file

T = TypeVar("T")

IMPORT_TIMEOUT = 20
ENGINE_FILE = str(PACKAGE_ROOT / "__init__.py")
_FOOTING_KEYS = ("apps", "database", "lease", "pass_env", "sandbox", "timezone")

being_made = False
"""True in the process that makes the plan, which must not wait for one."""


class JobSpec(CommandOptions, frozen=True, omit_defaults=True):
    """A job as the survey found it declared."""

    module: str | None = None
    found_in: str | None = None
    """The app or job module whose import led to `module`."""
    command: str | list[str] | None = None
    required: frozenset[str] = frozenset()
    accepted: frozenset[str] | None = None
    """None if any argument is."""
    defaults: dict[str, Any] = {}
    """Those that its concurrency key may need, as JSON values."""
    types: dict[str, list[Any]] = {}
    """The outlines of its annotations. See queue/outlines.py."""
    scheduled: bool = False
    catch_up: str | None = None
    events: tuple[str, ...] = ()


class ServiceSpec(msgspec.Struct):
    """A service that a module declares."""

    settings: ServiceSettings
    module: str
    file: str


class Plan(msgspec.Struct, dict=True):
    """All that one survey found."""

    root: str
    """The site's folder with links resolved, so that a job ends on the release it began on."""
    state_id: str = msgspec.field(name="mark")
    """Tells this state folder from any other."""
    python: str
    """The `sys.prefix` of the installation that made it."""
    made_at: float
    watched: stamps.Stamps
    """The files and folders whose change puts it out of date."""
    stamp: str
    """A digest of `watched`, which tells one version of the site from the next."""
    settings_stamp: str
    """The same for tick.toml and .env alone."""
    local: bool
    """Whether the SQLite file that tick.toml names is on a local disk."""
    values: dict[str, Any]
    """tick.toml as last read without error."""
    env_names: list[str]
    """The names in .env."""
    contents: str = ""
    """A digest of the apps' settings and the code that declares triggers, the same on any host."""
    code: dict[str, int] = {}
    """A digest of the engine's code and of each app's, the same in any installation of them."""
    zones: str = ""
    """A digest of the rules of the time zones that the config names."""
    config_error: str | None = None
    jobs: dict[str, JobSpec] = {}
    services: dict[str, ServiceSpec] = {}
    apps: dict[str, list[Migration]] = {}
    triggers: dict[str, dict[str, Any]] = {}
    """Those that apps add."""
    broken: dict[str, str] = {}
    """Why each job module could not be imported."""
    broken_since: float = 0
    footing: stamps.Stamps = {}
    """Those of `watched` on which the database's tables depend."""
    imports: list[str] = []
    """The modules that the survey imported, in order, with those that raised an error half-way."""

    @cached_property
    def config(self) -> Config:
        """With the services that modules declare, and the triggers that apps add."""
        config = convert({key: value for key, value in self.values.items() if key not in self.apps}, Config)
        config.services.update({name: spec.settings for name, spec in self.services.items()})
        config.triggers.update(convert(self.triggers, dict[str, TriggerSettings]))
        return config

    @cached_property
    def limits(self) -> dict[str, int]:
        """Mail and hooks go one at a time, in order, unless the config says otherwise."""
        configured = {name: queue.limit for name, queue in self.config.queues.items() if queue.limit}
        return {name: self.per_worker.get(name, 1) for name in ("mail", "hooks")} | configured

    @cached_property
    def rates(self) -> dict[str, Rate]:
        return {name: Rate.read(queue.rate) for name, queue in self.config.queues.items() if queue.rate}

    @cached_property
    def per_worker(self) -> dict[str, int]:
        """Of the queues whose jobs share a worker."""
        return {name: queue.per_worker for name, queue in self.config.queues.items() if queue.per_worker > 1}

    @cached_property
    def variables(self) -> dict[str, str]:
        """Those that commands are given by `env`, which may be secrets. Equal names are numbered apart."""
        tables = [job.env for job in self.jobs.values()] + [one.env for one in self.config.services.values()]
        return {f"{name} {n}": value for n, table in enumerate(tables) for name, value in table.items()}

    @property
    def trusted_for(self) -> float:
        """For how many seconds more. A failed import is tried again, ever less often."""
        if not self.broken:
            return float("inf")
        return min(600, max(50, self.made_at - self.broken_since)) - abs(time.time() - self.made_at)

    @property
    def is_doubtful(self) -> bool:
        """Whether to survey again, though no file has changed."""
        return self.trusted_for < 0 or self.python != sys.prefix

    def derive(self, key: object, make: Callable[[], T]) -> T:
        """What `make` returns, worked out once for as long as this plan holds."""
        derived: dict[object, T] = self.__dict__.setdefault("derived", {})
        if key not in derived:
            derived[key] = make()
        return derived[key]

    def section(self, name: str, kind: type[T]) -> T:
        return self.derive((name, kind), lambda: convert(self.values.get(name, {}), kind, name))

    def timeout(self, name: str) -> float:
        """For one attempt at a job. An unknown one fails at once, so any will do."""
        return float(self.jobs[name].timeout) if name in self.jobs else 60.0

    def spec(self, name: str) -> JobSpec:
        if name in self.jobs:
            return self.jobs[name]
        if hasattr(name, "__name__"):
            raise UsageError(f"Give a job's name, such as {name.__name__!r}, and not its function.")
        raise UsageError(f"There is no job named {name!r:.200}.{self.hint(name)}")

    def hint(self, name: str) -> str:
        """Why there may be no such job, with a leading space. A like name may hide a forgotten decorator."""
        near = suggestion(str(name), (known for known in self.jobs if not known.startswith("minutely.")))
        places = ", ".join(self.config.modules) or "a job module"
        causes = dict.fromkeys(self.broken.values()) or [f"A function in {places} needs @job to be one."]
        return " ".join([near, *causes])


def digest(value: object) -> str:
    return f"{crc32(msgspec.json.encode(value, order='sorted')):08x}"


def read(state: Path) -> Plan | None:
    """The stored plan, however old."""
    try:
        return msgspec.json.decode(read_file(state / PLAN), type=Plan, dec_hook=read_value)
    except (OSError, msgspec.MsgspecError):
        return None


def read_own(state: Path) -> Plan | None:
    """The stored plan, unless another installation made it with other code, and so for other tables."""
    plan = read(state)
    if plan is None or (plan.python == sys.prefix and ENGINE_FILE in plan.watched):
        return plan
    from minutely.site.installation import digests

    return plan if plan.code and digests(plan.code).items() <= plan.code.items() else None


def is_fresh(plan: Plan, root: Path) -> bool:
    """Whether it is this site's plan, and nothing that it watches has changed."""
    return not stamps.changed(plan.watched) and _has_folder(plan, root)


def _has_folder(plan: Plan, root: Path) -> bool:
    """The plan may have been made through another path to the site, or for the site it was copied from."""
    return stamps.stamp(f"{plan.root}/") == stamps.stamp(f"{root}/")


def is_overtaken(plan: Plan, state: Path) -> bool:
    """Whether a later survey could import what this one could not, which takes no edit of a watched file."""

    def look() -> bool:
        stored = read(state)
        return bool(stored and plan.broken.keys() - stored.broken.keys())

    return bool(plan.broken) and plan.derive(("overtaken", stamps.stamp(f"{state}/{PLAN}")), look)


def serves_meanwhile(plan: Plan, root: Path) -> bool:
    """Whether a plan that is out of date still leads to the right database, with the right tables."""
    import tomllib

    same_state = os.path.realpath(f"{plan.root}/state") == os.path.realpath(root / "state")
    if not same_state or not plan.footing or stamps.changed(plan.footing):
        return False
    if not _has_folder(plan, root) and any(plan.apps.values()):
        return False
    if ("TICK_DATABASE" in read_env_file(root)[0]) != ("TICK_DATABASE" in plan.env_names):
        return False
    try:
        values = tomllib.loads(read_text(root / "tick.toml"))
    except (ValueError, RecursionError):
        return False
    return all(values.get(key) == plan.values.get(key) for key in _FOOTING_KEYS)


def has_same_settings(plan: Plan, root: Path) -> bool:
    """Whether tick.toml and .env are as they were."""
    paths = {name: os.path.join(plan.root, name) for name in ("tick.toml", ".env")}
    return all(plan.watched.get(path) == stamps.stamp(str(root / name)) for name, path in paths.items())


def load(root: Path, state: Path, distrusted: Plan | None = None, exclusive: bool = True) -> Plan:
    """A fresh plan, other than `distrusted`. Of those who ask for an `exclusive` survey, one makes it.

    Two surveys at once are only a waste, so the supervisor does without the lock and its library's memory.
    """

    def usable() -> Plan | None:
        plan = read_own(state)
        return plan if plan and is_fresh(plan, root) and plan != distrusted else None

    if plan := usable():
        return plan
    if not exclusive:
        return _survey(root, state)
    from minutely.system.locks import exclusively

    with exclusively(state / PLAN_LOCK, timeout=6 * IMPORT_TIMEOUT):
        return usable() or _survey(root, state)


def _survey(root: Path, state: Path) -> Plan:
    """Run the survey apart, and again without any module that ends or stalls it."""
    import subprocess

    from minutely.system.spawning import describe_exit, python_command, run_aside

    crashed_modules: dict[str, str] = {}
    crashed_on: stamps.Stamps = {}
    env = child_environment(root, _passed_names(root))
    while True:
        command = python_command(
            "minutely.runner.survey", str(root), msgspec.json.encode(crashed_modules).decode()
        )
        try:
            done = run_aside(command, env, IMPORT_TIMEOUT)
            lines, errors, cause = done.stdout.splitlines(), done.stderr, describe_exit(done.returncode)
        except OSError as error:
            raise Unavailable(
                f"Cannot start a process to read the site {root}: {error.strerror}.",
                "Check the account's limit of processes.",
            ) from None
        except subprocess.TimeoutExpired as stalled:
            lines, errors = (stalled.stdout or b"").splitlines(), b""
            cause = f"was still busy after {IMPORT_TIMEOUT} seconds"
        kind, _, rest = (lines[-1] if lines else b"").partition(b" ")
        if kind == b"plan":
            made = msgspec.json.decode(rest, type=Plan, dec_hook=read_value)
            if crashed_on:  # A crash speaks only of the files as they were then. An edit may have mended it.
                made.watched |= crashed_on
                made.stamp = digest(made.watched)
                rest = msgspec.json.encode(plain(made))
            with suppress(OSError):  # On a full disk the site goes on without a stored plan.
                replace_file(state / PLAN, rest)
            return made
        if kind == b"refused":
            raise ConfigError(msgspec.json.decode(rest))
        if kind != b"importing":
            said = errors.decode(errors="replace").strip().rpartition("\n")[2]
            raise MinutelyError(f"Cannot read the site {root}: the process that does so {cause}. {said}")
        crashed_modules[rest.decode()] = f"the process that imported it {cause}"
        for line in lines:
            if line.startswith(b"watching "):
                crashed_on = msgspec.json.decode(line.partition(b" ")[2]) | crashed_on


def _passed_names(root: Path) -> list[str]:
    """`pass_env`, which a module may need as it is imported. The survey names any fault in the file."""
    import tomllib

    try:
        text = read_text(root / "tick.toml")
        return convert(tomllib.loads(text).get("pass_env", []), list[str]) if "pass_env" in text else []
    except (ValueError, RecursionError):
        return []
