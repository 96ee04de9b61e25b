"""A task follows `atomic()`, wherever Django's data and the site's are kept."""

import os
from contextlib import closing

import pytest

from django_support import on_postgres
from postgres_support import Server

ON_SERVER = bool(os.environ.get("MINUTELY_TEST_POSTGRES"))
SECOND = """
DATABASES["second"] = {"ENGINE": "django.db.backends.sqlite3", "NAME": BASE_DIR / "second.sqlite3"}
"""
SCRIPT = """
from contextlib import suppress

site, announced = Site("."), []
signals.task_enqueued.connect(lambda task_result, **_: announced.append(task_result.id), weak=False)

def stored():
    return [json.loads(row[0]).get("text") for row in site.query("SELECT args FROM jobs ORDER BY id")]

def every_way():
    ours.enqueue(1), site.enqueue("ours", {"n": 1}), site.enqueue_many("ours", [{"n": 1}])

with suppress(KeyError), transaction.atomic():
    lost = count.enqueue("lost")
    every_way()
    site.send_mail("Lost", "", to="a@example.com")
    raise KeyError
assert stored() == announced == []
assert "DoesNotExist" in refusal(lost.refresh)

with transaction.atomic():
    Note.objects.create(text="kept")
    kept = count.using(key="k").enqueue("kept")
    with suppress(KeyError), transaction.atomic():
        count.enqueue("inner")
        raise KeyError
    assert "takes no argument" in refusal(count.enqueue, txt=1)
    kept.refresh()
    assert (kept.status, stored(), announced, Note.objects.count()) == ("READY", [], [], 1)
assert (stored(), announced) == (["kept"], [kept.id])
assert "DoesNotExist" in refusal(lost.refresh)  # A shared SQLite file has given its id to `kept`.

with transaction.atomic():
    assert count.using(key="k").enqueue("kept").id == kept.id
    with suppress(KeyError), transaction.atomic("second"):
        count.enqueue("second is rolled back")
        raise KeyError
    with transaction.atomic("second"):
        both = count.enqueue("both")
    every_way()
    assert stored() == ["kept"]
assert stored() == (["kept", "both", None, None, None])

tick("--wait")
kept.refresh(), both.refresh()
assert (kept.return_value, both.return_value) == (1, 0)

with transaction.atomic():
    mail = site.send_mail("Kept", "", to="a@example.com")
    assert "is empty" in refusal(site.send_mail, "Refused", "", to=[])
    assert site.query("SELECT id FROM mails") == []
tick("--wait")
assert [tuple(row) for row in site.query("SELECT id, subject FROM mails")] == [(mail, "Kept")]
assert site.mail(mail).state == "sent"

def scheduled():
    return [(each.name, each.args) for each in site.schedules()]

site.schedule("old", "ours", {"n": 0}, cron="0 8 29 2 *")
with suppress(KeyError), transaction.atomic():
    site.schedule("lost", "ours", {"n": 1}, cron="0 8 29 2 *")
    assert site.unschedule("old") and not site.unschedule("absent")
    raise KeyError
with transaction.atomic(), suppress(KeyError), transaction.atomic("second"):
    site.schedule("lost", "ours", {"n": 1}, cron="0 8 29 2 *")
    raise KeyError
assert scheduled() == [("old", {"n": 0})]
with transaction.atomic():
    site.schedule("new", "ours", args := {"n": 2}, cron="0 8 29 2 *")
    args["n"] = 3
    assert "is refused" in refusal(site.schedule, "odd", "ours", args, cron="never")
    assert site.unschedule("old")
assert scheduled() == [("new", {"n": 2})]

transaction.set_autocommit(False)
Note.objects.create(text="by hand")
assert "Autocommit is off" in refusal(count.enqueue)
transaction.rollback()
transaction.set_autocommit(True)

with transaction.atomic():  # The process dies as soon as Django has committed.
    transaction.on_commit(lambda: (print("null", flush=True), os._exit(0)))
    count.enqueue("last")
"""


@pytest.mark.parametrize("place", ["apart", "together", "another schema"])
def test_commit_and_rollback(make_project, new_database, place):
    if ON_SERVER:
        url = new_database()
        project = make_project(settings=on_postgres(url) + SECOND)
        database = {"apart": "state/tick.db", "together": url, "another schema": new_database()}[place]
    elif place == "another schema":
        pytest.skip("only for PostgreSQL")
    else:
        project = make_project(settings=SECOND)
        database = "db.sqlite3" if place == "together" else "state/tick.db"
    project.set_up(f"database = '{database}'").run(SCRIPT)
    assert [state for _, state, _ in project.jobs()] == ["done"] * 6 + ["waiting"] * (place != "apart")


@pytest.mark.skipif(not ON_SERVER, reason="it needs PostgreSQL; run `.ci/postgres make test`")
@pytest.mark.database
def test_a_restart_of_the_apps_database_costs_no_attempt(make_project):
    tasks = """
        @task
        def where():
            Note.objects.count()
            return os.getpid(), connection.connection.info.backend_pid
    """
    script = """
        results = [where.using(wake=True).enqueue(), where.enqueue(), acount.enqueue()]
        out = [Site(".").job(int(each.id)).wait("40s") for each in results]
        assert [default_task_backend.get_result(each.id).attempts for each in results] == [1, 1, 1]
    """
    with closing(Server()) as server:
        project = make_project(tasks, on_postgres(server.url, CONN_MAX_AGE=None))
        first, second, _ = project.set_up("[workers]\nmin = 1\nmax = 1").run(script)
        server.stop()
        server.start()
        (worker, session), _, _ = project.run(script)
    assert first == second and worker == first[0] and session != first[1]


def test_a_job_leaves_no_connection_or_transaction_to_the_next(make_project):
    tasks = """
        LEFT = []

        @task
        def careless():
            LEFT.append(transaction.atomic())
            LEFT[0].__enter__()
            Note.objects.create(text="x")

        @job
        def looks():
            seen = connection.connection is None, connection.in_atomic_block, Note.objects.count()
            connection.cursor().execute("CREATE TEMP TABLE mine (n INTEGER)")
            return seen
    """
    project = make_project(tasks).set_up("[workers]\nmax = 1")
    project.run("careless.enqueue(), looks.enqueue(), looks.enqueue(), tick('--wait')")
    assert [result for _, _, result in project.jobs()] == [None, "[true,false,0]", "[true,false,0]"]
