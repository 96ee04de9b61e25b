"""`tick backup`."""

import os
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec

from minutely.api.site import Site
from minutely.config.environment import read_text
from minutely.errors import MinutelyError, UsageError
from minutely.hosting.backups import archive
from minutely.hosting.backups.archive import DATABASE, MANIFEST, OWN_TABLES, Manifest
from minutely.hosting.backups.secrets import withhold
from minutely.site import modules
from minutely.state import ticks
from minutely.store import snapshots
from minutely.system.files import open_private, put_in_place


class Saved(NamedTuple):
    files: int
    withheld: list[str]
    left_out: list[str]
    """What else the site's folder holds."""
    unsaved: list[str]
    """What a PostgreSQL schema holds that only pg_dump can save."""


def back_up(site: Site, file: Path, secrets: bool) -> Saved:
    """Write a backup. The database is taken first, so every report that it knows of is among the files."""
    target = Path(os.path.realpath(file))
    manifest = Manifest(archive.FORMAT, site.time(), ticks.history(site.state).last, postgres=site.shared)
    manifest.code = modules.places(site.root, site.config.modules)
    _check_target(site, target, manifest)
    config, left_out = read_text(site.root / "tick.toml"), _strangers(site, target, manifest)
    if not secrets:
        config, manifest.withheld = withhold(config)
    temporary = target.with_name(f".{target.name}.{os.urandom(4).hex()}.tmp")
    try:
        with open(open_private(temporary, os.O_WRONLY | os.O_EXCL), "wb") as output:
            with zipfile.ZipFile(output, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as packed:
                unsaved = _pack_database(site, packed)
                packed.writestr("tick.toml", config)
                for name, path in _files(site, manifest, left_out):
                    if not secrets and ".env" in (path.name, path.resolve().name):
                        manifest.withheld.append(name)
                    else:
                        with suppress(FileNotFoundError):  # The site is live.
                            packed.write(path, name)
                packed.writestr(MANIFEST, msgspec.json.encode(manifest))
                count = len(packed.filelist) - 1
            output.flush()
            os.fsync(output.fileno())
        put_in_place(temporary, target)
    finally:
        temporary.unlink(missing_ok=True)
    return Saved(count, manifest.withheld, left_out, unsaved)


def _pack_database(site: Site, packed: zipfile.ZipFile) -> list[str]:
    with tempfile.TemporaryDirectory(prefix=".db.", suffix=".tmp", dir=site.state) as folder:
        snapshot, own, unsaved = Path(folder, "snapshot"), Path(folder, "own"), []
        if site.shared:
            db = site.db
            from minutely.store.dumping import dump

            unsaved = dump(db, site.plan.apps, snapshot, own)
        else:
            snapshots.copy(Path(site.db.name), snapshot)
        if damage := snapshots.damage(snapshot):
            raise MinutelyError(f"The database is damaged ({damage}), so no backup was made.")
        packed.write(snapshot, DATABASE, compresslevel=1)
        if own.exists():
            packed.write(own, OWN_TABLES, compresslevel=1)
    return unsaved


def _check_target(site: Site, target: Path, manifest: Manifest) -> None:
    if not target.parent.is_dir():
        raise UsageError(f"There is no folder {target.parent}.")
    if any(target.is_relative_to((site.root / name).resolve()) for name in (*manifest.folders, "state")):
        raise UsageError(f"Put the backup outside the site's {'/, '.join(manifest.folders)}/ and state/.")
    if target.exists() and (
        _is_database(site, target)  # Even opening it would drop our locks on it.
        or not target.is_file()
        or (target.stat().st_size and not archive.is_backup(target))
    ):
        raise UsageError(f"{target} exists and is not a backup, so it was left as it is.")


def _files(site: Site, manifest: Manifest, left_out: list[str]) -> Iterator[tuple[str, Path]]:
    """A link to a file counts as that file. What cannot be packed is added to `left_out`."""

    def fail(error: OSError) -> None:
        if not isinstance(error, FileNotFoundError):
            raise error

    if (site.root / ".env").exists():
        yield ".env", site.root / ".env"
    yield from ((name, site.root / name) for name in manifest.code if name not in manifest.folders)
    for folder in manifest.folders:
        for parent, folders, names in os.walk(site.root / folder, onerror=fail):
            folders[:] = sorted(set(folders) - {"__pycache__"})
            for entry in sorted([*names, *(each for each in folders if Path(parent, each).is_symlink())]):
                path = Path(parent, entry)
                name = path.relative_to(site.root).as_posix()
                if (entry[0] == "." and entry.endswith(".tmp")) or _is_database(site, path.resolve()):
                    continue
                if path.is_file() and manifest.has_room_for(name):
                    yield name, path
                else:
                    left_out.append(name)


def _is_database(site: Site, path: Path) -> bool:
    """Whether it is the SQLite file, or one of those that are kept beside it."""
    endings = ("", "-wal", "-shm", "-journal", "-turn", "-damaged")
    return not site.shared and any(str(path) == site.db.name + ending for ending in endings)


def _strangers(site: Site, target: Path, manifest: Manifest) -> list[str]:
    """What the site's folder holds that is no part of a backup."""
    return sorted(
        path.name
        for path in site.root.iterdir()
        if path.name not in (*manifest.code, *manifest.folders, "state", "tick.toml", "__pycache__")
        and path.name[0] != "."
        and path.resolve() != target
    )
