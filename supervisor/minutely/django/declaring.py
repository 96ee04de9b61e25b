"""A task that also takes Minutely's options, and the job that is declared for it."""

from dataclasses import dataclass, field, fields, replace
from typing import Any, Self

from minutely import UsageError, job
from minutely.django import calls
from minutely.django.contract import base
from minutely.django.results import AnyTask
from minutely.django.running import job_function

DECLARED: dict[str, AnyTask] = {}
"""By module path, as their modules were imported."""

_OF_ENQUEUE = ("key", "once", "wake", "delay", "expires")
_DJANGOS = {each.name for each in fields(base.Task)}


@dataclass(frozen=True, kw_only=True, init=False)
class Task(base.Task):  # type: ignore[type-arg]
    """`@task` also takes the options of `@job`. Both it and `using` take those of `Site.enqueue`."""

    declared: dict[str, Any] = field(compare=False)
    given: dict[str, Any] = field(compare=False)

    def __init__(self, declared: Any = None, given: Any = None, **values: Any) -> None:
        ours = {name: values.pop(name) for name in values.keys() - _DJANGOS}
        object.__setattr__(self, "declared", declared or ours)
        object.__setattr__(self, "given", given or {})
        super().__init__(**values)
        declare(self)

    def using(self, **options: Any) -> Self:
        ours = {name: options.pop(name) for name in options.keys() - _DJANGOS}
        task = super().using(**options)
        return replace(task, given=self.given | ours) if ours else task


def declare(task: AnyTask) -> None:
    """Make the task's function a job, unless it is one."""
    name = task.module_path
    if name in DECLARED and DECLARED[name].func is task.func:
        return
    options = {key: value for key, value in getattr(task, "declared", {}).items() if key not in _OF_ENQUEUE}
    function: Any = job_function(task)
    function.__signature__ = calls.job_signature(task.func, task.takes_context)
    job(name=name, queue=task.queue_name, priority=int(task.priority), **options)(function)
    DECLARED[name] = task


def enqueue_options(task: AnyTask, packed: dict[str, Any]) -> dict[str, Any]:
    """Ours, for `Site.enqueue`. In a `key` that `@task` gives, `{name}` stands for that argument."""
    if not isinstance(task, Task) or not (task.declared or task.given):
        return {}
    options = {key: value for key, value in task.declared.items() if key in _OF_ENQUEUE}
    if isinstance(key := options.get("key"), str) and "key" not in task.given:
        own = calls.parameters(task.func, task.takes_context)
        defaults = {each.name: each.default for each in own if each.default is not each.empty}
        try:
            options["key"] = key.format_map(defaults | packed)
        except (LookupError, ValueError, AttributeError, TypeError) as error:
            raise UsageError(f"The key {key!r} of {task.module_path} needs {error}.") from None
    return options | task.given
