"""Sparing a new site its survey, if this process has seen one with the same files, as a test suite has."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

from minutely.config.base import plain
from minutely.site import plan as plans
from minutely.site.plan import Plan
from minutely.state import stamps
from minutely.state.files import PLAN, STATE_ID
from minutely.system.files import private_folder

_seen: dict[int, Plan] = {}


@contextmanager
def reusing_survey(root: Path) -> Iterator[None]:
    """Open the site inside this block."""
    if (root / "state").exists():
        yield
        return
    likeness = _likeness(root := root.resolve())
    if (earlier := _seen.get(likeness)) and _adopt(earlier, root):
        yield
        return
    yield
    made = plans.read(root / "state")
    if made and not (made.broken or made.services) and _likeness(root) == likeness:
        rest = msgspec.structs.replace(made, root="", watched={}, footing={})
        if root.name not in repr(rest):  # A module may have declared something by its own path.
            _seen[likeness] = made


def _likeness(root: Path) -> int:
    """A digest of all that a survey depends on, but for the modules outside the site."""
    files = []
    for folder, folders, names in os.walk(root):
        folders[:] = sorted(set(folders) - {"__pycache__", "state" if folder == str(root) else ""})
        for path in (Path(folder, name) for name in sorted(names)):
            files.append((path.relative_to(root), path.is_file() and hash(path.read_bytes())))
    variables = {name: value for name, value in os.environ.items() if name != "PYTEST_CURRENT_TEST"}
    return hash((*files, *sorted(variables.items()), root.stat().st_dev))


def _adopt(earlier: Plan, root: Path) -> bool:
    """Store the plan as this site's own. False if a module outside the site has changed."""
    inside = earlier.root + os.sep

    def moved(old: stamps.Stamps) -> stamps.Stamps:
        own = [f"{root}{os.sep}{path.removeprefix(inside)}" for path in old if path.startswith(inside)]
        return {path: then for path, then in old.items() if not path.startswith(inside)} | stamps.take(own)

    watched = moved(earlier.watched)
    plan = msgspec.structs.replace(
        earlier,
        root=str(root),
        state_id=os.urandom(4).hex(),
        made_at=time.time(),
        watched=watched,
        stamp=plans.digest(watched),
        settings_stamp=plans.digest(stamps.take([str(root / "tick.toml"), str(root / ".env")])),
        footing=moved(earlier.footing),
    )
    if not plans.is_fresh(plan, root):
        return False
    state = private_folder(root / "state")
    (state / STATE_ID).write_text(plan.state_id, encoding="ascii")
    (state / PLAN).write_bytes(msgspec.json.encode(plain(plan)))
    return True
