"""The supervisor's slot. Whoever holds it makes the passes: a tick for a moment, or a supervisor."""

import time
from contextlib import suppress
from pathlib import Path

from minutely import gate
from minutely.environment import child_environment
from minutely.errors import Unavailable
from minutely.processes.slots import Occupant, Slot
from minutely.processes.turn import Log
from minutely.site import Site
from minutely.system import identity, spawning
from minutely.system.files import overwrite_file
from minutely.system.locks import Lock

STUCK_SECONDS = 30
EARLY_DEATH = 3


def beat(site: Site) -> None:
    with suppress(OSError):
        overwrite_file(site.state / "beat", b"%20.6f" % time.monotonic())


class Office:
    """The supervisor's slot, as one process sees it."""

    def __init__(self, site: Site, log: Log = lambda _: None) -> None:
        self.site = site
        self.slot = Slot(site, "supervisor")
        self.lock: Lock | None = None
        self._log = log
        self._early_deaths = 0

    def take(self, patience: float) -> bool:
        """False if a supervisor is at work, and has been woken, or if another tick keeps the slot."""
        deadline = time.monotonic() + patience
        while not self._try():
            if not self._replace_if_stuck() and self.site.ring_here():
                return False
            if time.monotonic() > deadline:
                return False
            time.sleep(0.01)
        return True

    def _try(self) -> bool:
        site, slot = self.site, self.slot
        last = slot.read()
        if last and last.place.host != identity.here().host and slot.look() == "doubt":
            raise Unavailable(slot.doubt)
        lock = Lock(slot.lock)
        try:
            if lock.take():
                self.lock = lock
        finally:
            if not self.lock:
                lock.close()
        if self.lock:
            if (last := slot.read()) and not last.foreground:
                self._log(f"supervisor: pid {last.process.pid} is gone")
                if last.age - gate.beat_age(str(site.state)) < EARLY_DEATH:
                    self._early_deaths = last.early_deaths + 1
            beat(site)
            with suppress(OSError):
                slot.occupy(Occupant("tick", "tick"))
        return self.lock is not None

    def _replace_if_stuck(self) -> bool:
        holder, silence = self.slot.read(), gate.beat_age(str(self.site.state))
        if not holder or not self.slot.is_in_sight or silence < 0.5:
            return False
        if min(silence, holder.age) < STUCK_SECONDS and not identity.is_frozen(holder.process):
            return False
        self._log(f"supervisor: pid {holder.process.pid} makes no progress, and is replaced")
        identity.send([holder.process], "KILL")
        return True

    def supervise_here(self) -> None:
        with suppress(OSError):
            self.slot.occupy(Occupant("supervisor", "supervisor"))

    def hand_over(self) -> int:
        """Leave a detached supervisor in the slot, and return its pid."""
        site = self.site
        assert self.lock
        lock, self.lock = self.lock, None
        command = spawning.python_command(
            "minutely.processes.supervisor", str(site.root), str(lock.descriptor)
        )
        occupant = Occupant("supervisor", "supervisor", early_deaths=self._early_deaths)
        with lock:
            try:
                env = child_environment(site.root, site.config.pass_env)
                pid = self.slot.start(occupant, lock, command, env, Path(site.plan.root))
            except OSError as error:
                raise Unavailable(
                    f"Cannot start the supervisor: {error.strerror}. Check the disk space and the account's "
                    "limit of processes. Jobs wait meanwhile."
                ) from None
        assert self.slot.child
        spawning.disown(self.slot.child)
        self.slot.child = None
        return pid

    def leave(self) -> None:
        if self.lock:
            self.slot.clear()
            self.lock.close()
            self.lock = None


def summon(site: Site) -> None:
    """Have a supervisor look at the site now. If none can be started, the next tick says why."""
    site.require_writable()
    if site.stopped or (site.frozen_at is None and site.ring_here()):
        return
    with suppress(Unavailable, OSError):
        site.share_clock()
        office = Office(site)
        if office.take(patience=2):
            office.hand_over()
