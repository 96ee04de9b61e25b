import pytest

from process_support import lines, outcomes

WRAPPERS = """
    from contextvars import ContextVar
    from minutely import Fail, around

    scope = ContextVar("scope")

    def note(text):
        with open("notes", "a") as file:
            print(text, file=file)

    @around
    def outer(job):
        scope.set(job.name)
        note("in")
        try:
            yield
        except Exception as error:
            note(type(error).__name__)
        else:
            note("out")

    @around
    def inner(job):
        try:
            yield
        except KeyError:
            raise Fail("translated")
"""
JOBS = """
    from jobs.all import note, scope
    from minutely import Snooze, job

    ERRORS = {"value": ValueError(), "key": KeyError(), "snooze": Snooze(60)}

    @job
    def plain(error=None):
        note(scope.get())
        if error:
            raise ERRORS[error]
        return 7

    @job
    async def awaited(error=None):
        return plain(error)
"""


@pytest.mark.parametrize("name", ["plain", "awaited"])
def test_a_job_runs_at_the_yield_where_only_its_own_exception_is_raised(make_site, name):
    sandbox = make_site("", {"all": WRAPPERS, "work": JOBS})
    ids = sandbox.site.enqueue_many(name, [{"error": error} for error in (None, "value", "key", "snooze")])
    sandbox.drain()
    endings = ["out", "ValueError", "Fail", "out"]
    assert lines(sandbox.root / "notes") == [line for ending in endings for line in ("in", name, ending)]
    assert [outcomes(sandbox, id) for id in ids] == [["returned"], ["raised"], ["raised"], ["snoozed"]]
    assert [job["state"] for job in sandbox.jobs()] == ["done", "waiting", "failed", "waiting"]
    assert sandbox.result(ids[0]) == 7


@pytest.mark.parametrize(("body", "cause"), [("return; yield", "did not yield"), ("yield; yield", "twice")])
def test_a_wrapper_must_yield_once_and_goes_with_its_code(make_site, body, cause):
    source = "from minutely import around, job\n@job(attempts=1)\ndef one(): return 1\n"
    sandbox = make_site("", {"work": f"{source}@around\ndef odd(job): {body}"})
    sandbox.site.enqueue("one")
    sandbox.drain()
    assert cause in sandbox.jobs()[0]["error"]
    sandbox.write_job("work", source)
    id = sandbox.site.enqueue("one")
    sandbox.drain()
    assert sandbox.result(id) == 1


def test_a_librarys_wrapper_goes_with_the_module_that_marked_it(make_site, tmp_path, monkeypatch):
    (tmp_path / "tracing.py").write_text("SEEN = []\ndef trace(job):\n    SEEN.append(job.id)\n    yield")
    monkeypatch.syspath_prepend(tmp_path)
    source = "import tracing\nfrom minutely import around, job\n@job\ndef seen(): return tracing.SEEN\n"
    for marking in ("around(tracing.trace)", ""):
        sandbox = make_site("", {"work": source + marking}, env={"PYTHONPATH": str(tmp_path)})
        id = sandbox.site.enqueue("seen")
        sandbox.drain()
        assert sandbox.result(id) == [1]


def test_what_is_no_generator_is_refused_when_it_is_found(make_site):
    sandbox = make_site("", {"work": "from minutely import around\n@around\nasync def odd(job): yield"})
    assert "@around odd: it must be a plain `def`" in sandbox.command("status").stdout
