"""Completing the names of jobs, triggers, queues and services, from the stored plan and nothing slower."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path

import click
from click.shell_completion import CompletionItem

from minutely.firing import definitions
from minutely.site import plan as plans
from minutely.site.plan import Plan


def _jobs(plan: Plan) -> Iterable[str]:
    return (name for name in plan.jobs if not name.startswith("minutely."))


def _pausable(plan: Plan) -> Iterable[str]:
    return [*definitions.of_plan(plan), *plan.config.services, *(spec.queue for spec in plan.jobs.values())]


_NAMES: dict[str, Callable[[Plan], Iterable[str]]] = {
    **dict.fromkeys(("enqueue", "jobs", "retry", "cancel", "dismiss"), _jobs),
    **dict.fromkeys(("schedule", "why", "run", "backfill"), definitions.of_plan),
    **dict.fromkeys(("pause", "resume"), _pausable),
    "logs": lambda plan: plan.config.services,
}


def offer_names(command: click.Command) -> None:
    """Have the command's NAME or --name complete, if it has one."""

    def complete(ctx: click.Context, incomplete: str) -> list[CompletionItem]:
        root = ctx.find_root()
        plan = plans.read(Path(os.path.expanduser(root.params.get("site") or root.obj or "."), "state"))
        names = sorted(set(_NAMES[str(command.name)](plan))) if plan else []
        return [CompletionItem(name) for name in names if name.startswith(incomplete)]

    for parameter in command.params:
        if parameter.name == "name" and command.name in _NAMES:
            parameter.shell_complete = complete  # type: ignore[method-assign]
