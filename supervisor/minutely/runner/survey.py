"""Making the plan, in a process of its own because it imports users' code.

It reports on standard output, a line each: `importing MODULE` and `imported`, then `plan` or `refused`.
"""

import faulthandler
import os
import re
import sys
import sysconfig
import time
import tomllib
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import msgspec

from minutely.api.site import Site
from minutely.config.base import convert, plain
from minutely.config.environment import read_env_file, read_text, redact
from minutely.config.schedule import TriggerSettings
from minutely.config.sections import DEFAULT_MODULES, CommandSettings, Config, JobOptions
from minutely.errors import ConfigError, UsageError, suggestion
from minutely.firing.checking import check_config
from minutely.queue import outlines
from minutely.queue.values import FAULTS, read_plain, write
from minutely.runner import service, vetting
from minutely.schedule import zone_rules
from minutely.site import installation, loading, modules, plan
from minutely.site.declarations import DECLARED, App, Declaration
from minutely.site.loading import BUILT_IN
from minutely.site.plan import JobSpec, Plan
from minutely.state import stamps, ticks
from minutely.state.files import BEAT, IMPORT_FAILURES, STATE_ID
from minutely.system.files import is_local
from minutely.times import find_zone

LARGEST_CONFIG = 5 * 1024**2
_MODULE_ENDINGS = (".py", f"{os.sep}__init__.py")
_UNQUOTED = re.compile("Invalid value|Expected newline")


