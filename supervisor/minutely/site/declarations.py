"""What a job module uses: jobs, hooks, apps, and the exceptions by which a job steers."""

import sys
from collections.abc import Callable, Iterable, Sequence
from datetime import timedelta
from typing import Any, Generic, NamedTuple, TypeVar

from minutely import times
from minutely.config.base import Settings, convert
from minutely.config.sections import Config, JobOptions, check_name
from minutely.errors import ConfigError, suggestion
from minutely.store.db.migrations import Migration
from minutely.store.events import Event

Function = TypeVar("Function", bound=Callable[..., Any])
Section = TypeVar("Section")
Length = str | float | timedelta

EVENTS = ("process started", "process timed out", "process finished", "job failed")
HOOK_QUEUE = "hooks"


class Fail(Exception):
    """Raise it in a job to fail for good, with no retry. Its message is stored as the job's error."""


class Snooze(Exception):
    """Raise it in a job to run again after `delay`, without using up an attempt.

    reason: is recorded with the attempt.
    queue: hold back the job's whole queue for that long, as when an API has answered 429.
    """

    def __init__(self, delay: Length, reason: str = "", *, queue: bool = False) -> None:
        super().__init__(delay, reason)
        self.seconds = times.seconds(delay)
        self.reason = reason
        self.queue = queue


class Declaration(NamedTuple):
    """A job or a hook, as its module declared it."""

    name: str
    function: Callable[..., Any]
    options: JobOptions
    module: str
    trigger: Any = None
    catch_up: str | None = None
    events: tuple[str, ...] = ()
    hooked: Callable[..., Any] | None = None
    """The function of a hook, which `function` calls."""
    import_id: object = None
    """Tells one import of the module from the next."""
    is_repeated: bool = False
    """Whether that import declared the name twice."""


DECLARED: dict[tuple[str, str], Declaration] = {}
"""By module and name, as the modules were imported."""


def declare_job(
    function: Callable[..., Any],
    *,
    name: str | None = None,
    trigger: object = None,
    catch_up: str | None = None,
    **options: Any,
) -> Declaration:
    """The part of `@job` that makes a function known to the survey and the worker."""
    name = name or _name_of(function, "Give it one, as in job(name=...)(...).")
    check_name("job", name)
    checked = convert(options, JobOptions, f"@job {name}")
    return _register(Declaration(name, function, checked, "", trigger, catch_up))


def _name_of(function: Callable[..., Any], cure: str) -> str:
    if not isinstance(name := getattr(function, "__name__", None), str):
        raise ConfigError(f"A {type(function).__name__} has no name to be declared under.", cure)
    return name


def importing_module() -> dict[str, Any]:
    """The globals of the module that is being imported, or else those of the program.

    What is declared belongs to that module, since a wrapper or a partial may come from any other.
    """
    frame = sys._getframe()
    while frame.f_back and not (frame.f_code.co_name == "<module>" and frame.f_globals.get("__spec__")):
        frame = frame.f_back
    return frame.f_globals


def is_imported(names: dict[str, Any]) -> bool:
    """Whether these are still a module's globals. A module that is imported anew has others."""
    return getattr(sys.modules.get(names.get("__name__", "")), "__dict__", None) is names


def _register(declared: Declaration) -> Declaration:
    names = importing_module()
    module, import_id = names.get("__name__", "__main__"), names.get("__spec__")
    if module == "__main__":
        module, import_id = getattr(declared.hooked or declared.function, "__module__", module), None
    earlier = DECLARED.get((module, declared.name))
    is_repeated = bool(earlier and import_id and earlier.import_id is import_id)
    declared = declared._replace(module=module, import_id=import_id, is_repeated=is_repeated)
    DECLARED[module, declared.name] = declared
    return declared


def hook(*kinds: str) -> Callable[[Function], Function]:
    """Call a function with each Event of these kinds, or of all. Each call is a job with one attempt."""
    for kind in kinds:
        if kind not in EVENTS:
            raise ConfigError(f"@hook(...): {kind!r} is not a kind of event.{suggestion(str(kind), EVENTS)}")

    def declare(function: Function) -> Function:
        name = _name_of(function, "Call it from a function, and make that the hook.")
        options = JobOptions(attempts=1, queue=HOOK_QUEUE)
        declared = Declaration(f"hook.{name}", lambda event: function(Event(**event)), options, "")
        _register(declared._replace(events=kinds or EVENTS, hooked=function))
        return function

    return declare


class App(Generic[Section]):
    """Gives a module listed in `apps` a section of tick.toml, and tables, both under its `name`.

    settings: the Settings subclass, or dict of one, that its section is read as. `site.settings(app)` has it.
    triggers: called with its section. It returns further triggers by name, each as the keys of tick.toml.
    migrations: those that make its tables, oldest first.
    check: called with the whole config and its section. It refuses them by raising a ConfigError.
    modules: yields the names of further job modules, each of which is imported before the next is asked for.
        One that its package does not have is passed over, until its file appears.
    """

    def __init__(
        self,
        name: str,
        *,
        settings: type[Section] = Settings,  # type: ignore[assignment]
        triggers: Callable[[Section], dict[str, dict[str, Any]]] | None = None,
        migrations: Sequence[Migration] = (),
        check: Callable[[Config, Section], None] | None = None,
        modules: Callable[[], Iterable[str]] = tuple,
    ) -> None:
        check_name("app", name)
        self.name = name
        self.settings = settings
        self.triggers = triggers
        self.migrations = migrations
        self.check = check
        self.modules = modules
