"""Whatever callable was declared is what runs, or it is refused when it is found."""

import pytest

from minutely import UsageError

HELPERS = """
import functools

def bare(function):
    def call(**args):
        return ["bare", function(**args)]
    return call

def polite(function):
    return functools.wraps(function)(bare(function))

class Guard:
    def __init__(self, function):
        self.function = function
    def __call__(self, **args):
        return ["guard", self.function(**args)]

def add(a, b):
    return a + b

async def later(a, b):
    return a * b
"""
HEAD = "import functools, time\nfrom minutely import hook, job\nfrom jobs._helpers import *\n"

RUN = """
@job(name="wrapped")
@bare
def wrapped(b): return b

@job
@polite
def politely(b): return b

@job(name="guarded")
@Guard
def guarded(b): return b

job(name="part")(functools.partial(add, 1))
job(name="async_part")(functools.partial(later, a=3))
job(name="method")(Guard(lambda b: b).__call__)
job(name="in_c")(dict)

ROUTES = []
@(lambda function: ROUTES.append(function) or function)
@job
def registered(b): return b

@job(name="first")
def shadowed(b): return 1
@job(name="second")
def shadowed(b): return 2

@job(name="one")
@job(name="other")
def aliased(b): return b
"""
RESULTS = {
    "wrapped": ["bare", 2],
    "politely": ["bare", 2],
    "guarded": ["guard", 2],
    "method": ["guard", 2],
    "part": 3,
    "async_part": 6,
    "in_c": {"b": 2},
    "registered": 2,
    "first": 1,
    "second": 2,
    "one": 2,
    "other": 2,
}

REFUSED = {
    "a": ("@polite\n@job\ndef a(): pass", "Put @job on top"),
    "b": ("@bare\n@bare\n@job\ndef b(): pass", "Put @job on top"),
    "c": ("@Guard\n@job(name='c')\ndef see(): pass", "Put @job on top"),
    "d": ("@functools.cache\n@job\ndef d(): pass", "Put @job on top"),
    "hook.e": ("@polite\n@hook()\ndef e(event): pass", "Put @hook on top"),
    "f": ("@job\ndef f(): pass\n@job\ndef f(): pass", "twice"),
    "g": ("for n in (1, 2):\n    job(name='g')(functools.partial(add, n))", "twice"),
    "h": ("@job\ndef h(): yield", "`yield`"),
    "i": ("@job\nasync def i(): yield", "`yield`"),
    "j": ("class Shop:\n    @job\n    def j(self): pass", "in the class Shop"),
    "k": ("@job\ndef k(n, /): pass", "cannot be passed by name"),
}


def test_wrappers_and_partials_run_as_declared(make_site):
    sandbox = make_site(jobs={"_helpers": HELPERS, "mine": HEAD + RUN})
    assert sandbox.site.plan.broken == {}
    ids = {name: sandbox.site.enqueue(name, {"b": 2}) for name in RESULTS}
    sandbox.command("--wait")
    assert {name: sandbox.result(id) for name, id in ids.items()} == RESULTS


def test_what_could_not_run_as_written_is_refused_alone(make_site):
    source = "\n".join([HEAD, *(code for code, _ in REFUSED.values()), "@job\ndef sound(): return 1"])
    sandbox = make_site(jobs={"_helpers": HELPERS, "mine": source})
    for name, (_, cause) in REFUSED.items():
        assert cause in sandbox.site.plan.broken[f"{name} in jobs.mine"]
        with pytest.raises(UsageError, match=f"jobs.mine declares the job {name}"):
            sandbox.site.enqueue(name)
    id = sandbox.site.enqueue("sound")
    sandbox.drain()
    assert sandbox.result(id) == 1


def test_a_partial_needs_a_name(make_site):
    sandbox = make_site(jobs={"_helpers": HELPERS, "mine": HEAD + "job(functools.partial(add, 1))"})
    assert "line 4: ConfigError: A partial has no name" in sandbox.site.plan.broken["jobs.mine"]


def test_a_module_that_is_imported_again_repeats_no_name(make_site):
    again = "import importlib, jobs.a\nimportlib.reload(jobs.a)"
    sandbox = make_site(jobs={"a": "from minutely import job\n@job\ndef once(): pass", "b": again})
    assert sandbox.site.plan.broken == {}


def test_a_job_stays_known_while_a_module_behind_a_job_module_is_broken(make_site):
    tasks = "from minutely import job\n@job\ndef pack(): pass"
    sandbox = make_site(jobs={"setup": "import jobs._tasks", "_tasks": tasks})
    sandbox.write_job("_tasks", f"{tasks}\n1 / 0")
    sandbox.site.refresh()
    assert "ZeroDivisionError" in sandbox.site.plan.broken[sandbox.site.spec("pack").module]
