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
OWN_TABLES = "state/own-tables.db"
"""From PostgreSQL, the tables that no migration made."""
REPORTS = "reports"
_LARGEST_MANIFEST = 1024**2


class Manifest(msgspec.Struct):
    format: int
    made_at: float
    last_tick: float | None = None
    withheld: list[str] = []
    """The secrets that were left out."""
    postgres: bool = False
    code: list[str] = msgspec.field(default_factory=lambda: ["jobs"])
    """The folders of job modules, and the single ones, whose names end in .py."""

    @property
    def folders(self) -> list[str]:
        return [*(place for place in self.code if not place.endswith(".py")), REPORTS]

    def has_room_for(self, name: str) -> bool:
        """Whether a member has one of our names, and stays inside the site."""
        if name in (MANIFEST, DATABASE, OWN_TABLES, "tick.toml", ".env"):
            return True
        is_module = name.endswith(".py") and name in self.code
        return _is_safe(name) and (is_module or any(name.startswith(f"{each}/") for each in self.folders))


def _is_safe(name: str) -> bool:
    """Whether a path leads to neither state/ nor out of the site, on every system."""
    odd = re.compile(r"\A[. ]*\Z|\A[A-Za-z]:|[\\\0-\x1f\ud800-\udfff]")
    parts = name.split("/")
    return parts[0].lower() != "state" and name[:1] != "." and not any(map(odd.search, parts))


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
                is_code = any(f"{member.filename}/".startswith(f"{each}/") for each in manifest.code)
                path.chmod(mode & 0o755 | 0o600 if is_code else 0o600)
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
    with archive.open(MANIFEST) as packed:
        manifest = msgspec.json.decode(packed.read(_LARGEST_MANIFEST), type=Manifest)
    if manifest.format > FORMAT:
        raise UsageError(f"{file} was made by a newer release. Upgrade Minutely.")
    strange = [place for place in manifest.code if not _is_safe(place)]
    for member in archive.infolist():
        is_file = stat.S_IFMT(member.external_attr >> 16) in (0, stat.S_IFREG)
        if not (is_file and manifest.has_room_for(member.filename)):
            strange.append(member.filename)
    if strange:
        raise UsageError(f"{file} holds {strange[0]!r}, which has no place in a backup.")
    archive.getinfo("tick.toml")  # Raises if there is none.
    if (size := sum(member.file_size for member in archive.infolist())) > room:
        raise UsageError(f"{file} unpacks to {size:,} bytes, and only {room:,} are free.")
    return manifest
