"""The two steps of a pass that may wait for users' code: the survey, and firing triggers in Python.

A supervisor leaves each to a thread, so that it goes on enforcing timeouts meanwhile.
"""

import time
from collections.abc import Callable
from contextvars import copy_context
from copy import copy
from functools import partial
from threading import Thread
from typing import Generic, TypeVar

from minutely import firing
from minutely.errors import Unavailable
from minutely.firing import clock_check, definitions
from minutely.site import plan as plans
from minutely.site.context import Context
from minutely.site.plan import Plan
from minutely.state.ticks import TickHistory
from minutely.store import triggers
from minutely.supervision.pass_state import PassState
from minutely.system import bell

T = TypeVar("T")

REST_SECONDS = 5


class Errand(Generic[T]):
    """One piece of work at a time. It rings the supervisor's bell when that is done."""

    def __init__(self, site: Context) -> None:
        self.is_out = False
        self.rests_until = 0.0
        self._bell = site.supervisor_bell
        self._results: list[T | Exception] = []
        self._failure: Exception | None = None

    def start(self, work: Callable[[], T]) -> None:
        def run() -> None:
            try:
                self._results.append(work())
            except Exception as error:
                self._results.append(error)
            bell.ring(self._bell)

        try:
            Thread(target=copy_context().run, args=(run,), daemon=True).start()
        except RuntimeError:
            raise Unavailable("Cannot start a thread.", "Check the account's limit of processes.") from None
        self.is_out = True

    def result(self, this_pass: PassState) -> T | None:
        """None while it is out. A failure stands, and is raised each time, until a later try succeeds."""
        if self._results:
            self.is_out, result = False, self._results.pop()
            if not isinstance(result, Exception):
                self._failure = None
                return result
            self._failure, self.rests_until = result, time.monotonic() + 1
        if self._failure:
            raise self._failure.with_traceback(None)
        if self.is_out:
            this_pass.again_in(1)
        return None

    @property
    def may_start(self) -> bool:
        return not self.is_out and time.monotonic() >= self.rests_until


class Errands:
    """A supervisor's way of taking the two steps."""

    def __init__(self, site: Context) -> None:
        self._site = site
        self._survey: Errand[Plan] = Errand(site)
        self._firing: Errand[tuple[float, list[str]]] = Errand(site)
        self._pinned: Context | None = None
        self.awaits_plan = False
        """Whether the code has been edited, so that a new worker would leave at once."""
        self.awaits_settings = not plans.has_same_settings(site.known, site.root)
        """Whether tick.toml or .env was edited before we came, and no survey has read it since."""
        site.take_up(site.known)  # So that no use of the site waits for a survey.

    def read_the_site(self, this_pass: PassState) -> None:
        """Start a survey if one is needed, and take up the plan of one that is done."""
        site, survey = self._site, self._survey
        self.awaits_plan = not plans.is_fresh(site.known, site.root)
        doubted = site.known if site.known.is_doubtful else None
        if this_pass.winding_up or not (self.awaits_plan or doubted or survey.is_out):
            return
        if survey.may_start:
            survey.start(partial(plans.load, site.root, site.state, doubted, exclusive=False))
        if plan := survey.result(this_pass):
            site.take_up(plan)
            self.awaits_plan = self.awaits_settings = False

    def fire(self, this_pass: PassState, history: TickHistory) -> None:
        """Fire what is due: right here, unless some trigger is in Python."""
        site, errand = self._site, self._firing
        if not (errand.is_out or definitions.any_in_python(site)):
            firing.fire(site, this_pass.log, history)
        elif errand.is_out or firing.is_due(site):
            if errand.may_start:
                errand.start(partial(self._fire, self._site_apart(), copy(history)))
            if done := errand.result(this_pass):
                history.last, lines = done
                for line in lines:
                    this_pass.log(line)
            return
        else:
            clock_check.doubt(site, history.last, dry_run=False)
        history.last = site.time()

    def _site_apart(self) -> Context:
        """One that keeps its plan and its connections while the pass takes up an edit."""
        site, pinned = self._site, self._pinned
        if pinned is None or pinned.plan is not site.plan:
            if pinned:
                pinned.close()
            pinned = self._pinned = Context(site.root, plan=site.plan)
        pinned.frozen_at = site.frozen_at
        return pinned

    def _fire(self, site: Context, history: TickHistory) -> tuple[float, list[str]]:
        lines: list[str] = []
        began, version = site.time(), triggers.state(site.db).version
        firing.fire(site, lines.append, history)
        if triggers.state(site.db).version == version:  # Something holds the triggers back.
            self._firing.rests_until = time.monotonic() + REST_SECONDS
        return began, lines
