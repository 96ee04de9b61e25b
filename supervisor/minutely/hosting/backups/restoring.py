"""`tick restore`. All is unpacked and checked in a folder apart, before the site is touched."""

import os
import re
import shutil
import tempfile
import time
import tomllib
from contextlib import closing, suppress
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from minutely.api.site import Site
from minutely.config.environment import read_env_file, read_text, site_variables
from minutely.config.sections import Config
from minutely.errors import ConfigError, MinutelyError, Unavailable, UsageError
from minutely.firing.clock_check import LONGEST_GAP
from minutely.hosting.backups import archive
from minutely.hosting.backups.archive import DATABASE, OWN_TABLES, Manifest
from minutely.hosting.backups.secrets import IN_CONFIG, STRING, withhold
from minutely.queue.settling import release_claims
from minutely.state import ticks
from minutely.state.files import OUTDATED_BY_RESTORE, SLOTS, STOPPED
from minutely.store import holds, opening, snapshots, triggers
from minutely.store.db.connection import Busy
from minutely.store.db.database import Database
from minutely.store.db.migrations import Migration
from minutely.system.files import private_folder, remove_file, replace_file, sync_folder
from minutely.ticking import control

Apps = dict[str, list[Migration]]


class Restored(msgspec.Struct):
    manifest: Manifest
    database: Path | None = None
    moved_from: str | None = None
    """Where the backup's settings put the database, if that was outside this site."""
    aside: Path | None = None
    server: str | None = None
    """The PostgreSQL database that it was loaded into, as it may be shown."""
    failed: list[str] = []
    """Statements for the user's own tables that PostgreSQL refused."""


def restore(file: Path, root: Path, force: bool, now: str | None) -> Restored:
    """Make `root` a stopped site with what the backup holds. Only with `force` is anything replaced."""
    missing = [folder for folder in (root, *root.parents) if not folder.exists()]
    root.mkdir(parents=True, exist_ok=True)
    try:
        with tempfile.TemporaryDirectory(prefix=".restore-", dir=root) as name:
            stage = Path(name)
            done = Restored(archive.unpack(file, stage))
            _keep_secrets(stage, root, done.manifest)
            url = _server(stage, root) if done.manifest.postgres else None
            if (stage / DATABASE).exists() and not url:
                done.database, done.moved_from = _place_database(stage, root)
            moves = _moves(stage, root, done.manifest)
            taken = [path for path in (*moves.values(), done.database) if path and os.path.lexists(path)]
            if url and read_env_file(root)[0].keys() == {"TICK_DATABASE"}:  # It only says where to restore.
                taken = [path for path in taken if path != root / ".env"]
            if taken and not force:
                raise UsageError(
                    f"{min(taken, key=lambda path: path.name != 'tick.toml')} exists. Restore into a new "
                    "folder, or give --force, which stops the site and keeps aside what it replaces."
                )
            apps = _prepare_database(stage, done.manifest, now) if done.database or url else {}
            if url:
                _load_server(stage, root, url, apps, done)
            _halt(root)
            _install(stage, root, moves, done, force)
            return done
    except BaseException:
        for folder in missing:
            with suppress(OSError):
                folder.rmdir()
        raise


def _keep_secrets(stage: Path, root: Path, manifest: Manifest) -> None:
    """What the backup left out is not taken from a site that still has it."""
    config, at_hand = stage / "tick.toml", set()
    if not (root / "tick.toml").exists():
        return
    if (root / ".env").exists():
        at_hand.add(".env")
    with suppress(ValueError):  # The present file may be the very reason for the restore.
        saved, present, url = read_text(config), read_text(root / "tick.toml"), _location(root, root)
        if withhold(present)[0] == saved != present:
            replace_file(config, present.encode())
            at_hand |= {name for name in manifest.withheld if name.endswith(IN_CONFIG)}
        elif (blanked := withhold(url)[0]) != url and blanked in saved:
            replace_file(config, saved.replace(blanked, url).encode())
    manifest.withheld[:] = [name for name in manifest.withheld if name not in at_hand]


