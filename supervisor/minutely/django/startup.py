"""Imported first in each process that runs jobs: it starts Django, and tends its connections."""

import os
import time
from collections.abc import Iterable, Iterator
from typing import Any
from weakref import WeakKeyDictionary

import django
from asgiref.sync import SyncToAsync
from django.apps import apps
from django.db import connections, reset_queries
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.backends.signals import connection_created

from minutely import Fail, RunningJob, around
from minutely.django.project import IN_SANDBOX, is_under_test

TRUSTED_SECONDS = 0.1
"""A connection that was tried so lately is not tried again, since that takes as long as a small task."""
_trusted_until: WeakKeyDictionary[BaseDatabaseWrapper, float] = WeakKeyDictionary()

# An async job's queries run in this pool's one thread, which has connections of its own.
_ASYNC_QUERIES = SyncToAsync.single_thread_executor
_SESSION_CHANGES = ("ATTACH", "PRAGMA", "CREATE_TEMP_TABLE", "CREATE_TEMP_TRIGGER", "CREATE_TEMP_VIEW")


@around
def like_a_request(job: RunningJob) -> Iterator[None]:
    if is_under_test():  # The test's connections hold its data, so they stay open and are shared.
        _ASYNC_QUERIES.submit(_share, connections.all())
        yield
        return
    if IN_SANDBOX in os.environ:
        raise Fail("A worker would use Django's real database. In a test, run jobs with drain().")
    _in_both_threads(before=True)
    try:
        yield
    finally:
        _in_both_threads(before=False)


def _in_both_threads(before: bool) -> None:
    _tend(before)
    if _ASYNC_QUERIES._threads:
        _ASYNC_QUERIES.submit(_tend, before)


def _tend(before: bool) -> None:
    if before:
        reset_queries()
    for each in connections.all(initialized_only=True):
        if each.in_atomic_block:  # A job has left it open, and Django would keep the dead connection.
            each.close()
            del connections[each.alias]
            continue
        if before and each.connection is not None and (now := time.monotonic()) > _trusted_until.get(each, 0):
            # This makes Django try it. A worker may have been idle through a restart of the server.
            each.errors_occurred, _trusted_until[each] = True, now + TRUSTED_SECONDS
        each.close_if_unusable_or_obsolete()


def _share(wrappers: Iterable[BaseDatabaseWrapper]) -> None:
    for each in wrappers:
        if not each.allow_thread_sharing:
            each.inc_thread_sharing()
        connections[each.alias] = each


def _spare_sqlite(connection: Any, **_: object) -> None:
    """Opening the file takes longer than a small job. So it stays open a second more, while it is as new."""
    if connection.vendor != "sqlite" or (due := connection.close_at) is None:
        return
    changes = {getattr(connection.Database, f"SQLITE_{name}") for name in _SESSION_CHANGES}

    def notice(action: int, *_: object) -> int:
        if action in changes:
            connection.close_at = due
        return 0

    connection.close_at = due + 1
    connection.connection.set_authorizer(notice)


if not apps.ready:
    django.setup()
connection_created.connect(_spare_sqlite)  # After the project's own receivers, which may set pragmas.
