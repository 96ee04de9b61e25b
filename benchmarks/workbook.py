"""A styled report written by the factory, and by openpyxl in the usual way.

    python benchmarks/workbook.py [ROWS]

Each is measured in a process of its own, from its start to its exit, on the same rows.
"""

import json
import resource
import subprocess
import sys
import time
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import NamedTuple
from zoneinfo import ZoneInfo

ZONE = ZoneInfo("Europe/Berlin")
HEADERS = ("Time", "Incident", "Affected Worker", "Age", "Cost to company")
TYPES = ("Burn", "Harmful exposure", "Machine Fault", "Negligent management")


class Measured(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_mib: float


def incidents(count: int) -> Iterator[tuple[datetime, str, str, int, int]]:
    start = datetime(2027, 1, 1, tzinfo=UTC)
    for n in range(count):
        yield start + timedelta(minutes=n), TYPES[n % 4], f"Employee {n % 997}", 18 + n % 33, n * 7919 % 10**8


def write_minutely(count: int, path: Path) -> None:
    """The whole report: with its Summary and chart, and synced to disk."""
    from jobs.workbook import Column, Currency, Kind, Report, Table, write

    kinds: list[Kind] = ["time", "text", "text", "count", "money"]
    counts = [(name, len(range(n, count, 4))) for n, name in enumerate(TYPES)]
    report = Report(
        title="Incident Report",
        owner="Example Works",
        period="2027",
        zone=ZONE,
        currency=Currency("₦", 2),
        columns=list(map(Column, HEADERS, kinds)),
        rows=incidents(count),
        empty="There were no incidents.",
        tables=[
            Table("By type", [Column("Type"), Column("Incidents", "count")], counts, chart=["Incidents"])
        ],
    )
    write(report, path)


def write_usual(count: int, path: Path) -> None:
    """The records alone: append the rows, style each cell with shared styles, fit the columns, save."""
    from openpyxl import Workbook
    from openpyxl.styles import Alignment, Border, Font, Side

    book = Workbook()
    sheet = book.worksheets[0]
    sheet.append(HEADERS)
    for when, kind, name, age, cost in incidents(count):
        sheet.append((when.astimezone(ZONE).replace(tzinfo=None), kind, name, age, cost / 100))
    thin = Side("thin")
    centred, border = Alignment(horizontal="center"), Border(thin, thin, thin, thin)
    formats = ("yyyy-mm-dd hh:mm", None, None, "#,##0", '_("₦"* #,##0.00_)')
    for letter, column, number_format in zip("ABCDE", sheet.columns, formats, strict=True):
        for cell in column:
            cell.alignment, cell.border = centred, border
            if number_format:
                cell.number_format = number_format
        column[0].font = Font(bold=True)
        sheet.column_dimensions[letter].width = max(len(str(cell.value)) for cell in column) + 2
    book.save(path)


WAYS = {"minutely": write_minutely, "usual": write_usual}


def measure(way: str, rows: int = 100_000, files: int = 1) -> Measured:
    with TemporaryDirectory() as folder:
        command = [sys.executable, __file__, "--write", way, str(rows), str(files), folder]
        start = time.perf_counter()
        done = subprocess.run(command, check=True, stdout=subprocess.PIPE)
        return Measured(time.perf_counter() - start, *json.loads(done.stdout))


def compare(rows: int = 100_000, runs: int = 3) -> dict[str, Measured]:
    """The medians of each way, which take turns so that both meet the same load."""
    turns = [{way: measure(way, rows) for way in WAYS} for _ in range(runs)]
    return {way: Measured(*map(median, zip(*(turn[way] for turn in turns), strict=True))) for way in WAYS}


def _write(way: str, rows: str, files: str, folder: str) -> None:
    for number in range(int(files)):
        WAYS[way](int(rows), Path(folder, f"{number}.xlsx"))
    used = resource.getrusage(resource.RUSAGE_SELF)
    # On Linux ru_maxrss can be inherited from a large parent; VmHWM starts afresh with the program.
    status = Path("/proc/self/status").read_text(encoding="utf-8")
    peak_kib = int(status.partition("VmHWM:")[2].split()[0])
    print(json.dumps([used.ru_utime + used.ru_stime, peak_kib / 1024]))


def main(rows: int = 100_000) -> None:
    results = compare(rows)
    for way, result in results.items():
        print(
            f"{way:9} {result.seconds:6.2f} s {result.cpu_seconds:6.2f} s of CPU {result.peak_mib:5.0f} MiB"
        )
    ours, usual = results["minutely"], results["usual"]
    speed, memory = usual.seconds / ours.seconds, ours.peak_mib / usual.peak_mib
    print(f"{rows:,} rows: {speed:.1f} times as fast, in {memory:.0%} of the memory")
    print(f"A report of 10 rows: {measure('minutely', 10, files=200).seconds / 200 * 1000:.0f} ms")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--write"]:
        _write(*sys.argv[2:])
    else:
        main(*map(int, sys.argv[1:2]))