def _location(folder: Path, variables_of: Path) -> str:
    """The `database` setting, read without the rest of the config, which may be broken."""
    setting = DATABASE
    with suppress(ValueError, RecursionError):
        setting = str(tomllib.loads(read_text(folder / "tick.toml")).get("database", DATABASE))
    return site_variables(variables_of, ()).get("TICK_DATABASE") or setting


def _server(stage: Path, root: Path) -> str | None:
    """The URL for a backup of PostgreSQL. That of the place where it is restored comes before its own."""
    own = _location(stage, stage if (stage / ".env").exists() else root)
    url = site_variables(root, ()).get("TICK_DATABASE") or own
    if url != own:
        replace_file(stage / ".env", f"{read_text(stage / '.env')}\nTICK_DATABASE='{url}'\n".encode())
    cure = f"Put TICK_DATABASE=postgresql://... in {root / '.env'}, and restore again."
    if opening.is_url(url):
        if re.search(r":\*{3}@|password=\*{3}", url):
            cause = "The backup was made without --secrets, so its database's URL has no password."
            raise UsageError(cause, cure)
        return url
    if (stage / OWN_TABLES).exists():
        cause = "The backup holds tables of your own from PostgreSQL, which SQLite cannot take."
        raise UsageError(cause, cure)
    return None


def _load_server(stage: Path, root: Path, url: str, apps: Apps, done: Restored) -> None:
    """Only a site's own database is replaced. Any other may be the original's, so it must be empty."""
    was_ours = (root / "tick.toml").exists() and url == _location(root, root)
    with closing(Database(opening.postgres(url, "restore", Config().lease))) as db:
        from minutely.store import dumping

        if was_ours:
            _halt(root)
            done.aside = _new_aside(root)
            kept = private_folder(done.aside / "state").parent
            dumping.dump(opening.up_to_date(db, apps), apps, kept / DATABASE, kept / OWN_TABLES)
        done.failed = dumping.load(db, apps, stage / DATABASE, stage / OWN_TABLES, replace=was_ours)
        done.server = db.name


def _new_aside(root: Path) -> Path:
    return Path(tempfile.mkdtemp(prefix=f"before-restore-{datetime.now(UTC):%Y%m%dT%H%M%SZ}-", dir=root))


def _place_database(stage: Path, root: Path) -> tuple[Path, str | None]:
    """Where the SQLite file goes, and the setting that had to be changed for that, if any.

    A path that leads out of the site may lead to the original's live database, which must not be used.
    """
    variables_of = stage if (stage / ".env").exists() else root
    location = _location(stage, variables_of)
    if "://" in location:
        raise UsageError(
            "The backup holds a SQLite database, and this site is set to use PostgreSQL (see TICK_DATABASE). "
            "Restore into a new folder without that setting, and then see `tick move-database`."
        )
    path = Path(os.path.abspath(root / location))
    was_ours = (root / "tick.toml").exists() and path == Path(os.path.abspath(root / _location(root, root)))
    if was_ours or path.is_relative_to(root):
        return path.resolve(), None
    config = stage / "tick.toml"
    setting = rf"""(?m)^([ \t]*["']?database["']?[ \t]*=[ \t]*){STRING}"""
    replace_file(config, re.sub(setting, rf'\1"{DATABASE}"', read_text(config), count=1).encode())
    if _location(stage, variables_of) != DATABASE:
        variables = read_text(variables_of / ".env") if (variables_of / ".env").exists() else ""
        replace_file(stage / ".env", f"{variables}\nTICK_DATABASE={DATABASE}\n".encode())
    return (root / DATABASE).resolve(), location


