"""When the last ticks ran. It is a file, so that an idle tick writes nothing to the database."""

import os

from minutely.state.files import TICKS

KEPT = 16
LONGEST_USUAL_GAP = 65 * 60


class TickHistory:
    """The latest ticks, and what follows from them about how late anything may be."""

    def __init__(self, times: list[float]) -> None:
        self.times = times
        self.last = times[-1] if times else None
        gaps = sorted(later - earlier for earlier, later in zip(times, times[1:], strict=False))  # noqa: RUF007
        gaps = [gap for gap in gaps if 30 <= gap <= LONGEST_USUAL_GAP]
        self.gap = gaps[len(gaps) // 2] if len(gaps) >= 2 else None
        """How often cron seems to tick. Ticks made by hand in between count for little."""
        self.silent_after = 2.5 * self.gap if self.gap else 20 * 60
        """How long after its last tick a host is no longer counted on."""
        self.max_lateness = max(20 * 60, 1.25 * (self.gap or 0))
        """How late a firing may be and still count as on time."""

    def has_stopped(self, now: float) -> bool:
        return self.last is not None and now - self.last > max(10 * 60, self.silent_after)


def note(state: "str | os.PathLike[str]", now: float) -> None:
    try:
        with open(
            f"{state}/{TICKS}", "ab", 0, opener=lambda path, flags: os.open(path, flags, 0o600)
        ) as file:
            file.write(b"%.3f\n" % now)
    except OSError:
        pass  # A full disk is reported by whatever has real work to write.


def history(state: "str | os.PathLike[str]") -> TickHistory:
    try:
        with open(f"{state}/{TICKS}", "rb") as file:
            lines = file.read().split(b"\n")[-KEPT - 1 : -1]
    except OSError:
        lines = []
    return TickHistory([float(line) for line in lines if line.replace(b".", b"", 1).isdigit()])
