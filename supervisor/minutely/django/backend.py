"""The backend that TASKS names."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any

from django.core.checks import CheckMessage
from django.utils import timezone
from django.utils.module_loading import autodiscover_modules

from minutely import UsageError, find_site
from minutely.django import calls, checks, declaring, project, results
from minutely.django.contract import BaseTaskBackend, InvalidTask, base, exceptions, signals
from minutely.django.framework import open_transactions
from minutely.django.results import AnyTask, Result


class Backend(BaseTaskBackend):
    """Runs tasks as jobs of a Minutely site. OPTIONS may name the "site", which by default is BASE_DIR."""

    task_class = declaring.Task
    supports_async_task = supports_defer = supports_get_result = supports_priority = True

    @cached_property
    def site_folder(self) -> str:
        return project.site_folder(self.options)

    def enqueue(self, task: AnyTask, args: Any, kwargs: Any) -> Result:
        self.validate_task(task)
        result: Result = base.TaskResult(
            task=task,
            id="",
            status=results.Status.READY,
            enqueued_at=timezone.now(),
            started_at=None,
            last_attempted_at=None,
            finished_at=None,
            args=args,
            kwargs=kwargs,
            backend=self.alias,
            errors=[],
            worker_ids=[],
        )
        declaring.declare(task)  # It may be another backend's.
        results.amend(result, id=str(self._add(task, result)))
        announcement = _Announcement(type(self), result)
        if found := open_transactions():
            results.mark_undoable(find_site(self.site_folder), result)
            announcement.await_commits(found)
        else:
            announcement()
        return result

    def _add(self, task: AnyTask, result: Result) -> int:
        site, name = find_site(self.site_folder), task.module_path
        packed = calls.pack(calls.parameters(task.func, task.takes_context), result.args, result.kwargs)
        options = declaring.enqueue_options(task, packed)
        if at := task.run_after:
            options |= {"at": at if timezone.is_aware(at) else timezone.make_aware(at), "delay": None}
        if "wake" in options and str(site.root) != self.site_folder:
            del options["wake"]  # A Sandbox has caught it, and its test runs the jobs.
        try:
            return site.enqueue(name, packed, queue=task.queue_name, priority=int(task.priority), **options)
        except UsageError:
            if name in site.plan.jobs or site.plan.broken:
                raise
            cure = checks.NOT_AN_APP if "minutely.django" not in site.config.apps else None
            cure = cure or "Put it in the tasks.py of an installed app, or import its module there."
            raise InvalidTask(f"The site {site.root} does not know the task {name}. {cure}") from None

    def get_result(self, result_id: str) -> Result:
        text = str(result_id)
        for connection in open_transactions():  # Nobody else can see such a job yet.
            for _, action, *_ in connection.run_on_commit:
                if isinstance(action, _Announcement) and action.result.id == text:
                    return action.result
        site = find_site(self.site_folder)
        job = results.stored(site, int(text)) if text.isdecimal() and len(text) < 19 else None
        if job and job["name"] not in declaring.DECLARED:
            autodiscover_modules("tasks")  # A row never names what to import.
        if not (job and job["name"] in declaring.DECLARED):
            raise exceptions.TaskResultDoesNotExist(result_id)
        return results.of_job(site, job, declaring.DECLARED[job["name"]], self.alias)

    def check(self, **kwargs: Any) -> Iterable[CheckMessage]:
        return [] if project.is_under_test() else list(checks.of_backend(self.options))


class _Announcement:
    """Sends `task_enqueued` once the job exists."""

    def __init__(self, sender: type, result: Result) -> None:
        self.sender, self.result, self._left = sender, result, 1

    def await_commits(self, connections: list[Any]) -> None:
        self._left = len(connections)
        for each in connections:
            each.on_commit(self)

    def __call__(self) -> None:
        self._left -= 1
        if not self._left:
            signals.task_enqueued.send(self.sender, task_result=self.result)
