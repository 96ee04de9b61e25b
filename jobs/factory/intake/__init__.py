"""A real plant's records in: files, the inbox and single records.

A file goes through three steps, and `importing` leads it. The names below are imported on first use.

    read      files, workbooks, survey    its sheets, as rows of cells
    settle    layout                      the grid of its fields, by headers, table, selection and doubts
              entries, staff              their values, by numbers, dates, moments, totals and time_doubts
    store     matching                    what is new, known, corrected or gone, by valuing and pairing

A step that meets an open question or a bad row leaves it in the grid and goes on, so one refusal has all.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from jobs.factory.imports import undo
    from jobs.factory.intake.by_hand import record_employee, record_incident, record_production, void
    from jobs.factory.intake.importing import import_file
    from jobs.factory.intake.questions import Refused

__all__ = [
    "Refused",
    "import_file",
    "record_employee",
    "record_incident",
    "record_production",
    "undo",
    "void",
]


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    modules = {"Refused": "intake.questions", "import_file": "intake.importing", "undo": "imports"}
    return getattr(import_module(f"jobs.factory.{modules.get(name, 'intake.by_hand')}"), name)
