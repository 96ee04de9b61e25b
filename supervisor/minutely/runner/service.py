"""Services that are declared in code: finding them for the plan, and running one that is a function."""

import os
import signal
import sys
from collections.abc import Collection
from contextlib import chdir, suppress
from pathlib import Path
from types import CoroutineType

from minutely.site import loading, plan, services
from minutely.site.plan import Plan, ServiceSpec
from minutely.system import signals


def find(earlier: Plan | None, in_config: Collection[str], broken: dict[str, str]) -> dict[str, ServiceSpec]:
    """Those of the modules that are imported. A name that is taken is added to `broken`."""
    found: dict[str, ServiceSpec] = {}
    owners = {name.casefold(): "tick.toml" for name in in_config}
    for name, settings, _, names in services.declared():
        module = names["__name__"]
        if owner := owners.get(name.casefold()):
            broken[f"service {name} in {module}"] = (
                f"{module} declares the service {name}, as {owner} has done already. Rename one."
            )
        else:
            owners[name.casefold()] = module
            found[name] = ServiceSpec(settings, module, str(names.get("__file__")))
    # A typo in a module must not end the services that it has declared.
    for name, spec in earlier.services.items() if earlier and broken else ():
        unseen = spec.module not in sys.modules and os.path.exists(spec.file)
        if unseen and name.casefold() not in owners:
            found[name] = spec
    return found


def main(name: str) -> None:
    stored = plan.read(Path(os.environ["TICK_SITE"], "state"))
    if stored is None or name not in stored.services:
        sys.exit(f"The site's plan has no service {name}.")
    with chdir(stored.root):
        failures = loading.import_all(stored)
    function = next((each.function for each in services.declared() if each.name == name), None)
    if failures or function is None:
        sys.exit(" ".join((failures or stored.broken).values()) or f"The service {name} is not declared.")
    if not signals.hears_requests():
        signals.hear_request_to_end(signal.default_int_handler)  # So that its `finally` blocks run.
    with suppress(KeyboardInterrupt):
        if isinstance(returned := function(), CoroutineType):
            import asyncio

            asyncio.run(returned)
