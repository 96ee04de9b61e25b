"""The inbox: folders whose files are imported unattended.

A file is moved only after its rows are committed. Killed in between, the next run finds them all known.
"""

import time
from collections import Counter
from pathlib import Path

import msgspec

from jobs.factory import imports, unpaid
from jobs.factory.batch import changing
from jobs.factory.intake import folders
from jobs.factory.intake.cells import shown
from jobs.factory.intake.folders import IMPORTED, REASONS, REJECTED, RESULT, SUPERSEDED, beside
from jobs.factory.intake.importing import File
from jobs.factory.intake.questions import Refused
from jobs.factory.intake.settings import FolderSettings, Kind
from jobs.factory.plant import settings_of
from minutely import Site, UsageError

PROBLEMS = "factory.inbox:"
_HELD = (
    "A newer file for some of its days has been imported since, and this one might undo its corrections. "
    "If it is still right, move it back into the folder above."
)


class Sighting(msgspec.Struct):
    """What an earlier run knew of a file. Losing it only makes the file wait, or be looked at, once more."""

    signature: tuple[int, int]
    unchanged_since: float
    rejected_under: str = ""  # the settings at the time
    received_at: float | None = None  # of a rejected file: any import that was received later is newer
    span: tuple[float, float] | None = None  # of its rows, where that can be told


def empty_inbox(site: Site) -> dict[str, object]:
    """Import or reject each file that is ready. Returns how many met each fate."""
    run = _Run(site)
    run.empty()
    # A tariff that was added to tick.toml takes effect here.
    if site.problems(unpaid.PROBLEMS) or unpaid.find_unpaid(site, site):
        with site.transaction() as tx, changing(site, tx, "pricing of unpaid incidents") as batch:
            batch.price_unpaid()
    return dict(run.counts)


