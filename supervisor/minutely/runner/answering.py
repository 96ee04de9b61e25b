"""The process in which triggers in Python run. It reads the plan, then answers firing/asking.py."""

import faulthandler
import os
import time
from contextlib import suppress
from datetime import datetime
from typing import Any

import msgspec

from minutely import times
from minutely.api.site import Site
from minutely.config.base import read_value
from minutely.errors import UsageError
from minutely.firing.asking import KEPT_SECONDS, Opened
from minutely.firing.timetables import describe_fault
from minutely.schedule import protocol
from minutely.schedule.protocol import Trigger
from minutely.schedule.wrappers import Between, Delayed
from minutely.site import loading
from minutely.site.plan import IMPORT_TIMEOUT, Plan


class Triggers:
    """The triggers of the job modules. Each is made anew when it is opened."""

    def __init__(self, site: Site) -> None:
        self._site = site
        self._made: dict[str, Trigger] = {}

    def answer(self, name: str, filtered: bool, now: float | None, method: str, moment: float) -> object:
        self._site.frozen_at, zone = now, self._site.zone
        if method == "open":
            return self._open(name)
        if name not in self._made:  # It was opened in a process that has ended since.
            self._open(name)
        trigger = self._made[name] if filtered else protocol.unfiltered(self._made[name])
        if method == "label":
            return protocol.label(trigger, datetime.fromtimestamp(moment, zone))
        if method == "excuse":
            return str(protocol.excuse(trigger, datetime.fromtimestamp(moment, zone)) or "")
        found, label = protocol.following(trigger, moment, zone), None
        if found is not None:
            with suppress(Exception):  # It only saves a question, which would meet the same error.
                label = protocol.label(trigger, datetime.fromtimestamp(found, zone))
        return found, label

    def _open(self, name: str) -> Opened:
        given = loading.declaration(self._site.plan, name).trigger
        if callable(given) and not hasattr(given, "next_after"):
            given = given(self._site)
        trigger, delay, jitter = given if isinstance(given, Delayed) else Delayed(given)
        between = None
        if type(trigger) is Between:
            between = _text(trigger.start), _text(trigger.end)
            trigger = trigger.trigger
        if not (hasattr(trigger, "next_after") and hasattr(trigger, "describe")):
            raise UsageError(f"a trigger needs next_after and describe methods, which {trigger!r} lacks")
        self._made[name] = trigger
        return Opened(str(trigger.describe()), times.seconds(delay), times.seconds(jitter), between)


def _text(when: Any) -> str | None:
    return when.isoformat() if isinstance(when, datetime) else when and str(when)


def main(root: str) -> None:
    # Users' code must neither read the questions nor print among the answers.
    questions, answers = open(os.dup(0), "rb"), open(os.dup(1), "wb")  # noqa: SIM115
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)

    def reply(line: bytes) -> None:
        answers.write(line + b"\n")
        answers.flush()
        # This ends the process once it is idle, or stalled with nobody left to end it.
        faulthandler.dump_traceback_later(KEPT_SECONDS + 10, exit=True)

    faulthandler.dump_traceback_later(3 * IMPORT_TIMEOUT, exit=True)
    site = Site(root, plan=msgspec.json.decode(questions.readline(), type=Plan, dec_hook=read_value))
    os.chdir(site.plan.root)
    loading.import_all(site.plan)
    triggers = Triggers(site)
    reply(b"null")
    for question in questions:
        began = time.monotonic()
        try:
            answer = triggers.answer(*msgspec.json.decode(question))
            reply(msgspec.json.encode([answer, None, time.monotonic() - began]))
        except BaseException as error:
            reply(msgspec.json.encode([None, site.redact(describe_fault(error)), 0]))
    os._exit(0)  # A module may have left threads running.
