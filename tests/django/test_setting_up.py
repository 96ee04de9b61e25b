"""The manual's page, `manage.py tick`, the checks, and how tasks are found."""

import os
import re
import shlex
import sys
from pathlib import Path

import pytest

from cron_support import throwaway_account
from django_support import API
from minutely import Site
from support import CHECKOUT

PAGE = (CHECKOUT / "docs" / "django.md").read_text(encoding="utf-8").replace("django.tasks", API)

pytestmark = pytest.mark.slow


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)


def follow_the_page(root, shell, crontab):
    start, steps = blocks("sh")
    shell(start)
    for source in blocks("python"):
        with open(root / source[2:].partition("\n")[0], "a") as file:
            file.write(source)
    shell(steps if crontab else steps.replace(" --install", ""))


@pytest.mark.slow
def test_the_page(make_project):
    project = make_project()
    project.root = project.site_root = root = project.root / "new"
    root.mkdir()
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"

    def shell(script):
        return project.python("-c", f"import os; os.execvp('sh', ['sh', '-ec', {script!r}])", PATH=path)

    follow_the_page(root, shell, crontab=False)
    with open(root / "tick.toml", "a") as file:
        file.write(blocks("toml")[0])
    said = shell("for words in 'run greeting' --wait jobs; do python manage.py tick $words; done")
    assert len(re.findall(r"shop\.tasks\.welcome +done", said)) == 2
    assert "Ran 1 test" in project.manage("test")
    assert [result for _, _, result in project.jobs()] == [
        '"Welcome, Ada. We have 0 users."',
        '"Welcome, everybody. We have 0 users."',
    ]


@pytest.mark.slow
def test_the_page_under_real_cron():
    with throwaway_account() as account:
        path = shlex.quote(f"{Path(sys.executable).parent}:/usr/bin:/bin")

        def shell(script):
            return account.run("sh", "-ec", f"PATH={path}\n{script}")[0]

        follow_the_page(account.home, shell, crontab=True)
        # The daemon's clock is wound on to a full minute, but that of its commands is the real one.
        database = account.home / "state" / "tick.db"
        assert (
            account.run_cron(lambda: b"Welcome, Ada" in b"".join(map(read, database.parent.glob("tick.db*"))))
            == []
        )
        assert re.search(
            r"shop\.tasks\.welcome +done", shell("python manage.py tick --wait; python manage.py tick jobs")
        )


def read(file):
    try:
        return file.read_bytes()
    except FileNotFoundError:
        return b""


@pytest.mark.slow
def test_a_site_elsewhere_with_an_app_named_jobs_and_its_checks(make_project):
    project = make_project(
        settings="INSTALLED_APPS += ['jobs']\nTASKS['default']['OPTIONS'] = {'site': '../site'}"
    )
    project.site_root = project.root.parent / "site"
    project.write("jobs/__init__.py", "")
    project.write("jobs/views.py", "raise SystemExit('This is no job module.')")
    project.write("../site/.env", "MINE=1")
    assert "(minutely.W002) There is no Minutely site" in project.manage("check")
    assert "Europe/Berlin" in project.manage("tick", "init")
    assert "exists already" in project.manage("tick", "init", status=2)
    assert (project.site_root / ".env").read_text().startswith("MINE=1\nDJANGO_SETTINGS_MODULE=settings\n")
    assert "(minutely.W006)" in project.manage("check")
    project.write("jobs/tasks.py", "from django.tasks import task\n@task\ndef post(n): return n")
    project.manage("tick", "enqueue", "jobs.tasks.post", '{"n": 7}', "--settings=settings")
    project.manage("tick", "--inline")
    assert project.jobs() == [("jobs.tasks.post", "done", "7")]
    assert "no issues" in project.manage("check")


def test_an_app_named_jobs_in_the_sites_own_folder(make_project):
    project = make_project()
    project.manage("tick", "init")
    project.manage("startapp", "careers")
    (project.root / "careers").rename(project.root / "jobs")
    project.write("jobs/apps.py", "")
    project.write("settings.py", (project.root / "settings.py").read_text() + "INSTALLED_APPS += ['jobs']")
    project.write("jobs/tasks.py", "from django.tasks import task\n@task\ndef post(n): return n")
    project.run("from jobs.tasks import post; post.enqueue(7); tick('--wait')")
    assert project.jobs() == [("jobs.tasks.post", "done", "7")]


def test_tasks_outlast_broken_settings(make_project):
    project = make_project().set_up()
    settings = (project.root / "settings.py").read_text()
    with Site(project.root) as site:
        project.write("settings.py", f"{settings}\nimport os\nos.environ['UNSET']")
        site.refresh()
        site.enqueue("shop.tasks.count")
    assert re.search(r"settings.py, line \d+: KeyError: 'UNSET'", project.manage("check", UNSET="1"))
    project.write("settings.py", settings)
    project.manage("tick", "--wait")
    assert project.jobs() == [("shop.tasks.count", "done", "0")]


@pytest.mark.slow
def test_nothing_reaches_the_real_site_from_tests(make_project):
    project = make_project().set_up("[mail]\nto = 'boss@example.com'\n[mail.lists.x]\nto = ['a@example.com']")
    project.write(
        "shop/tests.py",
        """
        from django.conf import settings
        from django.db import transaction
        from django.test import TestCase
        from minutely import Site
        from minutely.django.testing import sandbox
        from shop.tasks import Note, acount, count, ours

        class Tests(TestCase):
            def test_without_a_sandbox(self):
                ours.enqueue(1)
                Site(settings.BASE_DIR).send_mail("Hello", "", mailing_list="x")
                assert count.get_result(count.enqueue().id).status == "READY"

            def test_running_them(self):
                Note.objects.create(text="x")
                with sandbox() as box:
                    with self.captureOnCommitCallbacks(execute=True), transaction.atomic():
                        results = count.using(wake=True).enqueue(), acount.enqueue()
                        assert box.jobs() == []
                    assert not list(box.site.state.glob("slots/*"))
                    box.drain()
                    assert [box.result(int(each.id)) for each in results] == [1, 1]
                    box.site.enqueue("ours", {"n": 1})
                    box.command("--wait")
                    assert "real database" in box.jobs("ours")[0]["error"]
                assert Note.objects.count() == 1
        """,
    )
    assert "Ran 2 tests" in project.manage("test")
    said = project.python("-m", "pytest", "--ds", "settings", "shop/tests.py", "-k", "without")
    assert "1 passed" in said and project.jobs() == []
