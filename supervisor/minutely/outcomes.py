"""How an attempt ended, and the one rule for what becomes of its job."""

from typing import Literal, NamedTuple

import msgspec

Outcome = Literal[
    "returned",
    "raised",
    "timed out",
    "killed",
    "cancelled",
    "snoozed",
    "postponed",
    "stopped",
    "unstarted",
    "interrupted",
]
FREE: tuple[Outcome, ...] = ("snoozed", "postponed", "stopped", "unstarted", "interrupted")
"""The outcomes that do not use up an attempt. One that shared its worker is `interrupted` if it is not
known whose fault that was, and is next run alone."""

LONGEST_BACKOFF = 6 * 3600
QUOTED_LINES = 10
POSTPONE_SECONDS = 5
MOST_POSTPONEMENTS = 3
"""Of one attempt whose code has started. A fault that comes back with each run is the job's own doing."""


class AttemptResult(msgspec.Struct, array_like=True, tag=1, gc=False):
    """How one attempt ended. Journals store these fields in this order."""

    job_id: int
    claim: int
    number: int
    outcome: Outcome
    started_at: float | None = None
    finished_at: float | None = None
    seconds: float | None = None
    """None if none of the job's code ran."""
    result: str | None = None
    error: str | None = None
    output: str | None = None
    delay: float = 0
    """Of a job that was snoozed or postponed."""
    hopeless: bool = False
    """No retry can help."""
    holds_queue: bool = False
    """Its whole queue is to wait for `delay`."""
    awaits_sync: bool = False
    """A power cut could undo its final transaction, and yet leave this note of it."""


class RetryState(NamedTuple):
    """What the rule needs to know about a job."""

    used: int
    """Attempts since it was enqueued or retried by hand, this one included."""
    allowed: int
    backoff: float
    killed_before: bool = False
    committed: bool = False
    cancelling: bool = False
    advanced: bool = False
    """Whether this attempt has moved the checkpoint."""
    snoozed_before: bool = False


class Step(NamedTuple):
    state: str
    delay: float | None = None
    """Until it is ready again. None keeps its place in the queue."""
    refund: bool = False


def next_step(result: AttemptResult, job: RetryState, chance: float) -> Step:
    """What becomes of a job after an attempt. `chance`, from 0 to 1, spreads retries that fall together."""
    free = result.outcome in FREE or (job.advanced and result.outcome in ("killed", "timed out"))
    if result.outcome == "returned" or job.committed:
        return Step("done")
    if result.outcome == "cancelled" or job.cancelling:
        return Step("cancelled", refund=result.outcome == "unstarted")
    if result.holds_queue:  # The hold alone keeps it waiting, so that lifting the hold frees it too.
        # One that is refused again goes to the back, or it could keep every other job waiting for ever.
        return Step("waiting", 0 if job.snoozed_before else None, refund=True)
    if free:
        return Step(
            "waiting", result.delay if result.outcome in ("snoozed", "postponed") else None, refund=True
        )
    if result.hopeless or job.used >= job.allowed:
        return Step("failed")
    if result.outcome == "killed" and not job.killed_before:
        return Step("waiting")
    delay = min(job.backoff * 2 ** min(job.used - 1, 40), max(LONGEST_BACKOFF, job.backoff))
    return Step("waiting", delay * (0.75 + chance / 2))


def quote_failure(error: str | None, output: str | None) -> str:
    """The line of the error that says what went wrong, and below it the end of the output."""
    lines = [line.rstrip() for line in (output or "").splitlines() if line.strip()][-QUOTED_LINES:]
    quoted = (f"  > {line if len(line) <= 300 else f'{line[:200]} ... {line[-95:]}'}" for line in lines)
    return "\n".join([first_line(error), *quoted])


def first_line(error: str | None) -> str:
    """The line of a stored error that says what went wrong. Any traceback follows it."""
    return (error or "").strip().partition("\n")[0][:300]
