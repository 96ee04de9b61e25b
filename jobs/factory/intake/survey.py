"""A look through a workbook before python-calamine reads it, for what that library does not tell.

It holds a sheet as one full rectangle, so a stray cell far from the table would exhaust the memory. It gives
a formula that was never calculated as an empty cell, and it gives no formats, nor an ods file's merged cells.
"""

import io
import re
import struct
import unicodedata
from bisect import bisect_left
from collections.abc import Callable, Iterator
from datetime import date
from typing import Any
from zipfile import ZIP_DEFLATED, ZipFile

from defusedxml import ElementTree
from msgspec import Struct

from jobs.factory.intake.cells import DAY_ZERO, Merge
from jobs.factory.units import known_unit

LARGEST_UNPACKED = 500 * 2**20
MOST_CELLS = 4_000_000  # more would not fit in the 512 MB of a small host

_ROW = re.compile(rb'(<(?:\w+:)?row\b[^>]*? r=")(\d+)')
_ADDRESS = re.compile(rb' r="([A-Z]+)(\d+)"([^>]*)>')
_MERGED = re.compile(rb'mergeCell ref="([A-Z]+)(\d+):[A-Z]+(\d+)"')
_FORMULA = re.compile(
    rb"<((?:\w+:)?)c\b([^>]*)>\s*<\1f\b(?:[^>]*/>|[^>]*>[^<]*</\1f>)"
    rb"\s*(?:<\1v ?/>|<\1v>([^<]*)</\1v>)?\s*</\1c>"
)
_XLS_EXTENT = re.compile(rb"\x00\x02\x0e\x00(..\x00\x00..[\x00\x01]\x00.\x00.[\x00\x01])\x00\x00", re.DOTALL)


class TooLarge(Exception):
    """The message says which limit, and the cure."""


class Survey(Struct):
    """Of one sheet. Columns count from 0, as python-calamine will give them."""

    day_zero: date = DAY_ZERO
    merges: list[Merge] = []
    signs: dict[int, set[str]] = {}  # the currencies and units in each column's formats
    lines: list[int] = []  # the line of each row, if empty rows were squeezed out


def survey(data: bytes) -> tuple[bytes, dict[str, Survey]]:
    """The workbook, mended if need be, and what is known of each sheet by name."""
    if data.startswith(b"\xd0\xcf\x11\xe0"):
        extents = [struct.unpack("<IIHH", found) for found in _XLS_EXTENT.findall(data)]
        _check_cells(sum((bottom - top) * (right - left) for top, bottom, left, right in extents))
        return data, {}
    archive = ZipFile(io.BytesIO(data))
    # zipfile stops at a member's declared size, so a false one gains nothing.
    if (unpacked := sum(member.file_size for member in archive.infolist())) > LARGEST_UNPACKED:
        sizes = f"{unpacked >> 20:,} MB, and the limit is {LARGEST_UNPACKED >> 20} MB"
        raise TooLarge(f"it unpacks to {sizes}. Split it, or save it as CSV.")
    if "content.xml" in archive.namelist():
        return data, _survey_ods(archive)
    return _Xlsx(archive).survey(data)


def _check_cells(cells: int) -> None:
    if cells > MOST_CELLS:
        raise TooLarge(
            f"its rows and columns span {cells:,} cells, and the limit is {MOST_CELLS:,}. Delete any stray "
            "cell far from the table (Ctrl+End goes to it), split the file, or save it as CSV."
        )