class _Run:
    def __init__(self, site: Site) -> None:
        self.site, self.settings, self.root = site, settings_of(site), folders.make_folders(site)
        self.problems: dict[str, tuple[str, str]] = {}
        self.counts = Counter({IMPORTED: 0, REJECTED: 0, "waiting": 0})
        self.memory = site.state / "factory-inbox.json"
        try:
            self.earlier = msgspec.json.decode(self.memory.read_bytes(), type=dict[str, Sighting])
        except (OSError, msgspec.DecodeError):
            self.earlier = {}
        self.seen: dict[str, Sighting] = {}

    def empty(self) -> None:
        known = self.settings.inbox.by_kind()
        for stray in folders.listing(self.root):
            if stray.name not in known:
                self._problem(stray, "is not imported.", f"Files go in the folders {', '.join(known)}.")
        for name, (kind, options) in known.items():
            self._empty_folder(self.root / name, kind, options)
        if self.seen != self.earlier:
            self.memory.write_bytes(msgspec.json.encode(self.seen))
        if self.site.problems(PROBLEMS) != {key: " ".join(parts) for key, parts in self.problems.items()}:
            with self.site.transaction() as tx:
                unpaid.set_problems(tx, PROBLEMS, self.problems)

    def _empty_folder(self, folder: Path, kind: Kind, options: FolderSettings) -> None:
        imported: list[Path] = []
        for path in folders.rejected(folder) + folders.unread(folder):
            try:
                if kept := self._visit(path, folder, kind, options):
                    imported.append(kept)
            except OSError as error:
                if path.exists():
                    text = f"cannot be filed away: {error.strerror}."
                    self._problem(path, text, "Check its folder's permissions.")
        if imported and options.expect:
            self._wake_reports()
        for path in folders.rejected(folder):
            self._review(path, folder, kind, options, imported)
        for reasons in (folder / REJECTED).glob(f"*{REASONS}"):
            if not reasons.with_name(reasons.name.removesuffix(REASONS)).exists():
                reasons.unlink()

    def _visit(self, path: Path, folder: Path, kind: Kind, options: FolderSettings) -> Path | None:
        """Try a file if it is new, or if it or the settings have changed. Returns its place once imported."""
        if path.is_symlink() or not path.is_file():
            self._problem(path, "is not imported.", f"Only the files directly in {folder.name} are.")
            return None
        signature, now = _signature(path), self.site.time()
        sighting = self.earlier.get(self._key(path))
        if sighting is None or sighting.signature != signature:
            # Of a rejected file that this host has not seen, only its own time tells the age.
            unseen = sighting is None and path.parent != folder
            sighting = Sighting(
                signature, now, received_at=min(now, path.stat().st_mtime) if unseen else None
            )
        elif sighting.rejected_under and sighting.received_at is None:  # The first release rejected it.
            sighting = msgspec.structs.replace(sighting, received_at=sighting.unchanged_since)
        self.seen[self._key(path)] = sighting
        # A file's own time is by the real clock, even in a sandbox, or by another host's that is ahead.
        unchanged_for = max(time.time() - path.stat().st_mtime, now - sighting.unchanged_since)
        if unchanged_for < self.settings.inbox.quiet:
            self.counts["waiting"] += 1
        elif sighting.rejected_under != str(self.site.plan.stamp) or not beside(path, REASONS).exists():
            return self._import(path, folder, kind, options, sighting)
        return None

    def _import(
        self, path: Path, folder: Path, kind: Kind, options: FolderSettings, sighting: Sighting
    ) -> Path | None:
        file, lines, reasons = None, [], []
        try:
            file = File(self.site, kind, path, options)
            if _signature(path) != sighting.signature:
                self.counts["waiting"] += 1
                return None
            days = file.entries.days or file.span
            if days and any(
                each.first_at is not None and each.first_at < days[1] and (each.last_at or 0) >= days[0]
                for each in self._newer(kind, options, sighting)
            ):
                reasons = [_HELD]
            else:
                lines = file.store(received_at=sighting.received_at).lines(self.settings.money)
        except Refused as refusal:
            reasons = [*refusal.reasons, "", _advice(folder.name)]
        except UsageError as error:
            reasons = [str(error), "", _advice(folder.name)]
        if _signature(path) != sighting.signature:
            self.counts["waiting"] += 1
            return None
        del self.seen[self._key(path)]
        if not reasons:
            return self._put_away(path, folder / IMPORTED, lines)
        path = folders.move(path, folder / REJECTED) if path.parent == folder else path
        _write(beside(path, REASONS), reasons)
        self.counts[REJECTED] += 1
        self.seen[self._key(path)] = Sighting(
            sighting.signature,
            sighting.unchanged_since,
            str(self.site.plan.stamp),
            sighting.received_at or imports.arrival(self.site, self.site),
            file.span if file else None,
        )
        return None

    def _review(
        self, path: Path, folder: Path, kind: Kind, options: FolderSettings, imported: list[Path]
    ) -> None:
        """A rejected file is a problem, until newer files have taken its place."""
        sighting, reasons = self.seen.get(self._key(path)), beside(path, REASONS)
        if not sighting or not reasons.exists():
            return
        newer = self._newer(kind, options, sighting) if sighting.span else []
        if _cover(newer, sighting.span) or any(_begins_with(whole, path) for whole in imported):
            del self.seen[self._key(path)]
            told = ["A newer file has been imported in its place. It had been rejected:", ""]
            told += reasons.read_text("utf-8", "replace").splitlines()
            self._put_away(path, folder / SUPERSEDED, told)
            return
        with reasons.open(encoding="utf-8", errors="replace") as lines:
            first = lines.readline().strip()
        self._problem(
            path, f"was rejected: {first}", f"See {shown(reasons.name)}, and mend or remove the file."
        )

    def _wake_reports(self) -> None:
        """Make the reports that are waiting for a file ready to run."""
        with self.site.transaction() as tx:
            tx.execute(
                """UPDATE jobs SET run_at = ? WHERE state = 'waiting' AND run_at > ? AND period_end <= ?
                AND name IN ('production_report', 'incident_report', 'compensation_report')""",
                [self.site.time()] * 3,
            )

    def _newer(self, kind: Kind, options: FolderSettings, sighting: Sighting) -> list[imports.Import]:
        if sighting.received_at is None:
            return []
        condition = "kind = ? AND source = ? AND received_at > ? AND undone_at IS NULL"
        return imports.find_imports(self.site, condition, kind, options.source_key, sighting.received_at)

    def _put_away(self, path: Path, folder: Path, lines: list[str]) -> Path:
        path = folders.move(path, folder, f"{self.site.now():%Y-%m-%d}_")
        _write(beside(path, RESULT), lines)
        self.counts[folder.name] += 1
        return path

    def _key(self, path: Path) -> str:
        return shown(path.relative_to(self.root).as_posix())

    def _problem(self, path: Path, text: str, cure: str) -> None:
        key = self._key(path)
        self.problems[PROBLEMS + key] = f"{self.settings.inbox.path}/{key} {text}", cure


def _cover(newer: list[imports.Import], span: tuple[float, float] | None) -> bool:
    """Whether these imports, between them, speak for the whole span."""
    if span is None:
        return False
    reached = span[0]
    spans = [(each.first_at, each.last_at or 0) for each in newer if each.first_at is not None]
    for first, last in sorted(spans):
        if first <= reached + 1 and last >= reached:
            if last >= span[1]:
                return True
            reached = last
    return False


def _begins_with(whole: Path, part: Path) -> bool:
    """Whether `part` is an upload of `whole` that broke off."""
    if (size := part.stat().st_size) >= whole.stat().st_size:
        return False
    with whole.open("rb") as stream:
        return stream.read(size) == part.read_bytes()


def _advice(folder: str) -> str:
    return (
        f"Nothing was imported. The lines marked `inbox` go in tick.toml, "
        f"under [factory.inbox.folders.{folder}]. "
        "Write each key once, and join its tables. The file is tried again when it or tick.toml changes."
    )


def _signature(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns


def _write(note: Path, lines: list[str]) -> None:
    note.write_text("\n".join(lines) + "\n", encoding="utf-8", errors="replace")
