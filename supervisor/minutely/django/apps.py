"""The entry in INSTALLED_APPS, which brings `manage.py tick` and the system checks."""

from importlib import import_module

from django.apps import AppConfig


class MinutelyConfig(AppConfig):
    name = "minutely.django"
    label = "minutely"

    def ready(self) -> None:
        import_module("minutely.django.contract")
