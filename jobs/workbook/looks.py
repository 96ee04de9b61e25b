"""The colours and fonts that the sheets share."""

from typing import Any

from openpyxl.styles import Alignment, Border, Font, PatternFill, Side

NAVY, GREY, RULE, TINT, AMBER = "1F3A5F", "5B6675", "C5CCD6", "EEF2F7", "FFE9B3"
BARS = ("2F6DB5", "AAB6C5", "E0A030", "4E9A75")

TEXT_SIZE, LINE_HEIGHT = 11, 15  # points

Look = dict[str, Any]


def _look(
    size: int = TEXT_SIZE,
    colour: str = "000000",
    *,
    bold: bool = False,
    fill: str = "",
    align: str = "center",
    border: Side | None = None,
    wrap: bool = True,
) -> Look:
    look: Look = {
        "font": Font(name="Calibri", family=2, size=size, bold=bold, color=f"FF{colour}"),
        "alignment": Alignment(horizontal=align, vertical="center", wrap_text=wrap),
    }
    if fill:
        look["fill"] = PatternFill("solid", fgColor=f"FF{fill}")
    if border:
        look["border"] = Border(left=border, right=border, top=border, bottom=border)
    return look


_THIN = Side("thin", color=f"FF{RULE}")
_GAP = Side("thick", color="FFFFFFFF")

LOOKS = {
    "title": _look(20, NAVY, bold=True, align="left"),
    "heading": _look(12, NAVY, bold=True, align="left"),
    "line": _look(align="left"),
    "aside": _look(10, GREY, align="left"),
    "banner": _look(12, "7A4B00", bold=True, fill=AMBER),
    "empty": _look(13, NAVY, bold=True, border=_THIN),
    "label": _look(10, GREY, fill=TINT) | {"border": Border(left=_GAP, right=_GAP)},
    "figure": _look(16, NAVY, bold=True, fill=TINT) | {"border": Border(left=_GAP, right=_GAP)},
    "header": _look(TEXT_SIZE, "FFFFFF", bold=True, fill=NAVY, border=_THIN),
    "cell": _look(border=_THIN, wrap=False),
    "long cell": _look(border=_THIN),
    "total": _look(bold=True, fill=TINT, border=_THIN),
}
