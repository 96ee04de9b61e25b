"""The factory: large reports, large imports, and a simulated year."""

import sqlite3
import sys
from collections.abc import Iterator
from contextlib import closing
from datetime import date, datetime, timedelta
from pathlib import Path

import workbook
from harness import (
    PEERS,
    Bench,
    Row,
    Timed,
    at_most,
    in_turns,
    run,
    spell,
    tick,
    typical,
    verdict,
    versus,
)
from openpyxl import Workbook

START = date(2027, 1, 1)
READ_ONLY = """import openpyxl, sys
for row in openpyxl.load_workbook(sys.argv[1], read_only=True).active.values: pass"""
QUERY_REPORT = """apps = ["jobs.reports"]
[reports.orders]
at = "week end"
database = "sqlite:///shop.db"
query = "SELECT * FROM orders"
group_by = ["region"]
sums = ["amount"]"""
PANDAS = """import pandas
pandas.read_sql("SELECT * FROM orders", "sqlite:///shop.db").to_excel("orders.xlsx", index=False)"""
FIRST_RELEASE_MIB = 87  # what release 0.1.0 took for the same workbook


def timed_row(work: str, took: Timed) -> Row:
    return Row(work, f"{spell(took.seconds, 's')}, {took.mib:.0f} MiB")


def report(bench: Bench) -> Iterator[Row]:
    rows = bench.size(100_000)
    took, work = workbook.compare(rows, bench.runs), f"A styled report of {rows:,} rows"
    ours, usual, peer = took["minutely"], took["usual"], "openpyxl, the usual way"
    yield versus(work, "s", ours.seconds, peer, usual.seconds, "≤ 0.5")
    yield versus(f"{work}, peak memory", "MiB", ours.peak_mib, peer, usual.peak_mib, "≤ 0.2")


def query_report(bench: Bench) -> Iterator[Row]:
    rows, site = bench.size(100_000), bench.folder()
    with closing(sqlite3.connect(site / "shop.db")) as db, db:
        db.execute("CREATE TABLE orders (id INTEGER, placed TEXT, region TEXT, customer TEXT, amount REAL)")
        db.executemany(
            "INSERT INTO orders VALUES (?, ?, ?, ?, ?)",
            (
                (n, str(placed), f"Region {n % 9}", f"Customer {n % 4999}", n * 7919 % 10**6 / 100)
                for n in range(rows)
                for placed in [datetime(2026, 1, 1) + timedelta(seconds=5 * n)]
            ),
        )
    (site / "tick.toml").write_text(QUERY_REPORT, encoding="utf-8")
    tick(site, "schedule")
    ways = {
        "ours": lambda: tick(site, "report", "orders"),
        "pandas": lambda: run(site, PEERS / "python", "-c", PANDAS),
    }
    took, work = in_turns(bench.runs, ways, typical), f"A report from a query of {rows:,} rows"
    ours, theirs, peer = took["ours"], took["pandas"], "pandas, read_sql and to_excel"
    yield versus(work, "s", ours.seconds, peer, theirs.seconds, "≤ 0.5")
    yield versus(f"{work}, peak memory", "MiB", ours.mib, peer, theirs.mib, "≤ 0.2")


def _production(rows: int) -> Iterator[tuple]:
    yield "Time", "Product", "Quantity"
    for n in range(rows):
        yield datetime(2026, 1, 1) + timedelta(seconds=30 * n), ("Food", "Beverage")[n % 2], 100 + n % 9973


def _import_file(bench: Bench, file: Path) -> Timed:
    site = bench.folder()
    tick(site, "factory", "init", "--timezone", "UTC")
    return tick(site, "factory", "import", "production", file)


def _import(bench: Bench, rows: int) -> Timed:
    file = bench.folder() / "production.csv"
    file.write_text("".join("{},{},{}\n".format(*row) for row in _production(rows)), encoding="utf-8")
    return _import_file(bench, file)


def _import_workbook(bench: Bench) -> Iterator[Row]:
    rows, file, book = bench.size(100_000), bench.folder() / "production.xlsx", Workbook()
    for row in _production(rows):
        book.active.append(row)
    book.save(file)
    ways = {
        "import": lambda: _import_file(bench, file),
        "read": lambda: run(file.parent, sys.executable, "-c", READ_ONLY, file),
    }
    took, work = in_turns(bench.runs, ways, typical), f"Import {rows:,} rows of xlsx"
    yield versus(work, "s", took["import"].seconds, "openpyxl, only reading", took["read"].seconds, "≤ 0.5")
    yield at_most(f"{work}, peak memory", "MiB", took["import"].mib, FIRST_RELEASE_MIB)


def imports(bench: Bench) -> Iterator[Row]:
    yield from _import_workbook(bench)
    few = bench.size(50_000)
    small, large = _import(bench, few), _import(bench, few * 10)
    yield timed_row(f"Import {few:,} rows of CSV", small)
    growth = max(large.seconds / small.seconds, large.mib / small.mib)
    yield timed_row(f"Import {few * 10:,} rows of CSV", large)._replace(
        peer=f"{few:,} rows", ratio=f"{growth:.3g}", target="≤ 10", result=verdict(growth <= 10)
    )


def _plant(bench: Bench) -> Path:
    site = bench.folder()
    tick(site, "--now", START, "factory", "init", "--simulate", "--timezone", "UTC")
    tick(site, "--now", START, "--wait")
    return site


def _column(site: Path, sql: str) -> list:
    with closing(sqlite3.connect(site / "state" / "tick.db")) as db:
        return [value for (value,) in db.execute(sql)]


def replay(bench: Bench) -> Iterator[Row]:
    days = bench.size(365)
    end, held, site = START + timedelta(days), _plant(bench), _plant(bench)
    tick(held, "--now", START, "pause", "factory", "--kind", "queue")
    took = tick(held, "--now", end, "--wait")
    (fired,) = _column(held, "SELECT count(*) FROM jobs")
    yield timed_row(f"Catch up after an outage of {days} days: fire {fired:,} jobs", took)
    took = tick(site, "--now", end, "--wait")
    (done,) = _column(site, "SELECT count(*) FROM jobs WHERE state = 'done' AND queue = 'factory'")
    yield timed_row(f"Replay {days} days of 2027: run {done:,} factory jobs, and mail their reports", took)
    yield timed_row("Audit them", tick(site, "--now", end, "factory", "audit"))


def _footprint(site: Path, tables: list[str]) -> dict[str, int]:
    return {
        "rows": sum(_column(site, f"SELECT count(*) FROM {table}")[0] for table in tables),
        "bytes": sum(file.stat().st_size for file in [*site.glob("state/logs/*"), site / "state" / "ticks"]),
    }


def year(bench: Bench) -> Iterator[Row]:
    """It is always a whole year, because retention begins to tell only after two months."""
    tables = _column(bench.site(), "SELECT name FROM sqlite_master WHERE type = 'table'")
    site, sizes = _plant(bench), {}
    # Daily at first, so that the short list of recent ticks is full by March, as on any real site.
    for day in [*range(1, 6), *range(6, 365, 7), 365]:
        tick(site, "--now", START + timedelta(day), "--wait")
        sizes[day] = _footprint(site, tables)
    for unit, what in (("rows", "tables"), ("bytes", "logs")):
        work = f"The engine's {what} after a year, ticked weekly"
        yield versus(work, unit, sizes[365][unit], "after March", sizes[90][unit], "≤ 1")
