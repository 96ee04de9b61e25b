import os

import pytest

from process_support import lines, outcomes, quiet_tick
from support import wait_until

ONE = "[workers]\nmax = 1\ngrace = '1s'\n"
LOOK = """
    import io, locale, os, resource, signal, socket, subprocess, sys, tempfile, time
    from minutely import job

    os.environ["SET_ON_IMPORT"] = "1"
    signal.signal(signal.SIGUSR1, lambda *_: None)

    def state():
        print("é")
        os.write(2, b"raw\\n")
        os.umask(mask := os.umask(0))
        return repr([
            subprocess.getoutput('echo $PUT'),
            dict(os.environ), os.getcwd(), mask, sys.stdin.read(), time.tzname, tempfile.gettempdir(),
            [signal.getsignal(number) for number in range(1, 32)], signal.alarm(0),
            signal.pthread_sigmask(signal.SIG_BLOCK, []), socket.getdefaulttimeout(),
            resource.getrlimit(resource.RLIMIT_NOFILE), locale.setlocale(locale.LC_ALL), os.getpid(),
        ])

    @job
    def look():
        return state()

    @job
    def spoil(code):
        exec(code)

    @job
    def step(code=None):
        if not code:
            return [os.environ.get("NEW"), os.getcwd(), str(signal.getsignal(15)), print()]
        exec(code)
"""
CHANGES = [
    "os.environ['NEW'] = '1'; del os.environ['SET_ON_IMPORT']",
    "os.environ['TZ'] = 'Asia/Tokyo'; time.tzset()",
    "os.putenv('PUT', '1')",
    "os.chdir('/'); os.umask(0o777)",
    "sys.stdout.close(); sys.stderr.close()",
    "io.TextIOWrapper(sys.stdout.buffer).write('x')",
    "sys.stdout = io.TextIOWrapper(sys.stdout.detach(), 'ascii')",
    "sys.stdout.reconfigure(encoding='ascii')",
    "sys.stdout = io.StringIO(); sys.stdin = None",
    "os.dup2(os.open(os.devnull, os.O_WRONLY), 2); os.close(1)",
    "exit()",
    "for number in (signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2): signal.signal(number, signal.SIG_IGN)",
    "signal.alarm(100); signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])",
    "socket.setdefaulttimeout(1); locale.setlocale(locale.LC_ALL, 'C')",
    "resource.setrlimit(resource.RLIMIT_NOFILE, (99, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))",
]


def output(sandbox, id):
    return sandbox.site.query_one("SELECT output FROM attempts WHERE job_id = ?", (id,))[0]


def run(make_site, source, *jobs, config=ONE, env=None):
    sandbox = make_site(config, {"work": source}, now=None, env=env)
    ids = [sandbox.site.enqueue(name, args) for name, args in jobs]
    sandbox.command("--wait")
    return sandbox, ids


def test_what_a_job_does_to_its_process_does_not_reach_the_next(make_site):
    jobs = [job for code in CHANGES for job in (("spoil", {"code": code}), ("look", {}))]
    sandbox, (first, *ids) = run(make_site, LOOK, ("look", {}), *jobs)
    assert "SET_ON_IMPORT" in sandbox.result(first)
    for code, id in zip(CHANGES, ids[1::2], strict=True):
        assert (sandbox.result(id), output(sandbox, id)) == (sandbox.result(first), "é\nraw\n"), code


def test_nor_does_it_in_the_middle_of_a_batch(make_site):
    code = "os.environ['NEW'] = '1'; os.chdir('/'); signal.signal(15, signal.SIG_IGN); sys.stdout = 1"
    sandbox = make_site(ONE, {"work": LOOK}, now=None)
    sandbox.site.enqueue_many("step", [{"code": code if n % 300 == 290 else None} for n in range(1200)])
    quiet_tick(sandbox, "--wait")
    assert len({job["result"] for job in sandbox.jobs(state="done")} - {None}) == 1
    assert len({job["claim"] for job in sandbox.jobs()}) < 600 and not sandbox.jobs(state="waiting")


def test_a_worker_that_cannot_be_put_right_is_replaced(make_site):
    source = """
        import os, resource
        from minutely import job

        @job
        def confine():
            before = resource.getrlimit(resource.RLIMIT_NOFILE)
            if os.getuid() == 0:  # Who could raise it again.
                drop_capability_to_raise_limits()
            resource.setrlimit(resource.RLIMIT_NOFILE, (99, 99))
            return before

        def drop_capability_to_raise_limits():
            import ctypes
            libc = ctypes.CDLL(None)
            header, sets = (ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)()
            libc.capget(header, sets)
            sets[0] &= ~(1 << 24)
            libc.capset(header, sets)
    """
    sandbox, ids = run(make_site, source, ("confine", {}), ("confine", {}))
    assert sandbox.result(ids[0]) == sandbox.result(ids[1]) != [99, 99]


