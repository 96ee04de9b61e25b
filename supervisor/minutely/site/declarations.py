"""What a job module uses: jobs, hooks, apps, and the exceptions by which a job steers."""

from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any, Generic, NamedTuple, TypeVar, overload

from minutely import times
from minutely.config.base import Settings, convert
from minutely.config.sections import Config, JobOptions, check_name
from minutely.errors import ConfigError, suggestion
from minutely.store.db.migrations import Migration
from minutely.store.events import Event

Function = TypeVar("Function", bound=Callable[..., Any])
Section = TypeVar("Section", bound=Settings)
Length = str | float | timedelta

EVENTS = ("process started", "process timed out", "process finished", "job failed")
HOOK_QUEUE = "hooks"


class Fail(Exception):
    """Raise it in a job to fail for good, with no retry. Its message is stored as the job's error."""


class Snooze(Exception):
    """Raise it in a job to run again after `delay`, without using up an attempt. `reason` is recorded."""

    def __init__(self, delay: Length, reason: str = "") -> None:
        super().__init__(delay, reason)
        self.seconds = times.seconds(delay)
        self.reason = reason


class Declaration(NamedTuple):
    name: str
    function: Callable[..., Any]
    options: JobOptions
    module: str
    trigger: Any = None
    catch_up: str | None = None
    events: tuple[str, ...] = ()


DECLARED: dict[tuple[str, str], Declaration] = {}
"""By module and name, as the modules were imported."""


@overload
def job(function: Function, /) -> Function: ...
@overload
def job(
    *,
    name: str | None = None,
    attempts: int = ...,
    timeout: Length = ...,
    backoff: Length = ...,
    queue: str = ...,
    priority: int = ...,
    concurrency_key: str | None = None,
    trigger: object = None,
    catch_up: str | None = None,
) -> Callable[[Function], Function]: ...
def job(
    function: Function | None = None,
    /,
    *,
    name: str | None = None,
    trigger: object = None,
    catch_up: str | None = None,
    **options: Any,
) -> Any:
    """Declare a function, plain or async, as a job. It can still be called directly.

    Declaring touches no site and no database. Durations are seconds, timedeltas, or text such as "90s".

    name: what it is enqueued as. By default, the function's name.
    attempts: how often it is tried before it has failed for good. Default 3.
    timeout: how long one attempt may run. Default "10m".
    backoff: the wait before the first retry, which doubles with each further one. Default "10s".
    queue: the queue that it waits in. Default "default".
    priority: jobs with a higher one run first. Default 0.
    concurrency_key: jobs that share it run one at a time. `{user_id}` stands for that argument.
    trigger: a Trigger that enqueues it, or a function that takes the Site and returns one.
    catch_up: which of the trigger's missed firings are made up for: "all", "latest" (default) or "none".
    """

    def declare(function: Function) -> Function:
        job_name = name or function.__name__
        check_name("job", job_name)
        checked = convert(options, JobOptions, f"@job {job_name}")
        module = function.__module__
        DECLARED[module, job_name] = Declaration(job_name, function, checked, module, trigger, catch_up)
        return function

    if function is not None and not callable(function):
        raise ConfigError(f"@job takes only keywords. Write @job(name={function!r}).")
    return declare if function is None else declare(function)


def hook(*kinds: str) -> Callable[[Function], Function]:
    """Call a function with each Event of these kinds, or of all. Each call is a job with one attempt."""
    for kind in kinds:
        if kind not in EVENTS:
            raise ConfigError(f"@hook(...): {kind!r} is not a kind of event.{suggestion(str(kind), EVENTS)}")

    def declare(function: Function) -> Function:
        name, module = f"hook.{function.__name__}", function.__module__
        DECLARED[module, name] = Declaration(
            name,
            lambda event: function(Event(**event)),
            JobOptions(attempts=1, queue=HOOK_QUEUE),
            module,
            events=kinds or EVENTS,
        )
        return function

    return declare


class App(Generic[Section]):
    """Gives a module listed in `apps` a section of tick.toml, and tables, both under its `name`.

    settings: the Settings subclass that its section is read as. `site.settings(app)` returns it.
    migrations: those that make its tables, oldest first.
    check: called with the whole config and its section. It refuses them by raising a ConfigError.
    """

    def __init__(
        self,
        name: str,
        *,
        settings: type[Section] = Settings,  # type: ignore[assignment]
        migrations: Sequence[Migration] = (),
        check: Callable[[Config, Section], None] | None = None,
    ) -> None:
        check_name("app", name)
        self.name = name
        self.settings = settings
        self.migrations = migrations
        self.check = check
