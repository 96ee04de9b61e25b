"""Several site folders on one database, and the means to make a host or a server fail."""

import socket
import subprocess
import threading
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

import psutil

from process_support import JOBS, processes
from support import CHECKOUT, wait_until

BRISK = 'lease = "2s"\n[workers]\ngrace = "1s"\n'
PAYING = JOBS | {
    "paying": """
        import time
        from minutely import current, job
        from jobs.work import hold

        def write():
            with current().transaction() as tx:
                tx.execute("INSERT INTO ledger VALUES (?, ?)", (current().id, current().site.host))

        @job(backoff=0)
        def pay(gate=None, nap=0):
            if gate:
                hold(gate)
            time.sleep(nap)
            write()

        @job(backoff=0)
        def pay_slowly():
            with current().transaction() as tx:
                tx.lock("payments")
                tx.execute("INSERT INTO ledger VALUES (?, ?)", (current().id, current().site.host))
                hold("gate")

        @job(backoff=0)
        def pay_regardless():
            try:
                hold("gate")
            finally:
                write()
    """
}


def with_ledger(host):
    with host.site.transaction() as tx:
        tx.execute("CREATE TABLE ledger (job_id BIGINT, host TEXT)")
    return host


def ledger(host):
    return [tuple(row) for row in host.site.query("SELECT job_id, host FROM ledger ORDER BY 1")]


def signal_host(host, how):
    """Apply `how`, such as psutil.Process.kill, to each of a host's processes. Returns those processes."""
    found = [psutil.Process(pid) for pid in processes(host, "supervision.supervisor")]
    for process in found:
        how(process)  # First, so that it starts no other.
    for pid in processes(host, "runner.worker"):
        with suppress(psutil.NoSuchProcess):
            found.append(psutil.Process(pid))
            how(found[-1])
    return found


@contextmanager
def frozen(host):
    stopped = signal_host(host, psutil.Process.suspend)
    try:
        yield
    finally:
        for process in stopped:
            with suppress(psutil.NoSuchProcess):
                process.resume()


class Server:
    """A server of the test's own, which it may stop. It goes when its standard input is closed."""

    def __init__(self):
        script = 'echo "$MINUTELY_TEST_POSTGRES" "$MINUTELY_TEST_PG_CTL"; cat'
        self._holder = subprocess.Popen(
            [CHECKOUT / ".ci" / "postgres", "sh", "-c", script],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self.url, self._control = self._holder.stdout.readline().split()
        self.password = urlsplit(self.url).password

    def start(self):
        subprocess.run([self._control, "start"], check=True, stdin=subprocess.DEVNULL)

    def stop(self, mode="immediate"):
        subprocess.run([self._control, "stop", "--mode", mode], check=True)

    def close(self):
        self._holder.communicate()


class Relay:
    """Stands on loopback between a host and the test's server, and can fail as a network does."""

    def __init__(self, url):
        server = urlsplit(url)
        self._server = (server.hostname, server.port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self.url = url.replace(f"{server.hostname}:{server.port}", address) + "&sslmode=disable"
        self._passing, self._refusing = threading.Event(), False
        self._passing.set()
        self.lost_replies = 0
        self._marks = []
        threading.Thread(target=self._accept, daemon=True).start()

    def hang(self):
        self._passing.clear()

    def refuse(self):
        self._refusing = True

    def mend(self):
        self._refusing = False
        self._passing.set()

    def lose_the_reply_to_a_commit_after(self, statement):
        self._marks.append(statement.encode())

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                server, deaf = socket.create_connection(self._server), threading.Event()
                threading.Thread(target=self._up, args=(client, server, deaf), daemon=True).start()
                threading.Thread(target=self._down, args=(client, server, deaf), daemon=True).start()

    def _up(self, client, server, deaf):
        marked = False
        with suppress(OSError):
            while (data := client.recv(65536)) and not self._refusing:
                self._passing.wait()
                if self._marks and self._marks[0] in data:
                    marked = bool(self._marks.pop(0))
                if marked and b"COMMIT" in data:
                    deaf.set()
                server.sendall(data)
        with suppress(OSError):
            server.shutdown(socket.SHUT_RDWR)

    def _down(self, client, server, deaf):
        with client, server, suppress(OSError):
            while (data := server.recv(65536)) and not deaf.is_set():
                self._passing.wait()
                client.sendall(data)
            self.lost_replies += deaf.is_set()
            client.shutdown(socket.SHUT_RDWR)

    def close(self):
        self.mend()
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()


def is_listening(host, count):
    """Whether `count` of the host's processes wait for news."""
    sql = "SELECT count(*) FROM pg_stat_activity WHERE application_name LIKE ? AND query LIKE 'LISTEN%'"
    return wait_until(lambda: host.site.query_one(sql, (f"%/{host.site.plan.state_id}",))[0] >= count)