def _moves(stage: Path, root: Path, manifest: Manifest) -> dict[Path, Path]:
    """Where each staged path goes. The folders themselves stay, since they may be a deploy's links."""
    modules = [stage / name for name in manifest.code if name not in manifest.folders]
    contents = [path for folder in manifest.folders for path in sorted((stage / folder).glob("*"))]
    staged = [*modules, *contents, stage / ".env", stage / "tick.toml"]
    return {path: root / path.relative_to(stage) for path in staged if path.exists()}


def _prepare_database(stage: Path, manifest: Manifest, now: str | None) -> Apps:
    """Check the staged database, migrate it and free its running jobs. Returns the apps' migrations."""
    if damage := snapshots.damage(stage / DATABASE):
        raise UsageError(f"The backup's database is damaged ({damage}).")
    apps, present, sandbox = {}, time.time(), False
    with suppress(ConfigError):  # It may need what is not on this host yet. The user is told afterwards.
        site = Site(stage, now)
        site.require_writable()
        apps, present, sandbox = site.plan.apps, site.time(), site.config.sandbox
    with closing(opening.up_to_date(Database(opening.sqlite(stage / DATABASE, local=False)), apps)) as db:
        release_claims(db, present)
        # Cron may tick the stopped site before it is started, and so hide the gap.
        fired = triggers.state(db).written_at
        if fired and not sandbox and present - (last := max(fired, manifest.last_tick or 0)) > LONGEST_GAP:
            holds.hold(db, "clock", "", last)
    return apps


def _halt(root: Path) -> None:
    state = private_folder((root / "state").resolve())
    if any(state.glob(f"{SLOTS}/*.json")) and (root / "tick.toml").exists():
        with Site(root) as site:
            control.stop(site)
    replace_file(state / STOPPED, b"`tick start` removes this file.\n")


def _install(stage: Path, root: Path, moves: dict[Path, Path], done: Restored, force: bool) -> None:
    # Reports and jobs that are newer than the backup would not agree with its database.
    folders = [root / name for name in done.manifest.folders]
    modules = (path for folder in folders for path in folder.glob("*.py"))
    newer = [*root.glob("reports/*"), *modules] if force else []
    old = [path for path in dict.fromkeys([*moves.values(), *newer]) if os.path.lexists(path)]
    aside = root
    if old or _parts(done.database):
        aside = done.aside = done.aside or _new_aside(root)
    try:
        if done.database:
            _install_database(stage / DATABASE, done.database, aside / DATABASE)
        for path in old:
            _move(path, aside / path.relative_to(root))
        for name in OUTDATED_BY_RESTORE:
            remove_file(root / "state" / name)
        if done.manifest.last_tick:
            ticks.note(root / "state", done.manifest.last_tick)
        private_folder(root / "reports")
        for folder in folders:
            folder.mkdir(parents=True, exist_ok=True)
        for source, target in moves.items():
            _move(source, target)
    except (OSError, MinutelyError) as error:
        kept = f" What it replaced is in {aside}." if done.aside else ""
        raise MinutelyError(
            f"The restore broke off, and the site is stopped: {str(error).rstrip('.')}.{kept} "
            "Mend that, and restore again with --force."
        ) from None
    for folder in (root, root / "state", *folders):
        sync_folder(folder)


def _install_database(staged: Path, path: Path, aside: Path) -> None:
    """Into the same file if it can be, so that a program that has it open goes on with the right one."""
    if path.exists():
        aside.parent.mkdir()
        try:
            snapshots.copy(path, aside)
            snapshots.copy(staged, path)
            return
        except Busy:
            raise
        except Unavailable:
            pass  # It is damaged, which may be the very reason for the restore.
    for part in _parts(path):
        _move(part, Path(f"{aside}{part.name.removeprefix(path.name)}"))
    _move(staged, path)


def _parts(database: Path | None) -> list[Path]:
    """A SQLite file and its journals. One that was left behind would be played into the restored file."""
    parts = (Path(f"{database}{suffix}") for suffix in ("", "-wal", "-shm", "-journal"))
    return [part for part in parts if database and part.exists()]


def _move(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.move(source, target)
