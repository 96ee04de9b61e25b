"""Other people's databases: a SQLite file, a schema on PostgreSQL, and a private MariaDB on loopback."""

import getpass
import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import pytest
from sqlalchemy import NullPool, create_engine, make_url

PASSWORD = "s3cr/t@word"


@pytest.fixture(scope="session")
def mariadb():
    """The URL of a user who may do anything."""
    import pymysql

    path = f"{os.environ['PATH']}{os.pathsep}/usr/sbin"
    server, install = (shutil.which(name, path=path) for name in ("mariadbd", "mariadb-install-db"))
    if not (server and install):
        pytest.skip("MariaDB is not installed")
    with tempfile.TemporaryDirectory(prefix="minutely-mariadb.") as folder, socket.socket() as free:
        options = ["--no-defaults", f"--datadir={folder}/data", f"--user={getpass.getuser()}"]
        options += ["--innodb-log-file-size=4M", "--innodb-flush-method=nosync"]
        subprocess.run([install, *options, "--skip-test-db"], check=True, capture_output=True)
        Path(folder, "init.sql").write_text(
            f"GRANT ALL ON *.* TO shop@'127.0.0.1' IDENTIFIED BY '{PASSWORD}';\n"
        )
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
        free.close()
        options += ["--bind-address=127.0.0.1", f"--port={port}", f"--socket={folder}/socket"]
        options += ["--skip-name-resolve", f"--init-file={folder}/init.sql", f"--log-error={folder}/log"]
        with subprocess.Popen([server, *options], stdin=subprocess.DEVNULL) as process:
            try:
                deadline = time.monotonic() + 60
                while True:
                    assert process.poll() is None and time.monotonic() < deadline, Path(
                        folder, "log"
                    ).read_text()
                    with suppress(pymysql.OperationalError):
                        pymysql.connect(host="127.0.0.1", port=port, user="shop", password=PASSWORD).close()
                        break
                    time.sleep(0.05)
                yield make_url(f"mysql+pymysql://shop@127.0.0.1:{port}").set(password=PASSWORD)
            finally:
                process.kill()


class Shop:
    """A database with some orders. `url` is as a user would write it."""

    def __init__(self, url):
        self.url = url.set(drivername=url.get_backend_name()).render_as_string(hide_password=False)
        self._engine = create_engine(url, poolclass=NullPool)
        self.sql("CREATE TABLE orders (id INTEGER, region TEXT, placed TIMESTAMP, amount DECIMAL(10, 2))")
        self.sql(
            """INSERT INTO orders VALUES (1, 'North', '2027-01-03 23:59:59', 1000),
            (1002, 'North', '2027-01-04 00:00:00', 0.10), (3, '=1+1', '2027-01-06 12:30:00', 1200),
            (4, 'North', '2027-01-10 23:59:59', 0.20), (5, 'South', '2027-01-11 00:00:00', 7)"""
        )

    def sql(self, statement):
        with self._engine.begin() as connection:
            result = connection.exec_driver_sql(statement)
            return list(map(tuple, result)) if result.returns_rows else None


@pytest.fixture(params=["sqlite", "postgresql", "mariadb"])
def shop(request, tmp_path, new_database):
    on_postgres = new_database()
    if (request.param == "postgresql") != bool(on_postgres):
        pytest.skip("PostgreSQL is tried under .ci/postgres, and the others without it")
    if on_postgres:
        return Shop(make_url(on_postgres).set(drivername="postgresql+psycopg"))
    if request.param == "sqlite":
        return Shop(make_url(f"sqlite:///{tmp_path / 'shop.db'}"))
    server, name = request.getfixturevalue("mariadb"), f"shop_{os.urandom(4).hex()}"
    with create_engine(server, poolclass=NullPool).begin() as connection:
        connection.exec_driver_sql(f"CREATE DATABASE {name}")
    return Shop(server.set(database=name))
