"""A socket's path may have about 100 bytes, and programs make theirs well inside the temporary folder."""

import os
import sys
from contextlib import suppress
from pathlib import Path

LONGEST = 40


def short_path_to(folder: Path, token: str) -> Path:
    """`folder`, or else a link to it in /tmp. The files stay on the site's disk, and as private."""
    if sys.platform != "win32" and len(os.fsencode(folder)) > LONGEST:
        with suppress(OSError):
            _link(token).symlink_to(folder)
            return _link(token)
    return folder


def remove_short_path(token: str) -> None:
    with suppress(OSError):
        _link(token).unlink()


def _link(token: str) -> Path:
    return Path(f"/tmp/minutely-{token[:8]}")
