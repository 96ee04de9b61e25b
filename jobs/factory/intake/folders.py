"""The inbox's folders, and the files that lie in them.

inbox/production/march.csv                        waits until it has stopped changing
inbox/production/imported/2027-03-31_march.csv    beside its .result.txt
inbox/production/rejected/march.csv               beside its .reasons.txt
inbox/production/superseded/2027-04-01_march.csv  was rejected, and a newer file has taken its place
"""

import re
from itertools import count
from pathlib import Path

from jobs.factory.plant import settings_of
from minutely import Site

REASONS, RESULT = ".reasons.txt", ".result.txt"
IMPORTED, REJECTED, SUPERSEDED = "imported", "rejected", "superseded"
_IGNORED = re.compile(
    r"[.~].*|thumbs\.db|desktop\.ini|.*(~|\.(tmp|temp|part|partial|filepart|crdownload|download|uploading))",
    re.IGNORECASE,
)


def inbox_root(site: Site) -> Path:
    return site.root / Path(settings_of(site).inbox.path).expanduser()


def make_folders(site: Site) -> Path:
    root = inbox_root(site)
    root.mkdir(mode=0o700, parents=True, exist_ok=True)
    for name in settings_of(site).inbox.by_kind():
        (root / name).mkdir(exist_ok=True)
    return root


def listing(folder: Path) -> list[Path]:
    """Oldest first, so that a correction follows what it corrects."""
    found = []
    for path in folder.iterdir() if folder.is_dir() else ():
        try:
            found += [] if _IGNORED.fullmatch(path.name) else [(path.lstat().st_mtime_ns, path)]
        except FileNotFoundError:  # an upload has just been given its real name
            continue
    return [path for _, path in sorted(found)]


def unread(folder: Path) -> list[Path]:
    return [path for path in listing(folder) if path.name not in (IMPORTED, REJECTED, SUPERSEDED)]


def rejected(folder: Path) -> list[Path]:
    return [path for path in listing(folder / REJECTED) if not path.name.endswith(REASONS)]


def beside(path: Path, ending: str) -> Path:
    return path.with_name(path.name + ending)


def move(path: Path, folder: Path, prefix: str = "") -> Path:
    """Move a file under a name that no kept file has, and that leaves room for its note's ending."""
    folder.mkdir(exist_ok=True)
    stem = path.stem.encode(errors="replace")[:180].decode(errors="ignore").replace("?", "_")
    names = (f"{prefix}{stem}{f'_{number}' if number > 1 else ''}{path.suffix}" for number in count(1))
    return path.rename(next(folder / name for name in names if not (folder / name).exists()))
