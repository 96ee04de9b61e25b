"""The rows of a workbook's sheets.

openpyxl reads the package and its styles. The cells are read here, because its reader cannot tell a formula
that was never calculated from an empty cell, trusts a sheet's stored size, and takes several times as long.
"""

import io
import re
import unicodedata
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta
from functools import cache, partial
from typing import IO, Any

from lxml import etree
from openpyxl.reader.excel import ExcelReader
from openpyxl.styles.numbers import BUILTIN_FORMATS, BUILTIN_FORMATS_MAX_SIZE, is_date_format
from openpyxl.styles.stylesheet import apply_stylesheet
from openpyxl.utils import column_index_from_string
from openpyxl.utils.escape import unescape
from openpyxl.xml.constants import SHARED_STRINGS, SHEET_MAIN_NS

from jobs.factory.intake.cells import Cell, Fault, Priced, Progress, Refused, Sheet

LARGEST_UNPACKED = 500 * 2**20

_ROW, _VALUE, _FORMULA, _TEXT, _RUN, _STRING = (
    f"{{{SHEET_MAIN_NS}}}{tag}" for tag in ("row", "v", "f", "t", "r", "si")
)
_UNCALCULATED = Fault("is a formula with no stored result. Open the workbook in a spreadsheet and save it")
# Formats that Excel numbers but does not spell out, since they vary with the East Asian locale.
_LOCAL_DATES = {*range(27, 37), *range(50, 59)}


def sheets(name: str, data: bytes, progress: Progress) -> list[Sheet]:
    with _damage_refused(name), warnings.catch_warnings(action="ignore"):
        return _Workbook(name, data, progress).sheets()


@contextmanager
def _damage_refused(name: str) -> Iterator[None]:
    try:
        yield
    except (Refused, MemoryError):
        raise
    except Exception as error:  # zipfile, zlib, lxml and openpyxl each raise kinds of their own
        cure = "Save it again as an Excel workbook (.xlsx) or as CSV."
        raise Refused(name, f"it is not an xlsx workbook, or is damaged ({error}). {cure}") from None


class _Workbook:
    def __init__(self, name: str, data: bytes, progress: Progress) -> None:
        self.name, self.progress = name, progress
        reader: Any = ExcelReader(io.BytesIO(data), read_only=True, keep_links=False)
        self.reader = reader
        self.archive = reader.archive
        # zipfile stops at a member's declared size, so a false one gains nothing.
        unpacked = sum(member.file_size for member in self.archive.infolist())
        if unpacked > LARGEST_UNPACKED:
            sizes = f"{unpacked >> 20:,} MB, and the limit is {LARGEST_UNPACKED >> 20} MB"
            raise Refused(name, f"it unpacks to {sizes}. Split it, or save it as CSV.")
        reader.read_manifest()
        reader.read_workbook()
        self.book = reader.wb
        apply_stylesheet(self.archive, self.book)
        self.strings: list[str] = []
        if part := reader.package.find(SHARED_STRINGS):
            with self.archive.open(part.PartName[1:]) as stream:
                self.strings = [_text(element) for element in _elements(stream, _STRING)]
        # Programs that cannot calculate store 0 for each formula, and ask the spreadsheet to do it.
        settings = self.archive.read(self.reader.parser.workbook_part_name)
        self.zero_is_placeholder = bool(re.search(rb'fullCalcOnLoad="(1|true)"', settings))

    def sheets(self) -> list[Sheet]:
        day_zero = self.book.epoch.date()
        return [
            Sheet(sheet.name, partial(self._rows, part.target), "", sheet.state != "visible", day_zero)
            for sheet, part in self.reader.parser.find_sheets()
            if part.Type.endswith("/worksheet")
        ]

    def _rows(self, part: str) -> Iterator[tuple[int, list[Cell]]]:
        column_of, number_reader = cache(column_index_from_string), cache(self._number_reader)
        line = 0
        with _damage_refused(self.name), self.archive.open(part) as stream:
            size = self.archive.getinfo(part).file_size
            for row in _elements(stream, _ROW):
                line = int(row.get("r") or line + 1)
                cells: list[Cell] = []
                for element in row:
                    if (cell := self._cell(element, number_reader)) == "" and element.get("r"):
                        continue
                    if place := element.get("r"):
                        cells += [""] * (column_of(place.rstrip("0123456789")) - 1 - len(cells))
                    cells.append(cell)
                yield line, cells
                if not line % 4096:
                    self.progress(stream.tell() / size)

    def _cell(self, element: Any, number_reader: Callable[[str], Callable[[float], Cell]]) -> Cell:
        kind, value, formula = element.get("t"), None, False
        for child in element:
            tag = child.tag
            if tag == _VALUE:
                value = child.text
            elif tag == _FORMULA:
                formula = True
            elif kind == "inlineStr":
                return _text(child)
        if formula and ((value is None and kind != "str") or (value == "0" and self.zero_is_placeholder)):
            return _UNCALCULATED
        if value is None:
            return ""
        if kind == "s":
            return self.strings[int(value)]
        if kind in (None, "n"):
            return number_reader(element.get("s") or "0")(float(value))
        if kind == "e":
            return Fault(f"holds the error {value}")
        return ("FALSE", "TRUE")[value == "1"] if kind == "b" else unescape(value)

    def _number_reader(self, style: str) -> Callable[[float], Cell]:
        styles = self.book._cell_styles
        index = styles[int(style)].numFmtId if int(style) < len(styles) else 0
        custom = index >= BUILTIN_FORMATS_MAX_SIZE
        code = self.book._number_formats[index - BUILTIN_FORMATS_MAX_SIZE] if custom else ""
        if index in _LOCAL_DATES or is_date_format(code or BUILTIN_FORMATS.get(index, "")):
            return partial(_moment, self.book.epoch, code or BUILTIN_FORMATS.get(index, "d"))
        # The currency of a built-in format is the reader's own, so only a spelt-out one says anything.
        if sign := _currency_sign(code):
            return lambda number: Priced(number, sign)
        return float


def _elements(stream: IO[bytes], tag: str) -> Iterator[Any]:
    for _, element in etree.iterparse(stream, tag=tag, resolve_entities=False):
        yield element
        element.clear()
        while element.getprevious() is not None:
            del element.getparent()[0]


def _text(element: Any) -> str:
    """Plain or rich text, without its phonetic guides."""
    text = ""
    for child in element:
        text += (child.text or "") if child.tag == _TEXT else _text(child) if child.tag == _RUN else ""
    return unescape(text) if "_x" in text else text


def _moment(epoch: datetime, code: str, serial: float) -> Cell:
    if not 0 <= serial < 1_000_000:
        return serial
    moment = epoch + timedelta(seconds=round(serial * 86400))
    if serial < 1:
        return moment.time()
    if serial == 1:
        return "24:00"
    is_day = serial.is_integer() and "h" not in code.lower()
    return moment.date() if is_day else moment


def _currency_sign(code: str) -> str:
    if tagged := re.search(r"\[\$([^\]-]+)", code):
        return tagged[1].strip()
    plain = re.sub(r'\[[^\]]*\]|[_*].|["\\]', "", code.split(";")[0])
    for word in re.findall(r"[^\s#0?.,()+-]+", plain):
        if re.fullmatch("[A-Z]{3}", word) or any(unicodedata.category(letter) == "Sc" for letter in word):
            return str(word)
    return ""
