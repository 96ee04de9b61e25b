"""A real plant's records in: files, the inbox and single records.

A file goes through grid (its cells, from delimited or xlsx, under its headers), entries (their values, by
dates and numbers) and matching (what is new). The names below are imported on first use.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from jobs.factory.intake.by_hand import record_employee, record_incident, record_production, void
    from jobs.factory.intake.cells import Refused
    from jobs.factory.intake.importing import import_file

__all__ = ["Refused", "import_file", "record_employee", "record_incident", "record_production", "void"]


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = {"Refused": "cells", "import_file": "importing"}.get(name, "by_hand")
    return getattr(import_module(f"{__name__}.{module}"), name)