def _survey_ods(archive: ZipFile) -> dict[str, Survey]:
    def read(element: Any, name: str, space: str = "table") -> Any:
        return element.get(f"{{urn:oasis:names:tc:opendocument:xmlns:{space}:1.0}}{name}")

    surveys, found, line, rows, columns, cells = {}, Survey(), 1, 0, 0, 0
    for _, element in ElementTree.iterparse(archive.open("content.xml")):
        if not element.tag.endswith(("}table", "}table-row")):
            continue
        if element.tag.endswith("}table"):
            surveys[read(element, "name")] = found
            _check_cells(cells := cells + rows * columns)
            found, line, rows, columns = Survey(), 1, 0, 0
            continue
        column, below = 0, line + int(read(element, "number-rows-repeated") or 1)
        for cell in element:
            if spanned := read(cell, "number-rows-spanned"):
                found.merges.append(Merge(column, line, line + int(spanned) - 1))
            if sign := read(cell, "currency", "office"):
                found.signs.setdefault(column, set()).add(sign)
            column += int(read(cell, "number-columns-repeated") or 1)
            if len(cell) or read(cell, "value-type", "office"):
                rows, columns = below - 1, max(columns, column)
        line = below
        element.clear()
    return surveys


class _Xlsx:
    def __init__(self, archive: ZipFile) -> None:
        self.archive = archive
        self.mends: dict[str, list[Callable[[bytes], bytes]]] = {}  # by part
        self.book = self._xml("xl/workbook.xml")
        # Programs that cannot calculate store 0 for each formula, and ask the spreadsheet to do it.
        self.placeholders = [b"", b"0"] if self._is_set("calcPr", "fullCalcOnLoad") else [b""]
        self.signs: dict[bytes, str] = {}  # by style
        if "xl/styles.xml" in archive.namelist():
            styles = self._xml("xl/styles.xml")
            codes = {each.get("numFmtId"): each.get("formatCode") for each in styles.iterfind("*/{*}numFmt")}
            for index, style in enumerate(styles.iterfind("{*}cellXfs/{*}xf")):
                if sign := _sign(codes.get(style.get("numFmtId"), "")):
                    self.signs[b"%d" % index] = sign

    def survey(self, data: bytes) -> tuple[bytes, dict[str, Survey]]:
        targets = {each.get("Id"): each.get("Target") for each in self._xml("xl/_rels/workbook.xml.rels")}
        surveys = {}
        for sheet in self.book.iterfind("{*}sheets/{*}sheet"):
            target = next(targets[value] for key, value in sheet.items() if key.endswith("}id"))
            surveys[sheet.get("name")] = self._sheet(f"xl/{target.lstrip('/').removeprefix('xl/')}")
        return self._mended() if self.mends else data, surveys

    def _xml(self, part: str) -> Any:
        return ElementTree.fromstring(self.archive.read(part))

    def _is_set(self, tag: str, name: str) -> bool:
        return any(each.get(name) in ("1", "true") for each in self.book.iterfind(f"{{*}}{tag}"))

    def _pieces(self, part: str) -> Iterator[bytes]:
        """A part's text, cut only between rows."""
        rest = b""
        with self.archive.open(part) as stream:
            while piece := stream.read(2**17):
                whole, end, rest = (rest + piece).rpartition(b"row>")
                yield whole + end
                if len(rest) > 2**24:
                    yield rest
                    rest = b""
        yield rest

    def _sheet(self, part: str) -> Survey:
        letters: set[bytes] = set()
        priced: set[tuple[bytes, bytes]] = set()
        merged, last_line, uncalculated = [], 0, False
        for piece in self._pieces(part):
            letters |= _other_columns(piece, letters)
            if last := _ADDRESS.match(piece, max(piece.rfind(b' r="'), 0)) or _last(_ROW, piece):
                last_line = max(last_line, int(last[2]))
            if self.signs:
                priced.update(re.findall(rb' r="([A-Z]+)\d+"[^>]*? s="(\d+)"[^>/]*>', piece))
            merged += _MERGED.findall(piece)
            if not uncalculated and (b"<f" in piece or b":f" in piece):
                uncalculated = self._show_uncalculated(piece) != piece
        if uncalculated:
            self.mends.setdefault(part, []).append(self._show_uncalculated)
        found = Survey(date(1904, 1, 1) if self._is_set("workbookPr", "date1904") else DAY_ZERO)
        used = sorted(map(_column, letters))
        squeezed = bool(used) and last_line * (used[-1] + 1) > MOST_CELLS // 4

        def column(name: bytes) -> int:
            return bisect_left(used, _column(name)) if squeezed else _column(name)

        if squeezed:
            found.lines = self._squeeze(part, {name: column(name) for name in letters})
        found.merges = [
            Merge(column(name), int(top), int(end)) for name, top, end in merged if name in letters
        ]
        for name, style in priced:
            if style in self.signs:
                found.signs.setdefault(column(name), set()).add(self.signs[style])
        return found

    def _squeeze(self, part: str, columns: dict[bytes, int]) -> list[int]:
        """Close up a sheet's empty rows and columns. Returns the lines of the rows that are left."""
        filled: set[bytes] = set()
        for piece in self._pieces(part):
            filled.update(re.findall(rb' r="[A-Z]+(\d+)"[^>/]*>', piece))
            _check_cells(len(filled) * len(columns))
        lines = sorted(map(int, filled))
        if lines[-1] - len(lines) < 10_000 and all(_column(name) == at for name, at in columns.items()):
            return []
        names = {name: _letters(at) for name, at in columns.items()}

        def moved(cell: re.Match[bytes]) -> bytes:
            if cell[3].endswith(b"/"):
                return b' r="A1"/>'  # An empty cell is passed over, wherever it is.
            return b' r="%s%d"%s>' % (names[cell[1]], bisect_left(lines, int(cell[2])) + 1, cell[3])

        self.mends.setdefault(part, []).append(lambda piece: _ADDRESS.sub(moved, piece))
        return lines

    def _show_uncalculated(self, piece: bytes) -> bytes:
        def shown(cell: re.Match[bytes]) -> bytes:
            space, attributes, value = cell.groups(b"")
            if value not in self.placeholders or b't="str"' in attributes:
                return cell[0]
            attributes = re.sub(rb' t="\w+"', b"", attributes)
            return b'<%sc%s t="e"><%sv>#GETTING_DATA</%sv></%sc>' % (space, attributes, *[space] * 3)

        return _FORMULA.sub(shown, piece)

    def _mended(self) -> bytes:
        file = io.BytesIO()
        with ZipFile(file, "w", ZIP_DEFLATED, compresslevel=1) as copy:
            for part in self.archive.namelist():
                with copy.open(part, "w") as stream:
                    for piece in self._pieces(part):
                        for mend in self.mends.get(part, ()):
                            piece = mend(piece)
                        stream.write(piece)
        return file.getvalue()


