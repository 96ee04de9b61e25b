"""The inbox: folders whose files are imported unattended.

    inbox/production/march.csv                        waits until it has stopped changing
    inbox/production/imported/2027-03-31_march.csv    beside its .result.txt
    inbox/production/rejected/march.csv               beside its .reasons.txt

A file is moved only after its rows are committed. Killed in between, the next run finds them all known.
"""

import re
import time
from itertools import count
from pathlib import Path

import msgspec

from jobs.factory.intake.cells import Refused, shown
from jobs.factory.intake.importing import import_file
from jobs.factory.intake.settings import FolderSettings, Kind
from jobs.factory.plant import settings_of
from jobs.factory.wording import counted
from minutely import Site

PROBLEMS = "factory.inbox:"
REASONS, RESULT = ".reasons.txt", ".result.txt"
_IGNORED = re.compile(
    r"[.~].*|thumbs\.db|desktop\.ini|.*(~|\.(tmp|temp|part|partial|filepart|crdownload|download|uploading))",
    re.IGNORECASE,
)


class Sighting(msgspec.Struct):
    """What an earlier run knew of a file. Losing it only makes the file wait, or be tried, once more."""

    signature: tuple[int, int]
    unchanged_since: float
    rejected_under: str = ""  # the settings and the number of employees at the time


def make_folders(site: Site) -> Path:
    settings = settings_of(site).inbox
    root = site.root / Path(settings.path).expanduser()
    root.mkdir(mode=0o700, parents=True, exist_ok=True)
    for name in settings.by_kind():
        (root / name).mkdir(exist_ok=True)
    return root


def empty_inbox(site: Site) -> dict[str, object]:
    return _Run(site).empty()