class Survey:
    """One reading of a site. It does not import the `crashed_modules`, which have ended an earlier one."""

    def __init__(self, root: Path, crashed_modules: dict[str, str], report: Callable[[str], object]) -> None:
        self.root = root
        self.real = root.resolve()
        self.state = (root / "state").resolve()
        self.earlier = plan.read(self.state)
        self.broken = {
            module: f"{module} cannot be imported: {cause}." for module, cause in crashed_modules.items()
        }
        self.broken |= loading.reported_failures(self.earlier) if self.earlier else {}
        self.report = report
        self.stamps_reported = 0
        self.imports: list[str] = []
        self.apps_files: list[str] = []
        """The user's files that the apps have imported."""
        self.cut_short: str | None = None
        """Why an app may not have come to name all of its modules."""
        self.found_in: dict[tuple[str, str], str] = {}
        """For each key of DECLARED, the app or job module whose import led to it."""
        # Stamps are taken before reading, so that an edit made meanwhile is noticed next time.
        self.settings_stamps = stamps.take([str(self.real / "tick.toml"), str(self.real / ".env")])
        code = [self.real / "state" / IMPORT_FAILURES, plan.ENGINE_FILE, sysconfig.get_path("purelib")]
        self.watched = self.settings_stamps | stamps.take(list(map(str, code)))
        self.variables, self.env_fault = read_env_file(root)

    def run(self) -> Plan:
        """Make the plan. If the config is wrong, a site that has run before keeps its last good one."""
        os.chdir(self.real)
        loading.enter(str(self.real), "survey")
        try:
            if self.env_fault:
                raise ConfigError(self.env_fault)
            return self._checked(self._read())
        except ConfigError as error:
            if not (self.earlier and (ticks.history(self.state).times or (self.state / BEAT).exists())):
                raise
            fallback = self._plan(self.earlier.values, self._apps(self.earlier.values))
            fallback.apps = self.earlier.apps
            fallback.config_error = redact(str(error), self.variables)
            return fallback

    def _read(self) -> dict[str, Any]:
        path = self.root / "tick.toml"
        if path.stat().st_size > LARGEST_CONFIG:
            raise ConfigError(f"{path}: it is larger than the limit of 5 MB.")
        try:
            return dict(msgspec.to_builtins(tomllib.loads(read_text(path))))
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            hint = ' Text and durations need quotes, as in "10m".' if _UNQUOTED.match(str(error)) else ""
            raise ConfigError(f"{path}: this is not valid TOML: {error}.{hint}") from None

    def _checked(self, values: dict[str, Any]) -> Plan:
        """The plan for these values of tick.toml, unless anything in them is wrong."""
        try:
            apps = self._apps(values)
            for module in values.get("apps", []):
                if module in self.broken:
                    raise ConfigError(f"apps: {self.broken[module]}")
            sections = [*Config.__struct_fields__, *apps]
            for key in values:
                if key not in sections:
                    raise ConfigError(f"{key}: unknown key.{suggestion(key, sections)}")
            found = self._plan(values, apps)
            try:
                find_zone(found.config.timezone)
            except UsageError as error:
                raise ConfigError(f"timezone: {error}") from None
            for name, app in apps.items():
                section = convert(values.get(name, {}), app.settings, name)
                if app.check:
                    app.check(found.config, section)
            check_config(Site(self.root, plan=found))
        except UsageError as error:
            raise ConfigError(
                f"{self.root / 'tick.toml'}: {str(error).removeprefix('tick.toml: ')}"
            ) from None
        return found

    def _apps(self, values: dict[str, Any]) -> dict[str, App[Any]]:
        """Import the apps, and then the job modules."""
        config = convert({key: values[key] for key in ("apps", "modules") if key in values}, Config)
        found = modules.find(self.real, config.modules)
        self.watched = found.watched | self.watched
        for module in [*BUILT_IN, *config.apps]:
            self._import(module)
        self.apps_files = _users_files()
        loaded = [sys.modules[module] for module in config.apps if module not in self.broken]
        apps = {app.name: app for module in loaded for app in vars(module).values() if isinstance(app, App)}
        for app in apps.values():
            self._import_named_by(app)
        for file in found.files:
            self._import(modules.name_of(self.real, file))
        for pattern in config.modules:
            path = modules.fixed_part(pattern) if "*" in pattern else Path(pattern)
            if pattern not in DEFAULT_MODULES and not (self.real / path).exists():
                self.broken[pattern] = f"`modules` in tick.toml names {pattern}, but there is no {path}."
        return apps

    def _import_named_by(self, app: App[Any]) -> None:
        module = ""
        for module in app.modules():
            package, _, name = module.rpartition(".")
            folders = getattr(sys.modules.get(package), "__path__", ())
            files = [f"{folder}{os.sep}{name}{end}" for folder in folders for end in _MODULE_ENDINGS]
            self.watched = stamps.take(list(filter(loading.is_users, files))) | self.watched
            if package not in sys.modules or (folders and find_spec(module)):
                self._import(module)
        self.cut_short = self.cut_short or self.broken.get(module)

    def _import(self, module: str) -> None:
        if module in self.broken or module in self.imports:
            return
        if len(self.watched) > self.stamps_reported:  # In case this import ends the process.
            self.report(f"watching {msgspec.json.encode(self.watched).decode()}")
            self.stamps_reported = len(self.watched)
        self.report(f"importing {module}")
        if module not in BUILT_IN:
            self.imports.append(module)
        try:
            loading.import_module(module)
        except BaseException as error:
            self.watched = stamps.take([file for file, _ in loading.users_places(error)]) | self.watched
            self.broken[module] = loading.describe_failure(str(self.real), module, error)
        self.found_in = dict.fromkeys(DECLARED, module) | self.found_in
        self.report("imported")

    def _plan(self, values: dict[str, Any], apps: dict[str, App[Any]]) -> Plan:
        watched = stamps.take(_users_files()) | self.watched
        footing = [plan.ENGINE_FILE]
        if any(app.migrations for app in apps.values()):
            footing += [sysconfig.get_path("purelib"), *self.apps_files]
        in_config = convert({"services": values.get("services", {})}, Config).services
        found = Plan(
            root=str(self.real),
            state_id=self._state_id(),
            python=sys.prefix,
            code=installation.digests(["minutely", *values.get("apps", [])]),
            made_at=time.time(),
            watched=watched,
            stamp="",
            settings_stamp=plan.digest(self.settings_stamps),
            local=is_local(self.real / str(values.get("database", "state/tick.db"))),
            values=values,
            env_names=sorted(self.variables),
            apps={name: list(app.migrations) for name, app in apps.items()},
            triggers=_triggers_of(apps, values),
            broken=self.broken,
            footing={path: watched[path] for path in footing if path in watched},
            imports=self.imports,
            services=service.find(self.earlier, in_config, self.broken),
        )
        zones = zone_rules.names(found.config)
        found.watched |= stamps.take(zone_rules.files(zones))
        found.stamp, found.zones = plan.digest(found.watched), plan.digest(zone_rules.changes(zones))
        found.jobs = self._jobs(found.config)
        still_broken = self.earlier and self.earlier.broken.keys() == self.broken.keys()
        found.broken_since = self.earlier.broken_since if self.earlier and still_broken else found.made_at
        names = sorted({spec.module for spec in found.jobs.values() if spec.scheduled and spec.module})
        sources = [
            Path(str(sys.modules[name].__file__)).read_bytes() for name in names if name in sys.modules
        ]
        sections = {key: value for key, value in values.items() if key in apps}
        found.contents = plan.digest([sources, sections])
        return found

    def _state_id(self) -> str:
        path = self.state / STATE_ID
        if not (path.exists() and path.stat().st_size):
            with open(path, "w", encoding="ascii") as file:
                file.write(os.urandom(4).hex())
                file.flush()
                os.fsync(file.fileno())  # After a power cut, claims must still be known as ours.
        return path.read_text(encoding="ascii")

    def _jobs(self, config: Config) -> dict[str, JobSpec]:
        """Those that are declared in code, and the commands. A declaration that cannot run is `broken`."""
        # A module that is broken for now keeps its jobs, so that they are accepted and their triggers fire.
        before = self.earlier.jobs if self.earlier else {}
        for spec in before.values():
            cause = self.broken.get(spec.found_in or "") or self.cut_short
            if spec.module and spec.module not in sys.modules and cause:
                self.broken.setdefault(spec.module, cause)
        jobs = {name: spec for name, spec in before.items() if spec.module in self.broken}
        owners: dict[str, str] = {}
        for (module, name), declared in DECLARED.items():
            if module not in sys.modules:
                continue
            if name in owners or (name.startswith("minutely.") and module not in BUILT_IN):
                owner = owners.get(name, "the engine")
                fault = f", a name that belongs to {owner}. Rename one; until then, neither runs."
            elif cause := vetting.fault(declared):
                owners[name], fault = module, f"{cause}; until then, it does not run."
            else:
                owners[name] = module
                jobs[name] = msgspec.structs.replace(
                    _spec(declared), found_in=self.found_in.get((module, name))
                )
                continue
            self.broken[f"{name} in {module}"] = f"{module} declares the job {name}{fault}"
            if not name.startswith("minutely."):
                jobs.pop(name, None)
        return jobs | _commands(config, owners)


