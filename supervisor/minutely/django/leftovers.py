"""Imported after each app's tasks.py, to declare what could not be known until then."""

import sys

from django.apps import apps

from minutely import Event, current, hook
from minutely.django import declaring, results
from minutely.django.contract import base, signals, task_backends
from minutely.django.project import our_alias

# Tasks of other backends can come to ours, by `using(backend=...)`.
for config in apps.get_app_configs():
    for each in list(getattr(sys.modules.get(f"{config.name}.tasks"), "__dict__", {}).values()):
        if issubclass(type(each), base.Task):
            declaring.declare(each)

if len(signals.task_finished.receivers) > 1:  # The first is Django's own log.

    @hook("job failed")
    def task_finished(event: Event) -> None:
        """Send the signal for a task that was ended before it could do so itself."""
        site, task, alias = current().site, declaring.DECLARED.get(event.name), our_alias()
        job = results.stored(site, event.job_id or 0)
        last = [each["outcome"] for each in results.history(site, event.job_id or 0)[-1:]]
        if task and alias and job and last != ["raised"]:
            result = results.of_job(site, job, task, alias)
            signals.task_finished.send(type(task_backends[alias]), task_result=result)
