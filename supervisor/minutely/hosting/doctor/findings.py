"""What each of the doctor's checks yields."""

from typing import Literal

import msgspec


class Finding(msgspec.Struct, frozen=True):
    verdict: Literal["ok", "unknown", "warning", "problem"]
    text: str
    cure: str = ""
    check: str = ""
