"""Making a site."""

import os
from pathlib import Path

from minutely.api.site import Site
from minutely.errors import UsageError
from minutely.system.files import open_private, private_folder

_ENV = """\
# Secrets, and variables for jobs and services, as NAME=value. Keep this file out of version control.
"""
_IGNORED = ".env\nstate/\nreports/\n__pycache__/\n"

CONFIG = """\
# Every key is optional. `tick doctor` checks this file.
timezone = "{timezone}"
# Keys of the whole site, such as apps or sandbox, go here, above every [table].

[workers]
max = 2

# [triggers.cleanup]
# cron = "30 2 * * *"
# job = "cleanup"            # a function with @job in jobs/*.py

# [services.socket]
# command = ["python", "socket_server.py"]
"""


def host_timezone() -> str:
    """The name of this host's zone, or UTC if it has none."""
    import warnings

    import tzlocal

    try:
        with warnings.catch_warnings(action="ignore"):
            return tzlocal.get_localzone_name() or "UTC"
    except (LookupError, ValueError):
        return "UTC"


def create_site(path: str | os.PathLike[str], config: str) -> Site:
    """Make a site with `config` as its tick.toml, in a new folder or beside what one holds."""
    root = Path(path)
    config_file = root / "tick.toml"
    if config_file.exists():
        raise UsageError(f"{config_file} exists already, and was left as it is.")
    root.mkdir(parents=True, exist_ok=True)
    private_folder(root / "reports")
    for name, text in ((".env", _ENV), (".gitignore", _IGNORED), ("tick.toml", config)):
        if not (root / name).exists():
            with open(open_private(root / name, os.O_WRONLY | os.O_EXCL), "w", encoding="utf-8") as file:
                file.write(text)
    try:
        site = Site(root)
        site.db.close()
        if "jobs/*.py" in site.config.modules:
            (root / "jobs").mkdir(exist_ok=True)
        # The folder may be an app's, with a .gitignore that knows nothing of us.
        (site.state / ".gitignore").write_text("*\n", encoding="utf-8")
    except UsageError:
        config_file.unlink()  # So that the corrected command can be given again.
        raise
    return site
