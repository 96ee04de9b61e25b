"""The services' part of a pass: keep the right number of copies of each alive."""

import time
from collections.abc import Collection

from minutely.config.base import plain
from minutely.config.sections import ServiceSettings
from minutely.problems import Problem
from minutely.site import plan as plans
from minutely.site.context import Context
from minutely.slots.slot import Slot, SlotRecord, Slots, StopRequest
from minutely.state.stamps import stamp
from minutely.supervision.memory import Backoff
from minutely.supervision.pass_state import PassState
from minutely.supervision.pool import Publish
from minutely.system import identity, spawning
from minutely.times import format_duration

STEADY = 10
"""A copy that fails sooner than this has crashed. One that ends within a second has, whatever its status."""
MEMORY_POLL = 1


class Services:
    """The copies of the site's services. Each pass calls `check`, and then `fill` unless it is winding up."""

    def __init__(self, site: Context, slots: Slots, publish: Publish) -> None:
        self._site = site
        self._slots = slots
        self._publish = publish
        self._last_output: dict[str, tuple[str, float]] = {}
        self._wanted: dict[str, str] = {}
        """The service of each slot that should be occupied."""
        self.occupied: dict[str, Slot] = {}

    def check(self, this_pass: PassState, paused: Collection[str]) -> None:
        """End the copies that must end, and clear the slots of those that are gone."""
        self._wanted = {
            f"service-{name}-{number}": name
            for name, service in self._site.config.services.items()
            if name not in paused and not this_pass.stopping
            for number in range(1, service.count + 1)
        }
        slots = self._slots.recorded("service-")
        self.occupied = this_pass.visit(slots, "look after the services", alive=self._watch, dead=self._reap)

    def fill(self, this_pass: PassState) -> None:
        """Start the copies that `check` found lacking, and report those that keep crashing."""
        earlier, this_pass.memory.services = this_pass.memory.services, {}
        for slot_name, name in self._wanted.items():
            key = f"{slot_name} {self._recipe(name)}"
            backoff = this_pass.memory.services[key] = earlier.get(key) or Backoff()
            if slot_name not in self.occupied:
                with this_pass.step(f"start the service {name}"):
                    self._start(this_pass, self._slots[slot_name], name, backoff)
            if backoff.looping:
                cause = (
                    f"The service {name} keeps crashing, and is restarted ever more slowly. {backoff.cause}"
                )
                cure = f"See `tick logs {name}`." if backoff.last_words else ""
                this_pass.report(Problem(f"service {name}", cause, cure, backoff.last_words))

    def _recipe(self, name: str) -> str:
        """A digest of what a copy cannot take up while it runs: its command, release and environment."""
        site, service = self._site, self._site.config.services[name]

        def digest() -> str:
            own = {key: site.env[key] for key in site.plan.env_names if key in site.env}
            return plans.digest(
                plain([service.command, service.cwd, service.nice, own | service.env, site.plan.root])
            )

        return site.plan.derive(("recipe", name), digest)

    def _watch(self, this_pass: PassState, slot: Slot, record: SlotRecord) -> None:
        if slot.name not in self._wanted:
            stop_request: StopRequest | None = StopRequest("stopped", "It is no longer wanted.")
        elif record.recipe != self._recipe(record.name):
            stop_request = StopRequest("stopped", "Its settings have changed.")
        else:
            service = self._site.config.services[record.name]
            record.stop_signal, record.grace = service.stop_signal, float(service.grace)
            stop_request = self._past_a_limit(this_pass, slot, record, service) if slot.is_in_sight else None
            if record.age > STEADY:
                this_pass.memory.services.pop(f"{slot.name} {record.recipe}", None)
        this_pass.log(f"{slot.name}: " + (f"ending it. {stop_request.reason}" if stop_request else "alive"))
        if this_pass.acts and this_pass.starts and slot.is_in_sight and not slot.relay.mend():
            this_pass.again_in(1)
        if stop_request and this_pass.acts:
            if stop_request.outcome == "timed out":
                self._publish(
                    "process timed out", record.name, pid=record.process.pid, detail=stop_request.reason
                )
            this_pass.again_in(0)
            slot.end(stop_request)

    def _past_a_limit(
        self, this_pass: PassState, slot: Slot, record: SlotRecord, service: ServiceSettings
    ) -> StopRequest | None:
        if service.timeout:
            this_pass.again_in(service.timeout - record.age)
            if record.age >= service.timeout:
                return StopRequest("timed out", f"Timed out after {format_duration(service.timeout)}.")
        if service.idle_timeout:
            seen, now = f"{record.token} {stamp(str(slot.log))}", time.monotonic()
            if self._last_output.get(slot.name, ("", 0))[0] != seen:
                self._last_output[slot.name] = seen, now
            left = self._last_output[slot.name][1] + service.idle_timeout - now
            this_pass.again_in(min(left, service.idle_timeout / 4))
            if left <= 0:
                return StopRequest(
                    "timed out", f"Timed out after {format_duration(service.idle_timeout)} without output."
                )
        if service.max_memory:
            this_pass.again_in(MEMORY_POLL)
            if (used := identity.memory_of(slot.family())) > service.max_memory:
                return StopRequest("stopped", f"It used {used / 2**20:.0f} MB, past its max_memory.")
        return None

    def _reap(self, this_pass: PassState, slot: Slot, record: SlotRecord) -> None:
        if not this_pass.acts:
            return
        code, why = slot.exit_code(), record.stop_request.reason if record.stop_request else ""
        fate = f"It {spawning.describe_exit(code)}."
        this_pass.log(f"{slot.name}: finished. {fate}")
        self._publish("process finished", record.name, pid=record.process.pid, detail=f"{why} {fate}".strip())
        failed = bool(code) and not spawning.was_killed(code or 0)
        backoffs, key = this_pass.memory.services, f"{slot.name} {record.recipe}"
        backoff = backoffs.setdefault(key, Backoff())
        if not why and record.age < (STEADY if failed else 1):
            slot.relay.close()
            said = slot.last_words()[:200]
            backoff.crashed(f"{fate} Its last words" if said else fate, said, record.age)
        elif not why or record.age > 2 * backoff.lived + 1:  # Else it was ended before it could crash again.
            del backoffs[key]
        slot.clear()

    def _start(self, this_pass: PassState, slot: Slot, name: str, backoff: Backoff) -> None:
        service = self._site.config.services[name]
        this_pass.watch = True
        copies = [other for other in self.occupied if other.rpartition("-")[0] == f"service-{name}"]
        if not this_pass.starts:
            this_pass.log(f"{slot.name}: to be started: count is {service.count}")
        elif backoff.remaining:
            this_pass.again_in(backoff.remaining)
        elif len(copies) < service.count and (lock := this_pass.take(slot)):
            record = SlotRecord(
                "service", name, service.stop_signal, float(service.grace), self._recipe(name)
            )
            env = service.env | {"TICK_COPY": slot.name.rpartition("-")[2]}
            try:
                with lock:
                    pid = slot.start(record, lock, service.command, env, service.cwd, service.nice)
            except (OSError, ValueError) as error:
                backoff.crashed(f"It cannot be started: {spawning.describe_refusal(error, service.command)}")
                this_pass.again_in(backoff.remaining)
                return
            self.occupied[slot.name] = slot
            self._publish("process started", name, pid=pid)
            this_pass.log(f"{slot.name}: started as pid {pid}")
