"""The sheets of an xlsx, xls or ods workbook, through python-calamine."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache, partial
from itertools import count
from typing import Any

from python_calamine import CalamineWorkbook, PasswordError, SheetTypeEnum, SheetVisibleEnum

from jobs.factory.intake.cells import Cell, Merge, Sheet
from jobs.factory.intake.questions import Refused
from jobs.factory.intake.survey import Survey, TooLarge, survey


def sheets(name: str, data: bytes) -> list[Sheet]:
    with _damage_refused(name):
        data, surveys = survey(data)
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))

    @lru_cache(1)  # A sheet is read for its header and again for its rows, and is large.
    def load(title: str) -> Any:
        with _damage_refused(name):
            return book.get_sheet_by_name(title, load_merged_cells=title not in surveys)

    def rows(title: str, found: Survey) -> Iterator[tuple[int, list[Cell]]]:
        sheet = load(title)
        if sheet.start is None:
            return iter(())
        # Its rows begin at the top, but its columns at the first that is used.
        cells, margin = sheet.iter_rows(preserve_errors=True), [""] * sheet.start[1]
        return zip(
            found.lines or count(1), (margin + row for row in cells) if margin else cells, strict=False
        )

    def merges(title: str) -> list[Merge]:
        if title in surveys:
            return surveys[title].merges
        ranges = load(title).merged_cell_ranges
        return [Merge(left, top + 1, bottom + 1) for (top, left), (bottom, _) in ranges]

    return [
        Sheet(
            each.name,
            partial(rows, each.name, found),
            hidden=each.visible != SheetVisibleEnum.Visible,
            day_zero=found.day_zero,
            merges=partial(merges, each.name),
            signs=found.signs,
        )
        for each in book.sheets_metadata
        if each.typ == SheetTypeEnum.WorkSheet
        for found in [surveys.get(each.name) or Survey()]
    ]


@contextmanager
def _damage_refused(name: str) -> Iterator[None]:
    try:
        yield
    except TooLarge as error:
        raise Refused(name, str(error)) from None
    except PasswordError:
        raise Refused(name, "it has a password. Save it without one, or as CSV.") from None
    except (KeyboardInterrupt, SystemExit, MemoryError):
        raise
    except BaseException as error:  # zipfile, zlib and expat have kinds of their own, and Rust panics
        cure = "Save it again as an Excel workbook (.xlsx) or as CSV."
        raise Refused(name, f"it is not a workbook, or is damaged ({error}). {cure}") from None
