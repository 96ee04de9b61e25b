"""The backend for Django's tasks. See docs/django.md.

Importing this reads no settings, since Django imports it while it starts, and a survey before that.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from django.apps import apps as _installed

from minutely import App
from minutely.django.framework import Django

if TYPE_CHECKING:
    from minutely.django.backend import Backend as Backend


def _modules() -> Iterator[str]:
    yield "minutely.django.startup"
    if _installed.ready:
        yield from (f"{each.name}.tasks" for each in _installed.get_app_configs())
        yield "minutely.django.leftovers"


app: App = App("django", modules=_modules)  # type: ignore[type-arg]
Django().register()

if not TYPE_CHECKING:

    def __getattr__(name):
        if name != "Backend":
            raise AttributeError(f"module 'minutely.django' has no attribute {name!r}")
        from minutely.django.backend import Backend

        return Backend
