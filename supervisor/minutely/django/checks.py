"""System checks. They only warn, since an error would stop `migrate` and `runserver` too."""

import os
from collections.abc import Iterator, Mapping
from typing import Any

from django.conf import settings
from django.core import checks
from django.core.exceptions import ImproperlyConfigured

from minutely import MinutelyError, Site, suggestion
from minutely.django.project import site_folder

NOT_AN_APP = 'Add apps = ["minutely.django"] at the top of its tick.toml.'


def of_backend(options: Mapping[str, Any]) -> Iterator[checks.Warning]:
    for key in options.keys() - {"site"}:
        yield _warning(1, f"The tasks backend has no option {key!r}.", suggestion(key, ["site"]).strip())
    try:
        folder = site_folder(options)
        if os.path.isfile(os.path.join(folder, "tick.toml")):
            with Site(folder) as site:
                yield from _of_site(site)
        else:
            cause = f"There is no Minutely site in {folder}, so no task can be enqueued."
            yield _warning(2, cause, "Run `manage.py tick init`.")
    except (MinutelyError, ImproperlyConfigured, OSError) as error:
        yield _warning(3, f"The Minutely site cannot be used: {error}", "See `manage.py tick doctor`.")


def _of_site(site: Site) -> Iterator[checks.Warning]:
    if "minutely.django" not in site.config.apps:
        yield _warning(4, f"The site {site.root} does not look for Django's tasks.", NOT_AN_APP)
    for cause in () if site.is_behind else dict.fromkeys(site.plan.broken.values()):
        yield _warning(
            5, cause, f"Workers get their variables from {site.root / '.env'}, not from your shell."
        )
    if site.stopped:
        yield _warning(6, f"The site {site.root} is stopped, so no task runs.", "Run `manage.py tick start`.")
    elif not site.is_ticking:
        cure = "Run `manage.py tick crontab --install`. While you develop, `manage.py tick --wait` will do."
        yield _warning(6, f"The site {site.root} is not ticking, so no task runs.", cure)
    for alias, database in settings.DATABASES.items():
        is_own = os.path.realpath(str(database.get("NAME"))) == os.path.realpath(site.root / site.location)
        mode = str(database.get("OPTIONS", {}).get("transaction_mode")).upper()
        if is_own and mode not in ("IMMEDIATE", "EXCLUSIVE"):
            cause = f"The database {alias!r} is the site's too, so atomic() may find it locked."
            yield _warning(7, cause, 'Give it "OPTIONS": {"transaction_mode": "IMMEDIATE"}.')


def _warning(number: int, cause: str, cure: str) -> checks.Warning:
    return checks.Warning(cause, hint=cure, id=f"minutely.W{number:03}")