def _commands(config: Config, owners: dict[str, str]) -> dict[str, JobSpec]:
    """The jobs of tick.toml. `owners` has the module of each name that is taken."""
    commands = dict(config.jobs)
    for name, trigger in config.triggers.items():
        if trigger.command is not None:
            if name in commands:
                raise ConfigError(f"triggers.{name}: [jobs.{name}] has this name. Write job = {name!r}.")
            # As under cron, a line that has failed is not run again unless it asks to be.
            table = {"attempts": 1, "command": trigger.command} | plain(trigger.overrides)
            commands[name] = convert(table, CommandSettings, f"triggers.{name}")
    for name in commands:
        if name in owners or name.startswith("minutely."):
            kind, owner = "jobs" if name in config.jobs else "triggers", owners.get(name, "the engine")
            raise ConfigError(f"{kind}.{name}: {owner} has a job of this name. Rename one.")
    return {name: JobSpec(**msgspec.structs.asdict(job)) for name, job in commands.items()}


def _triggers_of(apps: dict[str, App[Any]], values: dict[str, Any]) -> dict[str, dict[str, Any]]:
    found: dict[str, dict[str, Any]] = {}
    for section, app in apps.items():
        own = app.triggers(convert(values.get(section, {}), app.settings, section)) if app.triggers else {}
        for name, keys in own.items():
            if name in found or name in convert(values.get("triggers", {}), dict[str, Any], "triggers"):
                raise ConfigError(f"{section}.{name}: a trigger has this name. Rename one.")
            convert(keys, TriggerSettings, f"{section}.{name}")
            found[name] = keys
    return found


def _users_files() -> list[str]:
    """Those of the modules that have been imported so far."""
    return sorted(filter(loading.is_users, loading.module_files().values()))


def _spec(declared: Declaration) -> JobSpec:
    parameters = vetting.parameters(declared.function)
    named = [p for p in parameters or () if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
    in_key = [p for p in named if f"{{{p.name}" in (declared.options.concurrency_key or "")]
    # A decorator may supply or rename arguments, so the wrapped function's signature proves nothing.
    open_ended = hasattr(declared.function, "__wrapped__")
    takes_any = open_ended or parameters is None or any(p.kind == p.VAR_KEYWORD for p in parameters)
    return JobSpec(
        **{name: getattr(declared.options, name) for name in JobOptions.__struct_fields__},
        module=declared.module,
        required=frozenset(p.name for p in named if p.default is p.empty and not open_ended),
        accepted=None if takes_any else frozenset(p.name for p in named),
        defaults={p.name: _as_given(p.default) for p in in_key if p.default is not p.empty},
        types=outlines.of(declared.name, declared.function),
        scheduled=declared.trigger is not None,
        catch_up=declared.catch_up,
        events=declared.events,
    )


def _as_given(default: object) -> Any:
    """A parameter's default, as it would be stored if it were given."""
    try:
        return read_plain(write(default))
    except FAULTS:
        return None  # A mark such as object(), which stands for "not given".


def main(root: str, crashed_modules: str) -> None:
    # What a module prints as it is imported must not mix with the report.
    channel = open(os.dup(1), "w", encoding="utf-8")  # noqa: SIM115
    os.dup2(2, 1)

    def report(line: str) -> None:
        print(line, file=channel, flush=True)

    faulthandler.dump_traceback_later(2 * plan.IMPORT_TIMEOUT, exit=True)  # in case its parent is killed
    plan.being_made = True
    survey = Survey(Path(root), msgspec.json.decode(crashed_modules), report)
    try:
        report(f"plan {msgspec.json.encode(plain(survey.run())).decode()}")
    except ConfigError as error:
        report(f"refused {msgspec.json.encode(redact(str(error), survey.variables)).decode()}")
    os._exit(0)  # A module may have left threads running.
