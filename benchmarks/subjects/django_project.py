"""The settings and the manage.py of a project whose one app is `shop`. `produce COUNT` enqueues."""

import json
import os
import sys
from pathlib import Path

BASE_DIR = Path(__file__).resolve().parent
SECRET_KEY = "benchmark"
CHOICES = json.loads((BASE_DIR / "choices.json").read_text(encoding="utf-8"))
INSTALLED_APPS = ["django.contrib.contenttypes", "shop", CHOICES["app"]]
TASKS = {"default": {"BACKEND": CHOICES["backend"]}}
DATABASES = {"default": CHOICES["database"]}

if __name__ == "__main__":
    import django
    from django.core.management import execute_from_command_line

    os.environ["DJANGO_SETTINGS_MODULE"] = "django_project"
    if sys.argv[1] == "produce":
        django.setup()
        import work
        from shop.tasks import lookup

        lookup.enqueue(-1)  # It opens the database.
        work.produce("each", sys.argv[2], lookup.enqueue, print)
    else:
        execute_from_command_line()