class _Run:
    def __init__(self, site: Site) -> None:
        self.site, self.settings, self.root = site, settings_of(site), make_folders(site)
        self.problems: dict[str, str] = {}
        self.counts = {"imported": 0, "rejected": 0, "waiting": 0}
        self.memory = site.state / "factory-inbox.json"
        self.seen: dict[str, Sighting] = {}
        try:
            self.earlier = msgspec.json.decode(self.memory.read_bytes(), type=dict[str, Sighting])
        except (OSError, msgspec.DecodeError):
            self.earlier = {}

    def empty(self) -> dict[str, object]:
        folders = self.settings.inbox.by_kind()
        for stray in _listing(self.root):
            if stray.name not in folders:
                self._problem(stray, f"is not imported. Files go in the folders {', '.join(folders)}.")
        for name, (kind, options) in folders.items():
            folder = self.root / name
            rejected = [path for path in _listing(folder / "rejected") if not path.name.endswith(REASONS)]
            new = [path for path in _listing(folder) if path.name not in ("imported", "rejected")]
            for path in rejected + new:
                try:
                    self._visit(path, folder, kind, options)
                except OSError as error:
                    if path.exists():
                        self._problem(
                            path, f"cannot be filed away: {error.strerror}. Check its folder's permissions."
                        )
            for reasons in (folder / "rejected").glob(f"*{REASONS}"):
                if not reasons.with_name(reasons.name.removesuffix(REASONS)).exists():
                    reasons.unlink()
        if self.seen != self.earlier:
            self.memory.write_bytes(msgspec.json.encode(self.seen))
        if (standing := self.site.problems(PROBLEMS)) != self.problems:
            with self.site.transaction() as tx:
                for key in standing.keys() - self.problems.keys():
                    tx.clear_problem(key)
                for key, text in self.problems.items():
                    tx.report_problem(key, text)
        return dict(self.counts)

    def _visit(self, path: Path, folder: Path, kind: Kind, options: FolderSettings) -> None:
        if path.is_symlink() or not path.is_file():
            self._problem(path, f"is not imported. Only the files directly in {folder.name} are.")
            return
        signature, now = _signature(path), self.site.time()
        sighting = self.earlier.get(self._key(path))
        if sighting is None or sighting.signature != signature:
            sighting = Sighting(signature, now)
        # A file's own time is by the real clock, even in a sandbox, or by another host's that is ahead.
        quiet = max(time.time() - path.stat().st_mtime, now - sighting.unchanged_since)
        circumstances = self._circumstances()
        if quiet < self.settings.inbox.quiet:
            self.counts["waiting"] += 1
        elif sighting.rejected_under != circumstances or not _beside(path, REASONS).exists():
            if not (kept := self._import(path, folder, kind, options, signature)):
                return
            path, sighting = kept, Sighting(signature, sighting.unchanged_since, circumstances)
        self.seen[self._key(path)] = sighting
        if path.parent != folder and (reasons := _beside(path, REASONS)).exists():
            with reasons.open(encoding="utf-8", errors="replace") as lines:
                first = lines.readline().strip()
            self._problem(
                path, f"was rejected: {first} See {shown(reasons.name)}, and mend or remove the file."
            )

    def _import(
        self, path: Path, folder: Path, kind: Kind, options: FolderSettings, signature: tuple[int, int]
    ) -> Path | None:
        """Import a file and put it away. Returns where it now is, if it was rejected."""
        reading = {key: value for key, value in msgspec.structs.asdict(options).items() if key != "kind"}
        try:
            lines, rejected = import_file(self.site, kind, path, **reading).lines(self.settings.money), False
        except Refused as refusal:
            lines, rejected = [*refusal.reasons, "", _advice(folder.name, len(refusal.reasons))], True
        if _signature(path) != signature:
            self.counts["waiting"] += 1
            return None
        if not rejected:
            path = _move(path, folder / "imported", f"{self.site.now():%Y-%m-%d}_")
        elif path.parent == folder:
            path = _move(path, folder / "rejected")
        note = _beside(path, REASONS if rejected else RESULT)
        note.write_text("\n".join(lines) + "\n", encoding="utf-8", errors="replace")
        self.counts["rejected" if rejected else "imported"] += 1
        return path if rejected else None

    def _circumstances(self) -> str:
        """What can cure a rejected file without a change to it."""
        return f"{self.site.plan.stamp} {self.site.query('SELECT count(*) FROM employees')[0][0]}"

    def _key(self, path: Path) -> str:
        return shown(path.relative_to(self.root).as_posix())

    def _problem(self, path: Path, text: str) -> None:
        self.problems[PROBLEMS + self._key(path)] = f"{self.settings.inbox.path}/{self._key(path)} {text}"


def _advice(folder: str, faults: int) -> str:
    return (
        f"Nothing was imported, because of {counted(faults, 'fault')}. The file is tried again when it or "
        f"tick.toml changes, or an employee is added. Options go under [factory.inbox.folders.{folder}]: "
        '--date-order dmy is date_order = "dmy", and --column time=When is columns = { time = "When" }.'
    )


def _listing(folder: Path) -> list[Path]:
    """Oldest first, so that a correction follows what it corrects."""
    found = []
    for path in folder.iterdir() if folder.is_dir() else ():
        try:
            found += [] if _IGNORED.fullmatch(path.name) else [(path.lstat().st_mtime_ns, path)]
        except FileNotFoundError:  # an upload has just been given its real name
            continue
    return [path for _, path in sorted(found)]


def _signature(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns


def _beside(path: Path, ending: str) -> Path:
    return path.with_name(path.name + ending)


def _move(path: Path, folder: Path, prefix: str = "") -> Path:
    """Move a file under a name that no kept file has, and that leaves room for its note's ending."""
    folder.mkdir(exist_ok=True)
    stem = path.stem.encode(errors="replace")[:180].decode(errors="ignore").replace("?", "_")
    names = (f"{prefix}{stem}{f'_{number}' if number > 1 else ''}{path.suffix}" for number in count(1))
    return path.rename(next(folder / name for name in names if not (folder / name).exists()))