def test_a_variable_that_a_module_sets_when_a_job_imports_it_stays(make_site):
    source = "from minutely import job\n@job\ndef late():\n import late, os\n return os.environ['LATE']"
    sandbox = make_site(ONE, {"work": source}, now=None)
    (sandbox.root / "late.py").write_text("import os\nos.environ['LATE'] = 'set'")
    ids = sandbox.site.enqueue_many("late", [{}] * 2)
    quiet_tick(sandbox, "--wait")
    assert list(map(sandbox.result, ids)) == ["set", "set"]


def test_no_retry_runs_where_it_failed_and_a_storm_costs_few_restarts(make_site):
    source = """
        import os
        from minutely import job

        @job(attempts=3, backoff=0)
        def fails(n):
            with open("ran", "a") as file:
                print(n, os.getpid(), file=file)
            raise ValueError
    """
    sandbox = make_site(ONE, {"work": source}, now=None)
    sandbox.site.enqueue_many("fails", [{"n": n} for n in range(100)])
    sandbox.command("--wait")
    runs = lines(sandbox.root / "ran")
    assert len(runs) == len(set(runs)) == 300
    assert len({run.split()[1] for run in runs}) == 3


def test_a_forked_child_is_ended_by_term_and_exits_with_its_own_status(make_site):
    source = """
        import hashlib, os, sys
        from minutely import job

        @job(attempts=1, timeout="20s")
        def forks():
            if not (busy := os.fork()):
                hashlib.pbkdf2_hmac("sha256", b"a", b"b", 2_000_000_000)
            os.kill(busy, 15)
            if not (exits := os.fork()):
                sys.exit(3)
            return [os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) for pid in (busy, exits)]
    """
    sandbox, (id,) = run(make_site, source, ("forks", {}))
    assert sandbox.result(id) == [-15, 3]


def test_opening_dev_stderr_wipes_no_output(make_site):
    config = ONE + "[jobs.shell]\ncommand = 'echo one; echo two > /dev/stderr; echo three'"
    codes = [
        "print('one'); os.system('echo two > /dev/stdout'); print('three')",
        "print('one'); subprocess.run('echo two > /dev/stderr', shell=True); print('three')",
        "print('one'); open('/dev/stderr', 'w').write('two\\n'); print('three')",
    ]
    jobs = [("shell", {}), *(("spoil", {"code": code}) for code in codes), ("shell", {})]
    sandbox, ids = run(make_site, LOOK, *jobs, config=config)
    assert [output(sandbox, id) for id in ids] == ["one\ntwo\nthree\n"] * 5


def test_the_last_words_of_a_crash_are_kept_after_a_child_was_started(make_site):
    source = """
        import os
        from minutely import job

        @job(attempts=1)
        def crashes():
            os.system("true")
            os.write(2, b"last words")
            os._exit(1)
    """
    sandbox, (id,) = run(make_site, source, ("crashes", {}))
    assert (outcomes(sandbox, id), output(sandbox, id)) == (["killed"], "last words")


@pytest.mark.parametrize("env", [{}, {"TMPDIR": "scratch"}])
def test_the_temporary_folder_has_room_for_a_socket_unless_it_is_set(make_site, env):
    source = """
        import os, tempfile
        from minutely import job

        @job
        def where():
            return tempfile.gettempdir(), os.path.realpath(tempfile.gettempdir())
    """
    sandbox, (id,) = run(make_site, source, ("where", {}), env=env)
    named, real = sandbox.result(id)
    if env:
        assert named == str(sandbox.root / "scratch")
    else:
        assert len(named) <= 40 and real == str(sandbox.site.state / "tmp/worker-1")
        wait_until(lambda: not os.path.lexists(named))


def test_a_batch_is_bounded_in_bytes(make_site):
    source = """
        from minutely import job

        @job
        def size(text="", answer=0):
            return "x" * answer or len(text)
    """
    sandbox = make_site(ONE, {"work": source}, now=None)
    for args in ({"text": "x" * 300_000}, {"answer": 300_000}):
        sandbox.site.enqueue_many("size", [{}] * 500)
        ids = sandbox.site.enqueue_many("size", [args] * 40)
        sandbox.drain()
        claims = [job["claim"] for job in sandbox.jobs() if job["id"] in ids]
        assert max(map(claims.count, claims)) <= 7
        assert sandbox.result(ids[-1]) in (300_000, "x" * 300_000)
