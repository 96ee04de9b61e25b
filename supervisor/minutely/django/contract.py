"""Django's tasks API: `django.tasks`, or its backport where that is what the project has."""

from importlib import import_module
from typing import TYPE_CHECKING

import django
from django.conf import settings

if TYPE_CHECKING or django.VERSION < (6,) or "django_tasks" in settings.INSTALLED_APPS:
    from django_tasks import base, exceptions, signals, task_backends
    from django_tasks.backends.base import BaseTaskBackend
    from django_tasks.utils import normalize_json

    import_module("django_tasks.checks")
else:
    from django.tasks import base, exceptions, signals, task_backends
    from django.tasks.backends.base import BaseTaskBackend
    from django.utils.json import normalize_json

__all__ = [
    "BaseTaskBackend",
    "InvalidTask",
    "base",
    "exceptions",
    "normalize_json",
    "signals",
    "task_backends",
]

InvalidTask: type[Exception] = getattr(exceptions, "InvalidTask", None) or exceptions.InvalidTaskError
