"""Refusing a trigger or a schedule that cannot work, before it fires."""

import os
import sys
from collections.abc import Callable, Mapping
from typing import Any

from minutely.config.base import blame
from minutely.errors import ConfigError
from minutely.firing import definitions
from minutely.firing.timetables import timetable
from minutely.queue import arguments, outlines
from minutely.queue.signatures import Signature
from minutely.schedule import build
from minutely.site.context import Context
from minutely.site.declarations import DECLARED
from minutely.site.plan import Plan


def check_config(site: Context) -> None:
    """Raise a ConfigError that names the first calendar or trigger of tick.toml that cannot work."""
    for name in site.config.calendars:
        build.calendar(site.config, name)
    for name, settings in site.config.triggers.items():
        if name in site.plan.jobs and site.plan.jobs[name].scheduled:
            raise ConfigError(f"triggers.{name}: the job of that name has a trigger in its code. Rename one.")
        job = settings.job or name
        if job in site.plan.jobs:
            with blame(f"triggers.{name}.args"):
                # Not by its function, since a validator of the user's might refuse tick.toml on one day only.
                checked_args(site.plan, job, settings.args)
        elif not site.plan.broken:  # else it may be in the module that fails, which must stop no other
            raise ConfigError(f"triggers.{name}.job: there is no job {job!r}.{site.plan.hint(job)}")
        try:
            table = timetable(site, definitions.find(site, name))
        except ConfigError as error:  # It begins with one of the trigger's keys.
            raise ConfigError(f"triggers.{name}.{error}") from None
        with blame(f"triggers.{name}"):
            build.require_firing(table.eras[-1], site.time())


def checked_args(
    plan: Plan, job: str, args: Mapping[str, Any] | None, function: Callable[..., Any] | None = None
) -> dict[str, Any]:
    """`args` as JSON values. It refuses what `Site.enqueue` would, and what would fail the job as it starts.

    Without the job's `function`, only the types that the plan has in outline are checked.
    """
    spec = plan.spec(job)
    text = arguments.encode_args(job, spec, args)
    given = arguments.decode_args(job, text)
    arguments.checked_key(arguments.concurrency_key(job, spec, given))

    def signature() -> Signature:
        # Their outlines differ if the job has been edited since this process imported it.
        if function and outlines.of(job, function) == spec.types:
            return Signature(job, function)
        return Signature(job, outlines.stand_in(spec.types))

    plan.derive(("signature", job, id(function)), signature).convert_args(dict(given), text.encode())
    return given


def function_at_hand(plan: Plan, job: str) -> Callable[..., Any] | None:
    """The job's function, if this process has imported it from this site."""
    module = plan.spec(job).module or ""
    declared, file = DECLARED.get((module, job)), getattr(sys.modules.get(module), "__file__", None)
    if not (declared and file):
        return None
    is_ours = plan.derive(
        ("watches", file), lambda: os.path.realpath(file) in map(os.path.realpath, plan.watched)
    )
    return declared.function if is_ours else None
