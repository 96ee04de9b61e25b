"""A real Django project, which the tests drive from outside."""

import json
import os
import subprocess
import sys
from importlib.metadata import version
from textwrap import dedent
from urllib.parse import parse_qsl, urlsplit

from minutely import Site

API = "django.tasks" if int(version("django").split(".")[0]) >= 6 else "django_tasks"

MANAGE = """
import os, sys
from django.core.management import execute_from_command_line
os.environ.setdefault("DJANGO_SETTINGS_MODULE", "settings")
execute_from_command_line(sys.argv)
"""
SETTINGS = """
from pathlib import Path
BASE_DIR = Path(__file__).resolve().parent
SECRET_KEY, TIME_ZONE, DEFAULT_AUTO_FIELD = "x", "Europe/Berlin", "django.db.models.AutoField"
INSTALLED_APPS = ["shop", "minutely.django"]
TASKS = {"default": {"BACKEND": "minutely.django.Backend", "QUEUES": []}}
DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": BASE_DIR / "db.sqlite3"}}
"""
MODELS = """
from django.db import models

class Note(models.Model):
    text = models.TextField()
"""
TASKS = """
import os, time
from pathlib import Path
from django.db import connection, transaction
from django.tasks import task
from minutely import Fail, job
from shop.models import Note

@task
def count(text="x"):
    return Note.objects.filter(text=text).count()

@task
async def acount(text="x"):
    return await Note.objects.filter(text=text).acount()

@job
def ours(n: int) -> int:
    return n + Note.objects.count()
"""
PRELUDE = """
import django, json
django.setup()
from django.db import connection, connections, transaction
from django.tasks import default_task_backend, exceptions, signals
from shop.models import Note
from shop.tasks import *
from pathlib import Path
from minutely import Site, UsageError

def tick(*words):
    import subprocess, sys
    return subprocess.run([sys.executable, "-m", "minutely", *words], capture_output=True, text=True)

def refusal(call, *args, **kwargs):
    try:
        call(*args, **kwargs)
    except Exception as error:
        return f"{type(error).__name__}: {error}"
"""


def on_postgres(url, **more):
    """Settings that put Django on that database."""
    parts = urlsplit(url)
    database = {"ENGINE": "django.db.backends.postgresql", "NAME": parts.path[1:], "HOST": parts.hostname}
    database |= {"PORT": parts.port, "USER": parts.username, "PASSWORD": parts.password}
    return f"DATABASES['default'] = {database | {'OPTIONS': dict(parse_qsl(parts.query))} | more}\n"


class Project:
    def __init__(self, root, tasks="", settings=""):
        self.root = self.site_root = root
        self.env = {key: value for key, value in os.environ.items() if not key.startswith("TICK_")}
        files = {"manage.py": MANAGE, "settings.py": SETTINGS + dedent(settings), "shop/__init__.py": ""}
        for name, text in (
            files | {"shop/models.py": MODELS, "shop/tasks.py": TASKS + dedent(tasks)}
        ).items():
            self.write(name, text)

    def write(self, name, text):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).write_text(dedent(text).replace("django.tasks", API))

    def python(self, *words, status=0, **env):
        done = subprocess.run(
            [sys.executable, *words],
            cwd=self.root,
            env=self.env | env,
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout + done.stderr

    def manage(self, *words, **options):
        return self.python("manage.py", *words, **options)

    def set_up(self, config=""):
        """Django's table, and the site."""
        (self.root / "tick.toml").write_text(f"apps = ['minutely.django']\nmodules = []\n{config}")
        with open(self.root / ".env", "a") as env:
            env.write("DJANGO_SETTINGS_MODULE=settings\n")
        self.run("with connection.schema_editor() as editor: editor.create_model(Note)")
        return self

    def run(self, source):
        """Run it in a process of the project, where its asserts must hold. Gives what it sets as `out`."""
        self.write("script.py", f"{PRELUDE}out = None\n{dedent(source)}\nprint('\\n' + json.dumps(out))")
        said = self.python("script.py", DJANGO_SETTINGS_MODULE="settings")
        return json.loads(said.split("\n\n")[-1].strip().partition("\n")[0])

    def jobs(self):
        with Site(self.site_root) as site:
            return [tuple(row) for row in site.query("SELECT name, state, result FROM jobs ORDER BY id")]

    def close(self):
        if list(self.site_root.glob("state/slots/*")):
            self.python("-m", "minutely", "--site", self.site_root, "stop")
