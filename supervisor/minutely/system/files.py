"""Private folders, whole-or-nothing writes, and what kind of disk a path is on."""

import os
import sys
from contextlib import suppress
from pathlib import Path

from minutely.errors import FileInUse

if sys.platform == "win32":
    from minutely.system.windows import files as native
else:
    from minutely.system.posix import files as native

PACKAGE_ROOT = Path(__file__).parents[1]
"""The folder of the package `minutely`."""
TIME_GRAIN = native.TIME_GRAIN
"""A write this long after another is sure to give its file a later time, on a disk that counts fractions."""
DATES_EVERY_WRITE = native.DATES_EVERY_WRITE
"""False where a file's time may stand still for as long as its writer keeps it open."""

_LOCAL = {
    *("apfs", "bcachefs", "btrfs", "ext2", "ext3", "ext4", "f2fs", "hfs", "jfs", "ntfs"),
    *("overlay", "refs", "reiserfs", "tmpfs", "ufs", "xfs", "zfs"),
}


def private_folder(path: Path) -> Path:
    """`path`, made if need be, and closed to other users."""
    native.make_private_folder(path)
    return path


def open_private(path: Path, flags: int) -> int:
    """A descriptor of `path`, which is made if need be, closed to other users."""
    return native.open_private(path, flags)


def read_file(path: Path) -> bytes:
    """The content of a file that another process may be replacing."""
    return native.patiently(path.read_bytes)


def remove_file(path: Path) -> None:
    """Remove a file that another process may be reading, or have removed."""
    native.patiently(lambda: path.unlink(missing_ok=True))


def put_in_place(finished: Path, path: Path) -> None:
    """Rename a file to `path`, so that it survives a power cut.

    Raises FileInUse on a system where a program that has `path` open keeps it from being replaced.
    """
    try:
        native.patiently(lambda: os.replace(finished, path))
    except PermissionError:
        if native.is_in_use(path):
            raise FileInUse(f"{path} is open in another program, such as Excel. Close it there.") from None
        raise
    sync_folder(path.parent)


def replace_file(path: Path, content: bytes, mode: int | None = None) -> None:
    """Write so that readers see the old content or the new. Unsynced: for what can be made again."""
    temporary = path.with_name(f".{path.name}.{os.urandom(4).hex()}.tmp")
    try:
        with open(open_private(temporary, os.O_WRONLY), "wb") as file:
            file.write(content)
        if mode is not None:
            temporary.chmod(mode)
        native.patiently(lambda: os.replace(temporary, path))
    except BaseException:
        temporary.unlink(missing_ok=True)
        raise


def overwrite_file(path: Path, content: bytes) -> None:
    """Write in place, which works on a full disk. What is left of longer content is blanked with spaces."""
    with open(open_private(path, os.O_WRONLY), "wb", buffering=0) as file:
        file.write(content.ljust(os.fstat(file.fileno()).st_size))


def file_system(path: Path) -> str:
    """The type of the file system under `path`, or "unknown"."""
    import psutil

    try:
        mounts = psutil.disk_partitions(all=True)
    except (OSError, psutil.Error):
        return "unknown"
    real = path.resolve()
    above = [mount for mount in mounts if real.is_relative_to(mount.mountpoint)]
    # Of two mounts on one point, the later hides the earlier.
    return max(reversed(above), key=lambda mount: len(mount.mountpoint)).fstype if above else "unknown"


def is_local(path: Path) -> bool:
    """Whether every process that can reach `path` is known to run on this kernel."""
    return file_system(path).lower() in _LOCAL


def sync_folder(path: Path) -> None:
    """Make a rename into `path` survive a power cut, on systems that can open and sync a folder."""
    with suppress(OSError):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
            if sys.platform == "darwin":  # Only this empties the drive's cache, of earlier writes too.
                import fcntl

                fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
        finally:
            os.close(descriptor)
