"""The supervisor's slot. Whoever holds it makes the passes: a tick for a moment, or a supervisor."""

import time
from contextlib import ExitStack, suppress

from minutely.errors import Unavailable
from minutely.site.context import Context
from minutely.slots.logs import Log
from minutely.slots.slot import Slot, SlotRecord
from minutely.state.files import BEAT
from minutely.state.idle import beat_age
from minutely.system import identity, spawning
from minutely.system.files import overwrite_file, remove_file
from minutely.system.locks import Lock

SUPERVISOR = "minutely.supervision.supervisor_start"
STUCK_SECONDS = 30
EARLY_DEATH = 3
WINDING_DOWN = "winding down"
"""The name in the record of a holder that starts nothing more, and so gives way to whoever asks."""
GIVING_WAY_SECONDS = 3


def beat(site: Context) -> None:
    """Show that the holder of the slot makes progress."""
    with suppress(OSError):
        overwrite_file(site.state / BEAT, b"%20.6f" % time.monotonic())


class SupervisorSlot:
    """The supervisor's slot, as one process sees it."""

    def __init__(self, site: Context, log: Log = lambda _: None) -> None:
        self.site = site
        self.slot = Slot(site, "supervisor")
        self.lock: Lock | None = None
        self._log = log
        self._early_deaths = 0

    def take(self, timeout: float, urgent: bool = True) -> bool:
        """Take the slot. False if a supervisor is at work, and has been woken, or a tick keeps it.

        One that is winding down is asked to give way, if we are `urgent`.
        """
        began = time.monotonic()
        while not self._try():
            replaced, holder = self._replace_if_stuck(), self.slot.record
            if urgent and holder and holder.name == WINDING_DOWN:
                self.slot.retire()
                timeout = max(timeout, GIVING_WAY_SECONDS)
            elif not replaced and self.site.ring_here():
                return False
            if time.monotonic() - began > timeout:
                return False
            time.sleep(0.01)
        return True

    def _try(self) -> bool:
        site, slot = self.site, self.slot
        last = slot.read()
        if last and not identity.is_this_host(last.place) and slot.look() == "doubt":
            raise Unavailable(slot.doubt.cause, slot.doubt.cure)
        with ExitStack() as unless_taken:
            lock = unless_taken.enter_context(Lock(slot.lock))
            if not lock.take():
                return False
            unless_taken.pop_all()
        self.lock = lock
        if (last := slot.read()) and not last.foreground:
            self._log(f"supervisor: pid {last.process.pid} is gone")
            if last.age - beat_age(site.state) < EARLY_DEATH:
                self._early_deaths = last.early_deaths + 1
        beat(site)
        with suppress(OSError):
            slot.occupy(SlotRecord("tick", "tick"))
        return True

    def _replace_if_stuck(self) -> bool:
        holder, silence = self.slot.read(), beat_age(self.site.state)
        if not holder or not self.slot.is_in_sight or silence < 0.5:
            return False
        if min(silence, holder.age) < STUCK_SECONDS and not identity.is_frozen(holder.process):
            return False
        self._log(f"supervisor: pid {holder.process.pid} makes no progress, and is replaced")
        identity.send([holder.process], "KILL")
        return True

    def supervise_here(self, name: str = "supervisor") -> None:
        """Record this very process as the supervisor."""
        with suppress(OSError):
            remove_file(self.slot.retirement)
            self.slot.occupy(SlotRecord("supervisor", name))

    @property
    def is_asked_for(self) -> bool:
        """Whether a tick wants the slot from us, who are winding down."""
        return self.slot.retirement.exists()

    def hand_over(self) -> int:
        """Leave a detached supervisor in the slot, and return its pid."""
        assert self.lock
        lock, self.lock = self.lock, None
        record = SlotRecord("supervisor", "supervisor", early_deaths=self._early_deaths)
        with lock:
            try:
                pid = self.slot.start(record, lock, self.slot.python_command(lock, SUPERVISOR), {})
            except OSError as error:
                raise Unavailable(
                    f"Cannot start the supervisor: {error.strerror}.",
                    "Check the disk space and the account's limit of processes. Jobs wait meanwhile.",
                ) from None
        assert self.slot.child
        spawning.disown(self.slot.child)
        self.slot.child = None
        return pid

    def __enter__(self) -> "SupervisorSlot":
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

    def release(self) -> None:
        if self.lock:
            self.slot.clear()
            self.lock.close()
            self.lock = None


def ensure_supervisor(site: Context) -> None:
    """Have a supervisor look at the site now. If none can be started, the next tick says why."""
    site.require_writable()
    if site.stopped or (site.frozen_at is None and site.ring_here()):
        return
    with suppress(Unavailable, OSError):
        site.share_clock()
        supervisor_slot = SupervisorSlot(site)
        if supervisor_slot.take(timeout=2):
            supervisor_slot.hand_over()
