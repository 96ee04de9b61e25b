"""The `reports` table: one row for each version of each closed period."""

from datetime import datetime, tzinfo
from typing import NamedTuple

import msgspec

from jobs.factory.kinds import KINDS, Kind, ReportKind
from jobs.factory.plant import Reader
from jobs.factory.rota import Rota
from jobs.factory.settings import folded
from jobs.factory.shapes import StoredShape
from jobs.factory.snapshots import Snapshot
from jobs.workbook.periods import in_file_name
from minutely import Period, find_zone


class Report(NamedTuple):
    """A row of `reports`. One without an id is a draft: it is not stored, and settles nothing."""

    id: int | None
    kind: Kind
    trigger_name: str
    period_start: float
    period_end: float
    label: str
    timezone: str
    revision: int
    batch: int
    since: float | None  # a compensation report's; None on a simulated site
    rota: str | None  # a Rota, as JSON
    shape: str | None  # a StoredShape, as JSON
    path: str  # below reports/
    closed_at: float
    missing: str | None  # the files that were rejected or unread when it closed, in words
    built_at: float | None = None
    host: str | None = None
    sha256: str | None = None
    records: int | None = None
    records_sha256: str | None = None  # of the rows that the file was written from
    mail_id: int | None = None

    @property
    def job(self) -> str:
        return f"{self.kind}_report"

    @property
    def zone(self) -> tzinfo:
        return find_zone(self.timezone)

    @property
    def period(self) -> Period:
        return Period(self.local(self.period_start), self.local(self.period_end), self.label)

    @property
    def snapshot(self) -> Snapshot:
        return Snapshot(self.about.table, self.period_start, self.period_end, self.batch, self.shaping.names)

    @property
    def about(self) -> ReportKind:
        return KINDS[self.kind]

    @property
    def calendar(self) -> Rota:
        return msgspec.json.decode(self.rota or "{}", type=Rota)

    @property
    def shaping(self) -> StoredShape:
        return msgspec.json.decode(self.shape or "{}", type=StoredShape)

    def versions(self, db: Reader) -> list["Report"]:
        return versions(db, self.kind, self.period_start, self.period_end)

    def is_outdated(self, db: Reader, batch: int, shape: StoredShape) -> bool:
        """Whether what it showed, and would still show with `shape`, has changed by the batch `batch`."""
        named = set(map(folded, shape.names))
        details = tuple(name for name in self.shaping.names if folded(name) in named)
        return any(self.snapshot._replace(batch=batch, details=details).changes(db, self.batch))

    @property
    def is_preview(self) -> bool:
        return self.path.endswith("_preview.xlsx")

    @property
    def filename(self) -> str:
        return self.path.rpartition("/")[2]

    def local(self, instant: float) -> datetime:
        return datetime.fromtimestamp(instant, self.zone)


def find_reports(db: Reader, condition: str = "1 = 1", *params: object) -> list[Report]:
    """In the order of period, then revision."""
    rows = db.query(
        f"""SELECT {", ".join(Report._fields)} FROM reports WHERE {condition}
        ORDER BY period_end, revision, id""",
        params,
    )
    return [Report(*row) for row in rows]


def versions(db: Reader, kind: Kind, start: float, end: float) -> list[Report]:
    """The first report of a period and its revisions, or nothing if the period is not closed."""
    return find_reports(db, "kind = ? AND period_end = ? AND period_start = ?", kind, end, start)


def file_stem(kind: Kind, period: Period) -> str:
    """`incident/2027-01-09_0600`. A period of a cron trigger has no label, and is named for its start."""
    label = period.label or f"{period.start:%Y-%m-%dT%H:%M}"
    return f"{kind}/{in_file_name(label)}"
