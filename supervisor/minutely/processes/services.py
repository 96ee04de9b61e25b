"""The services' part of a pass: keep the right number of copies of each alive."""

import time
import zlib
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path

import msgspec

from minutely.config import ServiceSettings
from minutely.environment import child_environment
from minutely.processes.pool import Publish
from minutely.processes.slots import Occupant, Slot, Slots, Verdict
from minutely.processes.turn import Backoff, Turn
from minutely.settings import plain
from minutely.site import Site
from minutely.stamps import stamp
from minutely.system import identity, spawning
from minutely.times import spell

STEADY = 10
"""A copy that fails sooner than this has crashed. One that ends within a second has, whatever its status."""
MEMORY_POLL = 1


class Services:
    def __init__(self, site: Site, slots: Slots, publish: Publish) -> None:
        self._site = site
        self._slots = slots
        self._publish = publish
        self._backoffs: defaultdict[tuple[str, str], Backoff] = defaultdict(Backoff)
        self._last_output: dict[str, tuple[str, float]] = {}
        self._recipes: dict[str, str] = {}
        self._recipes_of = ""
        self.occupied: dict[str, Slot] = {}

    def tend(self, turn: Turn, paused: Collection[str]) -> None:
        wanted = {
            f"service-{name}-{number}": name
            for name, service in self._site.config.services.items()
            if name not in paused and not turn.stopping
            for number in range(1, service.count + 1)
        }
        self.occupied = {}
        for slot in self._slots.recorded(lambda name: name.startswith("service-")):
            self.occupied[slot.name] = slot
            with turn.step("look after the services"):
                state = turn.look(slot)
                if state == "alive":
                    self._watch(turn, slot, slot.name in wanted)
                elif state == "dead" and turn.acts:
                    self._bury(turn, slot)
                if state in ("free", "dead"):
                    del self.occupied[slot.name]
        for slot_name, name in wanted.items():
            backoff = self._backoffs[slot_name, self._recipe(name)]
            if slot_name not in self.occupied and not turn.winding_up:
                with turn.step(f"start the service {name}"):
                    self._start(turn, self._slots[slot_name], name, backoff)
            if backoff.looping:
                turn.troubles[f"service {name}"] = (
                    f"The service {name} keeps crashing, and is restarted ever more slowly. {backoff.cause}"
                )

    def _recipe(self, name: str) -> str:
        """A digest of what a copy cannot take up while it runs: its command, release and environment."""
        site = self._site
        if self._recipes_of != site.plan.stamp:
            self._recipes, self._recipes_of = {}, site.plan.stamp
        if name not in self._recipes:
            service = site.config.services[name]
            own = {key: site.env[key] for key in site.plan.env_names if key in site.env}
            parts = plain([service.command, service.cwd, service.nice, own | service.env, site.plan.root])
            self._recipes[name] = f"{zlib.crc32(msgspec.json.encode(parts, order='sorted')):08x}"
        return self._recipes[name]

    def _watch(self, turn: Turn, slot: Slot, wanted: bool) -> None:
        occupant = slot.occupant
        assert occupant
        if not wanted:
            verdict: Verdict | None = Verdict("stopped", "It is no longer wanted.")
        elif occupant.recipe != self._recipe(occupant.name):
            verdict = Verdict("stopped", "Its settings have changed.")
        else:
            service = self._site.config.services[occupant.name]
            occupant.stop_signal, occupant.grace = service.stop_signal, float(service.grace)
            verdict = self._past_a_limit(turn, slot, occupant, service) if slot.is_in_sight else None
            if occupant.age > STEADY:
                self._backoffs.pop((slot.name, occupant.recipe), None)
        turn.log(f"{slot.name}: " + (f"ending it. {verdict.why}" if verdict else "alive"))
        if verdict and turn.acts:
            if verdict.outcome == "timed out":
                self._publish(
                    "process timed out", occupant.name, pid=occupant.process.pid, detail=verdict.why
                )
            turn.again_in(0)
            slot.end(verdict)

    def _past_a_limit(
        self, turn: Turn, slot: Slot, occupant: Occupant, service: ServiceSettings
    ) -> Verdict | None:
        if service.timeout:
            turn.again_in(service.timeout - occupant.age)
            if occupant.age >= service.timeout:
                return Verdict("timed out", f"Timed out after {spell(service.timeout)}.")
        if service.idle_timeout:
            seen, now = f"{occupant.token} {stamp(str(slot.log))}", time.monotonic()
            if self._last_output.get(slot.name, ("", 0))[0] != seen:
                self._last_output[slot.name] = seen, now
            left = self._last_output[slot.name][1] + service.idle_timeout - now
            turn.again_in(min(left, service.idle_timeout / 4))
            if left <= 0:
                return Verdict("timed out", f"Timed out after {spell(service.idle_timeout)} without output.")
        if service.max_memory:
            turn.again_in(MEMORY_POLL)
            if (used := identity.memory_of(slot.family())) > service.max_memory:
                return Verdict("stopped", f"It used {used / 2**20:.0f} MB, past its max_memory.")
        return None

    def _bury(self, turn: Turn, slot: Slot) -> None:
        occupant = slot.occupant
        assert occupant
        code, why = slot.exit_code(), occupant.verdict.why if occupant.verdict else ""
        fate = f"It {spawning.describe_exit(code)}."
        turn.log(f"{slot.name}: finished. {fate}")
        self._publish(
            "process finished", occupant.name, pid=occupant.process.pid, detail=f"{why} {fate}".strip()
        )
        failed = bool(code) and not spawning.was_killed(code or 0)
        if not why and occupant.age < (STEADY if failed else 1):
            said = slot.last_words()[:200]
            self._backoffs[slot.name, occupant.recipe].crashed(
                f"{fate} Its last words: {said.rstrip('.')}. See `tick logs {occupant.name}`."
                if said
                else fate
            )
        else:
            self._backoffs.pop((slot.name, occupant.recipe), None)
        slot.clear()

    def _start(self, turn: Turn, slot: Slot, name: str, backoff: Backoff) -> None:
        site, service = self._site, self._site.config.services[name]
        turn.watch = True
        copies = [other for other in self.occupied if other.rpartition("-")[0] == f"service-{name}"]
        if not turn.starts:
            turn.log(f"{slot.name}: to be started: count is {service.count}")
        elif backoff.remaining:
            turn.again_in(backoff.remaining)
        elif len(copies) < service.count:
            lock = turn.take(slot)
            if lock is None:
                return
            occupant = Occupant(
                "service", name, service.stop_signal, float(service.grace), self._recipe(name)
            )
            env = child_environment(site.root, site.config.pass_env) | service.env
            env["TICK_COPY"] = slot.name.rpartition("-")[2]
            try:
                with lock:
                    folder = Path(site.plan.root, service.cwd)
                    pid = slot.start(occupant, lock, service.command, env, folder, service.nice)
            except (OSError, ValueError) as error:
                backoff.crashed(f"It cannot be started: {spawning.describe_refusal(error, service.command)}")
                turn.again_in(backoff.remaining)
                return
            self.occupied[slot.name] = slot
            self._publish("process started", name, pid=pid)
            turn.log(f"{slot.name}: started as pid {pid}")
