"""When the last ticks ran. It is a file, so that an idle tick writes nothing to the database."""

import os

KEPT = 16
LONGEST_USUAL_GAP = 65 * 60


def note(state: str, now: float) -> None:
    try:
        with open(f"{state}/ticks", "ab", 0, opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            file.write(b"%.3f\n" % now)
    except OSError:
        pass  # A full disk is told by whatever has real work to write.


def recent(state: str) -> list[float]:
    """Oldest first."""
    try:
        with open(f"{state}/ticks", "rb") as file:
            lines = file.read().split(b"\n")[-KEPT - 1 : -1]
    except OSError:
        return []
    return [float(line) for line in lines if line.replace(b".", b"", 1).isdigit()]


def usual_gap(times: list[float]) -> float | None:
    """How often cron seems to tick, if the ticks show it. Those made by hand in between count for little."""
    gaps = sorted(later - earlier for earlier, later in zip(times, times[1:], strict=False))  # noqa: RUF007
    gaps = [gap for gap in gaps if 30 <= gap <= LONGEST_USUAL_GAP]
    return gaps[len(gaps) // 2] if len(gaps) >= 2 else None
