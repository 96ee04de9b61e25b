"""Importing a site's job modules."""

import importlib
import pkgutil
import sys
from pathlib import Path
from types import ModuleType

from minutely.errors import MinutelyError
from minutely.site.declarations import DECLARED, Declaration
from minutely.site.plan import Plan
from minutely.system.files import PACKAGE_ROOT

_entered: tuple[str, str] | None = None


def enter(root: str, version: str) -> None:
    """Make the site's modules importable, forgetting those of another site or of an earlier version."""
    global _entered
    if _entered == (root, version):
        return
    if _entered:
        _leave(_entered[0])
    _entered = root, version
    # After the standard library, which a site's own socket.py or email.py must not hide from the engine.
    installed = (place for place, folder in enumerate(sys.path) if folder.endswith("-packages"))
    sys.path.insert(next(installed, len(sys.path)), root)
    importlib.invalidate_caches()
    # `jobs` spans the site and what is installed, even if the site has a jobs/__init__.py.
    package = sys.modules.get("jobs") or ModuleType("jobs")
    own = str(Path(root, "jobs"))
    folders = list(dict.fromkeys(pkgutil.extend_path([own], "jobs")))
    if "jobs" not in sys.modules and Path(own, "__init__.py").exists():
        return
    package.__path__ = folders
    sys.modules["jobs"] = package


def _leave(root: str) -> None:
    if root in sys.path:
        sys.path.remove(root)
    for name, module in list(sys.modules.items()):
        file = str(getattr(module, "__dict__", {}).get("__file__"))
        if Path(file).is_relative_to(root) and is_users(file):
            del sys.modules[name]
            parent, _, child = name.rpartition(".")
            getattr(sys.modules.get(parent), "__dict__", {}).pop(child, None)
            for key in [key for key in DECLARED if key[0] == name]:
                del DECLARED[key]


def is_users(file: str) -> bool:
    """Whether a module's file is the user's own, rather than Python's, the engine's or an installed one."""
    path = Path(file)
    ours = (PACKAGE_ROOT, Path(pkgutil.__file__).parent)
    installed = "site-packages" in path.parts or "dist-packages" in path.parts
    return path.is_absolute() and not installed and not any(map(path.is_relative_to, ours))


def import_module(name: str) -> ModuleType:
    # Python trusts a .pyc whose source has the same size and second, so a quick edit could go unseen.
    writes, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        if name.startswith("jobs.") and "jobs" not in sys.modules:
            package = importlib.import_module("jobs")
            package.__path__ = pkgutil.extend_path(package.__path__, "jobs")
        return importlib.import_module(name)
    finally:
        sys.dont_write_bytecode = writes


def declaration(plan: Plan, name: str) -> Declaration:
    """The job's function and options, from the code that `plan` describes."""
    module = plan.spec(name).module or ""
    enter(plan.root, plan.stamp)
    if (module, name) not in DECLARED or module not in sys.modules:
        import_module(module)
    if (module, name) not in DECLARED:
        raise MinutelyError(f"{module} no longer declares the job {name}.")
    return DECLARED[module, name]
