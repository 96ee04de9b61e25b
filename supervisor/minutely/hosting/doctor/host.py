"""Checks that concern the host and its disks."""

import os
import platform
import shutil
import sys
import tempfile
from collections.abc import Iterator
from operator import methodcaller
from pathlib import Path

from minutely.api.site import Site
from minutely.config.sections import DEFAULT_MODULES
from minutely.hosting.doctor.findings import Finding
from minutely.site import modules, plan
from minutely.state.files import DOCTOR_LOCK, LOGS, SLOTS
from minutely.store.db.sqlite import require_version
from minutely.system import access, files
from minutely.system.console import shell_word
from minutely.system.locks import Lock

MB = 1024**2
LEAST_SPACE, LOW_SPACE = 20 * MB, 200 * MB
_NETWORK = ("nfs", "cifs", "smb", "afs", "ceph", "lustre", "9p", "fuse.sshfs", "fuse.glusterfs")
_GUARDED_BY_MACOS = ("Desktop", "Documents", "Downloads", "Library/Mobile Documents")
_WEB_ROOTS = {"public_html", "htdocs", "httpdocs", "wwwroot", "webroot"}
_LIKELY_WEB_ROOTS = {"www", "html", "public", "web"}


def python(root: Path) -> Iterator[Finding]:
    yield Finding("ok", f"Python {platform.python_version()} on {platform.system()}, at {sys.executable}.")


def sqlite(root: Path) -> Iterator[Finding]:
    yield Finding("ok", f"SQLite {require_version()}.")


def locks(root: Path) -> Iterator[Finding]:
    path = root / "state" / DOCTOR_LOCK
    with Lock(path) as first, Lock(path) as second:
        first.take()  # If another doctor has it, that serves as well.
        if second.take():
            text = "Two holders got the same lock, so the number of processes cannot be bounded."
            yield Finding("problem", text, "Put the site on a local disk.")
        else:
            yield Finding("ok", "A lock keeps a second holder out.")


def disk_kind(root: Path) -> Iterator[Finding]:
    yield _disk(root / "state", "state/")
    if sys.platform == "darwin":
        guarded = [(Path.home() / name).resolve() for name in _GUARDED_BY_MACOS]
        for path in (root.resolve(), Path(sys.prefix).resolve()):
            if folder := next(filter(path.is_relative_to, guarded), None):
                text = f"{path} is inside {folder.name}, which macOS does not let cron read."
                yield Finding("warning", text, "Move it, or give /usr/sbin/cron Full Disk Access.")


def database_place(site: Site) -> Iterator[Finding]:
    """Of a SQLite file that is kept outside state/."""
    if not site.shared and not (path := (site.root / site.location).resolve()).is_relative_to(site.state):
        yield _disk(path, f"The database {path}")


def pooler(site: Site) -> Iterator[Finding]:
    if site.shared and site.db.use(methodcaller("is_pooled")):
        yield Finding(
            "ok", "The database is behind a pooler, so nothing is set in a session, and hosts poll."
        )


def _disk(path: Path, name: str) -> Finding:
    kind = files.file_system(path)
    if kind == "tmpfs":
        return Finding("warning", f"{name} is in memory, and a reboot loses it.", "Put it on a disk.")
    if files.is_local(path):
        return Finding("ok", f"{name} is on a local disk ({kind}).")
    what = "a network file system" if kind.lower().startswith(_NETWORK) else "a disk not known to be local"
    return Finding(
        "warning",
        f"{name} is on {what} ({kind}). SQLite runs without WAL there, and is only as safe as its locks.",
        "Tick from one host only. Better, make it a link to a local disk, or use PostgreSQL.",
    )


def disk_space(root: Path) -> Iterator[Finding]:
    free = shutil.disk_usage(root / "state").free
    text, cure = f"{free // MB:,} MB are free.", "Free some space, or shorten [retention] in tick.toml."
    try:
        # The free space is the whole disk's. Only a write shows the account's quota.
        with tempfile.TemporaryFile(dir=root / "state") as file:
            file.write(bytes(MB))
    except OSError as error:
        yield Finding("problem", f"1 MB cannot be written to state/: {error.strerror}.", cure)
        return
    if free < LOW_SPACE:
        yield Finding("problem" if free < LEAST_SPACE else "warning", f"Only {text}", cure)
    else:
        yield Finding("ok", text)


def permissions(root: Path) -> Iterator[Finding]:
    faults = list(_permission_faults(root))
    yield from faults or [Finding("ok", "Secrets and data are closed to other users.")]


def _permission_faults(root: Path) -> Iterator[Finding]:
    state = root / "state"
    for path in (root / ".env", state, root / "reports"):
        if path.exists() and access.others_can_read(path):
            cure = access.how_to_close(path, reading=True)
            yield Finding("warning", f"Other users can read {path.name}.", cure)
    known = plan.read(state)
    patterns = known.config.modules if known else DEFAULT_MODULES
    code = [*(root / place for place in modules.places(root, patterns)), *modules.find(root, patterns).files]
    for path in dict.fromkeys([root, root / "tick.toml", root / ".env", *code]):
        if path.exists() and access.anyone_can_write(path):
            text = f"Any user can change {path.name}, and so run commands as you."
            yield Finding("problem", text, access.how_to_close(path, reading=False))
    # A tick given once with sudo leaves files that the site's own user cannot open.
    inside = [path for pattern in ("*", f"{SLOTS}/*", f"{LOGS}/*") for path in state.glob(pattern)]
    if foreign := next(filter(access.belongs_to_another, [state, root / "reports", *inside]), None):
        cure = f"Run commands as the site's user, and have root make that user own all of {shell_word(root)}."
        yield Finding("problem", f"{foreign} belongs to another user.", cure)


def web_root(root: Path) -> Iterator[Finding]:
    folders = dict.fromkeys(folder for path in (root, root.resolve()) for folder in (path, *path.parents))
    cure = "Move the site out of it. If only the status page is to be served, point status.html there."
    for folder in folders:
        if folder.name in _WEB_ROOTS:
            text = f"The site is inside {folder}, from where a web server may hand out .env and the database."
            yield Finding("problem", text, cure)
            return
    for folder in folders:
        if folder.name in _LIKELY_WEB_ROOTS or any(
            os.path.isfile(folder / name) for name in ("index.php", "index.html", ".htaccess")
        ):
            yield Finding("warning", f"The site is inside {folder}, which looks like a web root.", cure)
            return
    yield Finding("ok", "No folder above the site looks like one.")
