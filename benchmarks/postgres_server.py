"""A PostgreSQL server of the benchmark's own, on loopback, with its default settings."""

import itertools
import os
import secrets
import shutil
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psycopg
from harness import PEERS, Bench, Failed, run

MISSING = "skipped: no PostgreSQL server is installed"
PGQUEUER = [PEERS / "python", "pgqueuer_app.py"]
"""A worker. It is what `pgq run` does, but that command crashes as it starts with typer 0.35."""


def programs() -> Path | None:
    found = [*sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")), shutil.which("initdb")]
    return next((Path(initdb).resolve().parent for initdb in found if initdb), None)


class Server:
    """Calling it makes an empty database, and returns its URL."""

    def __init__(self, folder: str) -> None:
        self._folder, self._port, self._numbers = folder, _free_port(), itertools.count()
        self._user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root.
        password = secrets.token_hex(16)
        self._url = f"postgresql://bench:{password}@127.0.0.1:{self._port}"
        Path(folder, "password").write_text(password, encoding="ascii")
        if self._user:
            shutil.chown(folder, self._user)
            shutil.chown(Path(folder, "password"), self._user)
        options = ["--pwfile=password", "--auth=scram-sha-256", "-E", "UTF8", "--locale=C", "--no-sync"]
        self._call("initdb", "-U", "bench", *options)

    def __call__(self) -> str:
        name = f"bench{next(self._numbers)}"
        with psycopg.connect(f"{self._url}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"{self._url}/{name}"

    def start(self) -> None:
        self._call("pg_ctl", "start", "-l", "log", "-o", f"-h 127.0.0.1 -p {self._port} -k ''")

    def stop(self, mode: str = "fast") -> None:
        self._call("pg_ctl", "stop", "-m", mode)

    def _call(self, program: str, *args: str) -> None:
        command = [f"{programs()}/{program}", "-D", "data", *args]
        done = subprocess.run(
            command, cwd=self._folder, user=self._user, capture_output=True, encoding="utf-8"
        )
        if done.returncode:
            raise Failed(f"{program} failed: {done.stderr.strip()}")


def _free_port() -> int:
    """Below the ports that outgoing connections take, so that it is still free after a restart."""
    while True:
        with (
            suppress(OSError),
            socket.create_server(("127.0.0.1", 20_000 + secrets.randbelow(12_000))) as probe,
        ):
            return int(probe.getsockname()[1])


@contextmanager
def server() -> Iterator[Server]:
    with tempfile.TemporaryDirectory(prefix="bench-postgres-") as folder:
        made = Server(folder)
        made.start()
        try:
            yield made
        finally:
            made.stop()


def pgqueuer_folder(bench: Bench, url: str) -> Path:
    folder = bench.folder("work.py", "pgqueuer_app.py")
    run(folder, PEERS / "pgq", "install", env={"PGDSN": url})
    return folder
