"""What Django's settings say about the site."""

import os
import sys
from collections.abc import Mapping
from typing import Any

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured

SETTINGS_VARIABLE = "DJANGO_SETTINGS_MODULE"
IN_SANDBOX = "MINUTELY_DJANGO_SANDBOX"
"""A variable that the processes of a test's sandbox have."""


def our_alias() -> str | None:
    """The first in TASKS whose backend is ours."""
    from django.utils.module_loading import import_string

    for alias, entry in getattr(settings, "TASKS", {}).items():
        if hasattr(import_string(entry["BACKEND"]), "site_folder"):
            return str(alias)
    return None


def site_folder(options: Mapping[str, Any] | None = None) -> str:
    """The folder that a backend's OPTIONS name, by default those of the first of ours."""
    if options is None:
        options = settings.TASKS[alias].get("OPTIONS", {}) if (alias := our_alias()) else {}
    base, named = getattr(settings, "BASE_DIR", ""), os.path.expanduser(options.get("site", ""))
    if not (base or named):
        raise ImproperlyConfigured('There is no BASE_DIR, so give the backend "OPTIONS": {"site": FOLDER}.')
    return os.path.abspath(os.path.join(base, named))


def is_under_test() -> bool:
    """Django's runner and pytest-django both call `setup_test_environment`, which leaves this."""
    return hasattr(getattr(sys.modules.get("django.test.utils"), "_TestState", None), "saved_data")
