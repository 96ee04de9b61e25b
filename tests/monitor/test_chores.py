import marshal
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import psutil
import pytest

from minutely.errors import MinutelyError
from minutely.monitor import chores, heartbeat
from minutely.state.idle import is_idle
from support import wait_until

pytestmark = pytest.mark.usefixtures("table")

TOKEN = "4f1c-private-token"


@pytest.fixture
def monitor():
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.pings.append((self.path, self.headers["Authorization"]))
            server.answer.wait()
            self.send_response(server.status)
            self.end_headers()

        def log_message(self, *_):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.pings, server.status, server.answer = [], 200, threading.Event()
    server.answer.set()
    server.config = f'[alerts]\nheartbeat = "http://me:p%40ss@127.0.0.1:{server.server_port}/{TOKEN}"\n'
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    yield server
    server.answer.set()
    server.shutdown()
    server.server_close()


def chores_of(box):
    found = ((process, process.info["cmdline"] or []) for process in psutil.process_iter(["cmdline"]))
    return [each for each, words in found if str(box.root) in words and chores.__name__ in " ".join(words)]


def tick_and_finish(tick, box):
    done = tick(box)
    wait_until(lambda: not chores_of(box))
    return done


def test_pings_follow_the_period_despite_crons_jitter(make_site, tick, monitor):
    box, counts = make_site(monitor.config), []
    for step in ("0s", "4m", "58s"):
        box.advance(step)
        assert tick_and_finish(tick, box) == (0, "", "")
        counts.append(len(monitor.pings))
    assert counts == [1, 1, 2] and monitor.pings[0] == (f"/{TOKEN}", "Basic bWU6cEBzcw==")
    box.configure(monitor.config.replace(TOKEN, "edited"))
    tick_and_finish(tick, box)
    assert monitor.pings[-1][0] == "/edited"


def test_no_ping_while_ill_or_stopped_and_one_on_recovery(make_site, tick, monitor):
    box = make_site(monitor.config)
    with box.site.transaction() as tx:
        tx.report_problem("x", "Something is wrong.")
    tick_and_finish(tick, box)
    with box.site.transaction() as tx:
        tx.clear_problem("x")
    tick(box, "stop")
    tick_and_finish(tick, box)
    assert monitor.pings == []
    tick(box, "start")
    tick_and_finish(tick, box)
    assert len(monitor.pings) == 1


def test_a_silent_monitor_holds_up_one_process_and_no_tick(make_site, tick, monitor):
    box = make_site(monitor.config)
    monitor.answer.clear()
    for _ in range(3):
        assert tick(box) == (0, "", "")
        wait_until(lambda: monitor.pings)
        box.advance("5m")
    (process,) = chores_of(box)
    assert TOKEN not in f"{process.cmdline()} {process.environ()}"
    monitor.status = 404
    monitor.answer.set()
    wait_until(lambda: not chores_of(box))
    code, out, _ = tick(box, "doctor")
    log = (box.site.state / "logs" / "chore-heartbeat.log").read_text()
    assert code == 1 and "status 404" in out and "status 404" in log and TOKEN not in out + log
    assert len(monitor.pings) == 1


def test_a_malformed_url_is_not_quoted(make_site):
    with pytest.raises(MinutelyError) as caught:
        heartbeat.chore(make_site(f'[alerts]\nheartbeat = "http://127.0.0.1:{TOKEN}/"').site)
    assert TOKEN not in str(caught.value)


def test_the_gate_opens_in_time_for_the_next_chore_and_no_sooner(sqlite_site, tick):
    box = sqlite_site('[status]\nhtml = "status.html"\nevery = "10m"', now=None)
    box.site.close()
    tick_and_finish(tick, box)
    assert "Healthy" in (box.root / "status.html").read_text()
    wait_until(lambda: tick(box) and is_idle(str(box.root)))
    until = marshal.loads((box.site.state / "gate").read_bytes())[2]
    assert time.time() < until == chores.record(box.site.state, "page").started_at + 600 - chores.EARLY


def test_a_page_that_cannot_be_written_is_a_problem_until_the_setting_goes(make_site, tick):
    box = make_site('[status]\nhtml = "nowhere/status.html"')
    tick_and_finish(tick, box)
    assert "status page cannot be refreshed" in tick(box)[2]
    box.configure("")
    tick(box)
    assert tick(box, "status")[0] == 0
