"""What Django asks of a backend, through real workers."""

from process_support import kill, lines
from support import wait_until

TASKS = """
from django.dispatch import receiver
from django.tasks import signals
from minutely import Snooze, current

@receiver([signals.task_enqueued, signals.task_started, signals.task_finished])
def note(signal, sender, task_result, **_):
    Note.objects.count()
    name = next(name for name, each in vars(signals).items() if each is signal)
    with open("signals", "a") as file:
        print(task_result.id, name, sender.__name__, task_result.status, len(task_result.errors), file=file)

def heard(result):
    rows = [line.split(" ", 1) for line in Path("signals").read_text().splitlines()]
    return [rest for id, rest in rows if id == result.id]

class Odd(Exception):
    pass

@task
def echo(first, /, second=2, *rest, **named):
    return first, second, rest, named

@task(takes_context=True, attempts=3, backoff=0)
def flaky(context, last):
    if context.attempt == 1:
        raise Odd("one\\ntwo")
    if context.attempt == 2:
        {}["missing"]
    if last:
        raise ValueError
    return context.task_result.id, [each.exception_class_path for each in context.task_result.errors]

@task
async def hopeless():
    raise Fail("No such order.")

@task(attempts=1)
def missing():
    Note.objects.get(text="absent")

@task
def unfit(nan=False):
    return [float("nan")] if nan else {1}

@task(key="p:{id}:{kind}", concurrency_key="p:{id}")
@transaction.atomic
def keyed(id, kind="all", n=0):
    return n

@task(backend="other")
def foreign():
    return current().name

@task(timeout="1s", attempts=1)
def hangs():
    time.sleep(60)

@task(takes_context=True)
def held(context):
    if context.attempt == 1:
        Path("pid").write_text(f"{os.getpid()}\\n")
        time.sleep(60)
    return context.attempt
"""
OTHER = "TASKS['other'] = {'BACKEND': 'django.tasks.backends.dummy.DummyBackend'}"


def test_arguments_options_results_and_signals(make_project):
    make_project(TASKS, OTHER).set_up("[workers]\nmax = 1").run("""
        import pickle
        from asgiref.sync import async_to_sync
        from datetime import timedelta
        from django.utils import timezone

        Note.objects.create(text="x")
        later = timezone.now() + timedelta(hours=1)
        plain = echo.enqueue(1, (2,), "c", first="again")
        urgent = count.using(priority=9, queue_name="fast").enqueue()
        deferred, cancelled = (count.using(run_after=later).enqueue(text="y") for _ in range(2))
        awaited = async_to_sync(acount.aenqueue)("x")
        saved, failed = flaky.enqueue(False), flaky.enqueue(True)
        gave_up, odd = hopeless.enqueue(), unfit.enqueue()
        absent, nan = missing.enqueue(), unfit.enqueue(True)
        first, second, other = keyed.enqueue(7, n=1), keyed.enqueue(7, n=2), keyed.using(key="{x}").enqueue(7)
        moved, handle = foreign.using(backend="default").enqueue(), ours.enqueue(2)
        assert (plain.status, plain.attempts, first.id) == ("READY", 0, second.id) and other.id != first.id
        assert "needs the argument 'last'" in refusal(flaky.enqueue)
        assert "takes no argument 'txt'. Did you mean 'text'" in refusal(count.enqueue, txt=1)
        assert "cannot hold nan" in refusal(count.enqueue, float("nan"))
        assert "TypeError" in refusal(count.enqueue, later)
        assert "Did you mean 'attempts'" in refusal(task(attempt=2), refusal)
        assert "Put it in the tasks.py" in refusal(task(tick).enqueue)
        if django.VERSION >= (6,):
            assert pickle.loads(pickle.dumps(keyed.using(once=True))).given == {"once": True}
        Site(".").job(int(cancelled.id)).cancel()
        tick("--wait")
        for each in (plain, awaited, saved, failed, gave_up, odd, first, moved, cancelled, absent):
            each.refresh()

        assert plain.return_value == [1, [2], ["c"], {"first": "again"}]
        plain = echo.get_result(plain.id)
        assert (plain.args, plain.kwargs, plain.task) == ([1, [2], "c"], {"first": "again"}, echo)
        assert plain.enqueued_at <= plain.started_at == plain.last_attempted_at <= plain.finished_at
        urgent, deferred = count.get_result(urgent.id), count.get_result(deferred.id)
        assert (urgent.task.priority, urgent.task.queue_name) == (9, "fast")
        assert urgent.started_at < plain.started_at
        assert (deferred.status, deferred.task.run_after, deferred.kwargs) == ("READY", later, {"text": "y"})
        assert (awaited.return_value, first.return_value, handle.wait(0)) == (1, 2, 3)
        assert moved.return_value == "shop.tasks.foreign"
        assert saved.return_value == [saved.id, ["shop.tasks.Odd", "builtins.KeyError"]]
        assert (failed.status, failed.attempts) == ("FAILED", 3)
        assert failed.started_at < failed.last_attempted_at
        assert [each.exception_class for each in failed.errors] == [Odd, KeyError, ValueError]
        assert failed.errors[0].traceback.startswith("Traceback")
        assert failed.errors[0].traceback.endswith("Odd: one\\ntwo\\n")
        assert [each.exception_class for each in gave_up.errors] == [Fail]
        assert "in hopeless" in gave_up.errors[0].traceback
        assert [each.exception_class for each in odd.errors] == [TypeError]
        assert [each.exception_class for each in absent.errors] == [Note.DoesNotExist]
        assert cancelled.status == "FAILED"
        assert cancelled.errors[0].exception_class.__name__ == "CancelledError"

        start = ["task_enqueued Backend READY 0", "task_started Backend RUNNING 0"]
        assert heard(plain) == heard(awaited) == [*start, "task_finished Backend SUCCESSFUL 0"]
        assert heard(gave_up) == heard(nan) == [*start, "task_finished Backend FAILED 1"]
        assert heard(failed)[3:] == ["task_started Backend RUNNING 2", "task_finished Backend FAILED 3"]
        for id in ("999", "x", "", "9" * 30, str(handle.id)):
            assert "DoesNotExist" in refusal(default_task_backend.get_result, id)
        assert "Mismatch" in refusal(count.get_result, plain.id)
    """)


def test_a_killed_worker_and_a_timeout(make_project):
    project = make_project(TASKS, OTHER).set_up("[workers]\nmax = 2\ngrace = '1s'")
    project.run("held.enqueue(); hangs.using(wake=True).enqueue()")
    kill(int(wait_until(lambda: lines(project.root / "pid"))[0]))
    project.run("""
        tick("--wait")
        killed, late = held.get_result("1"), hangs.get_result("2")
        assert (killed.return_value, killed.attempts) == (2, 2)
        assert [each.exception_class for each in killed.errors] == [ChildProcessError]
        assert [each.exception_class for each in late.errors] == [TimeoutError]
        assert "in hangs" in late.errors[0].traceback
        assert heard(late)[2:] == ["task_finished Backend FAILED 1"]
    """)
