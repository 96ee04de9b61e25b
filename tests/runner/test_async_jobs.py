import pytest

from process_support import lines, outcomes, started

ONE = "[workers]\nmax = 1\ngrace = '20s'\n"
SOURCE = """
    import asyncio, os, socket, time
    from minutely import job

    def note(name, text):
        with open(name, "a") as file:
            print(text, file=file)

    kept = []

    @job(attempts=1)
    async def echo():
        if not kept:
            kept.extend([await asyncio.open_connection(sock=end) for end in socket.socketpair()])
        (_, writer), (reader, _) = kept
        asyncio.get_running_loop().call_soon(writer.write, b"hello")
        return (await reader.read(5)).decode()

    @job(attempts=1)
    def own_loop():
        asyncio.run(asyncio.sleep(0))

    async def wait(blocks):
        try:
            note("gate.started", os.getpid())
            time.sleep(300) if blocks else await asyncio.sleep(300)
        finally:
            await asyncio.sleep(0)
            note("cleaned", "up")

    @job
    async def forgets():
        asyncio.create_task(wait(False))
        await asyncio.sleep(0)

    @job
    async def gathers(blocks):
        await asyncio.gather(wait(blocks), return_exceptions=True)

    @job
    async def swallows(blocks):
        try:
            await wait(blocks)
        except BaseException:
            pass

    @job
    def runs_a_loop(blocks):
        asyncio.run(gathers(blocks))
"""


def test_a_modules_connection_works_in_every_job_and_a_forgotten_task_is_cancelled(make_site):
    sandbox = make_site(ONE, {"work": SOURCE}, now=None)
    ids = [sandbox.site.enqueue(name) for name in ("echo", "own_loop", "forgets", "echo")]
    sandbox.drain()
    assert lines(sandbox.root / "cleaned") == ["up"]
    assert [sandbox.result(id) for id in ids] == ["hello", None, None, "hello"]


@pytest.mark.parametrize(
    ("name", "blocks"), [("gathers", True), ("swallows", True), ("swallows", False), ("runs_a_loop", True)]
)
def test_an_interrupted_job_cleans_up_and_is_never_done(make_site, name, blocks):
    sandbox = make_site(ONE, {"work": SOURCE}, now=None)
    id = sandbox.site.enqueue(name, {"blocks": blocks}, wake=True)
    started(sandbox)
    assert sandbox.command("stop").returncode == 0
    assert (outcomes(sandbox, id), sandbox.jobs()[0]["state"]) == (["stopped"], "waiting")
    assert lines(sandbox.root / "cleaned") == ["up"]


def test_a_timeout_shows_where_an_async_job_stood(make_site):
    source = """
        import asyncio
        from minutely import job

        @job(timeout="0.5s", attempts=1)
        async def dozes():
            await asyncio.Future()
    """
    sandbox = make_site(ONE, {"work": source}, now=None)
    id = sandbox.site.enqueue("dozes")
    sandbox.command("--wait")
    assert outcomes(sandbox, id) == ["timed out"]
    assert "await asyncio.Future()" in sandbox.command("logs", id).stdout
