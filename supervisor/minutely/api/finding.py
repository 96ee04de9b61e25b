"""Which site a job goes to when it is enqueued through its function."""

import os
from functools import cache
from pathlib import Path

from minutely.api.site import SANDBOXES, Site, sandboxes
from minutely.errors import UsageError
from minutely.site.context import calling_job
from minutely.store.db.database import open_scopes

Named = Site | str | os.PathLike[str] | None


def find_site(path: str | os.PathLike[str]) -> Site:
    """The Site to enqueue on, for a library: an open Sandbox's, or else this process's one for `path`."""
    return site_for(None, path)


def site_for(file: str | None, named: Named = None) -> Site:
    """An open Sandbox, else `named`, the running job's, TICK_SITE, or the nearest above the job's `file`.

    If the caller has a transaction open on that folder, it is the Site of that transaction.
    """
    if named is None and (job := calling_job()) and isinstance(job.site, Site):
        named = job.site
    if isinstance(named, Site):
        site = named._destination()
    elif sandboxes():
        site = SANDBOXES[-1]
    else:
        site = _site_at(os.fspath(named or os.environ.get("TICK_SITE") or _folder_above(file)))
    for scope in open_scopes():
        if isinstance(other := callable(scope) and scope(), Site) and other.state == site.state:
            return other
    return site


_site_at = cache(Site)


@cache
def _folder_above(file: str | None) -> str:
    for folder in Path(os.path.abspath(file)).parents if file else ():
        if (folder / "tick.toml").is_file():
            return str(folder)
    raise UsageError(
        f"No folder above {file or 'this code'} has a tick.toml, so its jobs have no site to go to.",
        "Set TICK_SITE to the site's folder, or name it with .using(site=...).",
    )