def _other_columns(piece: bytes, known: set[bytes]) -> set[bytes]:
    """The letters of the columns with a filled cell. Passing over some that are known is twice as fast."""
    passed = b"".join(name for name in sorted(known) if len(name) == 1)
    return set(re.findall(rb' r="(?![ %s]\d)([A-Z]+)\d[^>/]*>' % passed, piece))


def _last(pattern: re.Pattern[bytes], piece: bytes) -> re.Match[bytes] | None:
    return next(reversed(list(pattern.finditer(piece))), None)


def _column(letters: bytes) -> int:
    return sum((letter - 64) * 26**place for place, letter in enumerate(reversed(letters))) - 1


def _letters(column: int) -> bytes:
    return (_letters(column // 26 - 1) if column >= 26 else b"") + bytes([65 + column % 26])


def _sign(code: str) -> str:
    """The currency or the unit that a format spells out. A built-in one shows the reader's own currency."""
    if tagged := re.search(r"\[\$([^\]-]+)", code):
        return tagged[1].strip()
    plain = re.sub(r'\[[^\]]*\]|[_*].|["\\]', "", code.split(";")[0])
    for word in re.findall(r"[^\s#0?.,()+-]+", plain):
        is_currency = re.fullmatch("[A-Z]{3}", word) or "Sc" in map(unicodedata.category, word)
        if is_currency or known_unit(word):
            return str(word)
    return ""
