"""Importing a site's job modules, in the same way in every process that runs their code."""

import importlib
import os
import pkgutil
import sys
from contextlib import suppress
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType

import msgspec

from minutely.config.environment import read_env_file, redact
from minutely.errors import MinutelyError
from minutely.site.declarations import DECLARED, Declaration
from minutely.site.plan import Plan
from minutely.state import stamps
from minutely.state.files import IMPORT_FAILURES
from minutely.system.files import PACKAGE_ROOT, replace_file

BUILT_IN = ["minutely.mail.sending"]

_entered: tuple[str, str] | None = None
_failures: dict[str, str] | None = None
"""Why modules failed here that did not in the survey. None until the site's modules have been imported."""


class ImportFailed(MinutelyError):
    """A job's code cannot be loaded, so none of it has run."""


def enter(root: str, version: str) -> None:
    """Make the site's modules importable, forgetting those of another site or of an earlier version."""
    global _entered, _failures
    if _entered == (root, version):
        return
    if _entered:
        _leave(_entered[0])
    _entered, _failures = (root, version), None
    # After the standard library, which a site's own socket.py or email.py must not hide from the engine.
    installed = (place for place, folder in enumerate(sys.path) if folder.endswith("-packages"))
    sys.path.insert(next(installed, len(sys.path)), root)
    importlib.invalidate_caches()
    _span_jobs(Path(root, "jobs"))


def _span_jobs(own: Path) -> None:
    """`jobs` spans the site and what is installed, unless it is the app's own package or module."""
    package, found = sys.modules.get("jobs"), PathFinder.find_spec("jobs")
    is_apps = found and found.origin and (is_users(found.origin) or not any(own.glob("*.py")))
    if is_apps and not getattr(package, "__file__", None):
        sys.modules.pop("jobs", None)
    elif package is None or hasattr(package, "__path__"):
        package = sys.modules.setdefault("jobs", ModuleType("jobs"))
        package.__path__ = list(dict.fromkeys(pkgutil.extend_path([str(own)], "jobs")))
        for name, module in list(sys.modules.items()):
            if name.rpartition(".")[0] == "jobs":
                vars(package).setdefault(name.removeprefix("jobs."), module)


def _leave(root: str) -> None:
    """Forget that site's own modules, and what they declared."""
    if root in sys.path:
        sys.path.remove(root)
    inside = os.path.join(root, "")
    for name, file in module_files().items():
        if file.startswith(inside) and is_users(file):
            del sys.modules[name]
            parent, _, child = name.rpartition(".")
            getattr(sys.modules.get(parent), "__dict__", {}).pop(child, None)
            for key in [key for key in DECLARED if key[0] == name]:
                del DECLARED[key]


def module_files() -> dict[str, str]:
    """The file of each imported module. It is read from `__dict__`, so that no lazy module is woken."""
    modules = sys.modules.copy()
    return {name: str(getattr(each, "__dict__", {}).get("__file__")) for name, each in modules.items()}


def is_users(file: str) -> bool:
    """Whether a module's file is the user's own, rather than Python's, the engine's or an installed one."""
    path = Path(file)
    ours = (PACKAGE_ROOT, Path(pkgutil.__file__).parent)
    installed = "site-packages" in path.parts or "dist-packages" in path.parts
    return path.is_absolute() and not installed and not any(map(path.is_relative_to, ours))


def import_module(name: str) -> ModuleType:
    """Import a job module or an app."""
    # Python trusts a .pyc whose source has the same size and second, so a quick edit could go unseen.
    writes, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        if name.startswith("jobs.") and "jobs" not in sys.modules:
            package = importlib.import_module("jobs")
            package.__path__ = pkgutil.extend_path(package.__path__, "jobs")
        return importlib.import_module(name)
    finally:
        sys.dont_write_bytecode = writes


def users_places(error: BaseException) -> list[tuple[str, int | None]]:
    """The files and lines of the user's own through which `error` came, the innermost last."""
    import traceback

    frames = traceback.extract_tb(error.__traceback__)
    places = [(frame.filename, frame.lineno) for frame in frames if is_users(frame.filename)]
    if isinstance(error, SyntaxError) and error.filename:
        places.append((error.filename, error.lineno))
    return places


def describe_failure(root: str, module: str, error: BaseException) -> str:
    """One sentence on a failed import, with its place and without secrets."""
    places = users_places(error)
    place = "{}, line {}".format(*places[-1]).removeprefix(f"{root}{os.sep}") if places else module
    cause = redact(f"{type(error).__name__}: {getattr(error, 'msg', error)}", read_env_file(Path(root))[0])
    cause = cause[:500].encode(errors="replace").decode().replace("\0", "\ufffd")
    return f"{module} cannot be imported: {place}: {cause.rstrip('.')}."


def must_import(plan: Plan, name: str) -> bool:
    """Whether the site's modules have yet to be imported for this job. Commands and mail need none."""
    if _failures is not None and _entered == (plan.root, plan.stamp):
        return False
    return name in plan.jobs and plan.jobs[name].module not in (None, *BUILT_IN)


def import_all(plan: Plan) -> dict[str, str]:
    """Import what the survey did, once and in its order. Returns why any failed that did not fail there."""
    global _failures
    enter(plan.root, plan.stamp)
    if _failures is None:
        failures = {}
        for module in plan.imports:
            try:
                import_module(module)
            except BaseException as error:
                if module not in plan.broken:
                    if isinstance(error, KeyboardInterrupt):
                        raise
                    failures[module] = describe_failure(plan.root, module, error)
        _failures = failures
        if failures:
            report_failures(plan, failures)
    return _failures


def report_failures(plan: Plan, failures: dict[str, str]) -> None:
    """Put the plan out of date. The next survey finds out which jobs can do without these modules."""
    left_out = {module: cause for module, cause in plan.broken.items() if module not in plan.imports}
    with suppress(OSError):
        replace_file(Path(plan.root, "state", IMPORT_FAILURES), msgspec.json.encode(left_out | failures))


def reported_failures(earlier: Plan) -> dict[str, str]:
    """What was reported since `earlier` was made, unless an edit may have mended it."""
    path = Path(earlier.root, "state", IMPORT_FAILURES)
    if [file for file, then in earlier.watched.items() if stamps.stamp(file) != then] == [str(path)]:
        with suppress(OSError, msgspec.MsgspecError):
            return msgspec.json.decode(path.read_bytes(), type=dict[str, str])
    return {}


def declaration(plan: Plan, name: str) -> Declaration:
    """The job's function and options, after the same imports under which the survey found it."""
    module = plan.spec(name).module or ""
    if module in BUILT_IN:
        import_module(module)
    elif cause := plan.broken.get(module) or " ".join(import_all(plan).values()):
        raise ImportFailed(cause)
    if (module, name) not in DECLARED or module not in sys.modules:
        raise ImportFailed(f"{module} no longer declares the job {name}.")
    return DECLARED[module, name]
