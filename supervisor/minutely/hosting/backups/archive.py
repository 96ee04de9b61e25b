"""What a backup file holds, and unpacking one without trusting it."""

import os
import re
import shutil
import stat
import zipfile
import zlib
from pathlib import Path

import msgspec

from minutely.errors import UsageError

FORMAT = 1
MANIFEST, DATABASE = "minutely-backup.json", "state/tick.db"
FOLDERS = ("jobs", "reports")
_LARGEST_MANIFEST = 1024**2


class Manifest(msgspec.Struct):
    format: int
    made_at: float
    last_tick: float | None = None
    withheld: list[str] = []
    """The secrets that were left out."""


def is_safe(name: str) -> bool:
    """Whether a member has one of our names, and stays inside the site on every system."""
    if name in (MANIFEST, DATABASE, "tick.toml", ".env"):
        return True
    top, *rest = name.split("/")
    odd = re.compile(r"\A[. ]*\Z|\A[A-Za-z]:|[\\\0-\x1f\ud800-\udfff]")
    return top in FOLDERS and bool(rest) and not any(odd.search(part) for part in rest)


def is_backup(file: Path) -> bool:
    try:
        with zipfile.ZipFile(file) as archive:
            return MANIFEST in archive.namelist()
    except zipfile.BadZipFile:
        return False


def unpack(file: Path, folder: Path) -> Manifest:
    try:
        with zipfile.ZipFile(file) as archive:
            manifest = _checked(archive, file, shutil.disk_usage(folder).free)
            for member in archive.infolist():
                path, mode = folder / member.filename, member.external_attr >> 16
                path.parent.mkdir(parents=True, exist_ok=True)
                with archive.open(member) as packed, open(path, "xb") as unpacked:
                    shutil.copyfileobj(packed, unpacked)
                    unpacked.flush()
                    os.fsync(unpacked.fileno())
                path.chmod(mode & 0o755 | 0o600 if member.filename.startswith("jobs/") else 0o600)
            return manifest
    except (
        zipfile.BadZipFile,
        zlib.error,
        EOFError,
        KeyError,
        RuntimeError,
        msgspec.DecodeError,
        UnicodeDecodeError,
        FileExistsError,
        NotADirectoryError,
    ):
        raise UsageError(f"{file} is damaged, or was not made by `tick backup`.") from None


def _checked(archive: zipfile.ZipFile, file: Path, room: int) -> Manifest:
    for member in archive.infolist():
        if not is_safe(member.filename) or stat.S_IFMT(member.external_attr >> 16) not in (0, stat.S_IFREG):
            raise UsageError(f"{file} holds {member.filename!r}, which has no place in a backup.")
    archive.getinfo("tick.toml")
    with archive.open(MANIFEST) as packed:
        manifest = msgspec.json.decode(packed.read(_LARGEST_MANIFEST), type=Manifest)
    if manifest.format > FORMAT:
        raise UsageError(f"{file} was made by a newer release. Upgrade Minutely.")
    if (size := sum(member.file_size for member in archive.infolist())) > room:
        raise UsageError(f"{file} unpacks to {size:,} bytes, and only {room:,} are free.")
    return manifest
