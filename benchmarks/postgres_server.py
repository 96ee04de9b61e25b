"""A PostgreSQL server of the benchmark's own, on loopback, with its default settings."""

import itertools
import os
import secrets
import shutil
import socket
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import psycopg
from harness import PEERS, Bench, Failed, run

MISSING = "skipped: no PostgreSQL server is installed"
PGQUEUER = [PEERS / "python", "pgqueuer_app.py"]
"""A worker. It is what `pgq run` does, but that command crashes as it starts with typer 0.35."""


def programs() -> Path | None:
    found = [*sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")), shutil.which("initdb")]
    return next((Path(initdb).resolve().parent for initdb in found if initdb), None)


@contextmanager
def server() -> Iterator[Callable[[], str]]:
    """Gives a function that makes an empty database and returns its URL."""
    user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root.
    password, numbers = secrets.token_hex(16), itertools.count()
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    url = f"postgresql://bench:{password}@127.0.0.1:{port}"

    def call(program: str, *args: str) -> None:
        command = [f"{programs()}/{program}", "-D", "data", *args]
        done = subprocess.run(command, cwd=folder, user=user, capture_output=True, encoding="utf-8")
        if done.returncode:
            raise Failed(f"{program} failed: {done.stderr.strip()}")

    def new_database() -> str:
        name = f"bench{next(numbers)}"
        with psycopg.connect(f"{url}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"{url}/{name}"

    with tempfile.TemporaryDirectory(prefix="bench-postgres-") as folder:
        Path(folder, "password").write_text(password, encoding="ascii")
        if user:
            shutil.chown(folder, user)
            shutil.chown(Path(folder, "password"), user)
        call("initdb", "-U", "bench", "--pwfile=password", "--auth=scram-sha-256", "-E", "UTF8", "--locale=C")
        call("pg_ctl", "start", "-l", "log", "-o", f"-h 127.0.0.1 -p {port} -k ''")
        try:
            yield new_database
        finally:
            call("pg_ctl", "stop", "-m", "fast")


def pgqueuer_folder(bench: Bench, url: str) -> Path:
    folder = bench.folder("work.py", "pgqueuer_app.py")
    run(folder, PEERS / "pgq", "install", env={"PGDSN": url})
    return folder
