"""How far one trigger has fired and when it is next due, through the edits of its rule."""

from collections.abc import Sequence
from functools import cached_property

from minutely.errors import ConfigError
from minutely.firing import definitions, timetables
from minutely.firing.definitions import Definition
from minutely.schedule import build
from minutely.schedule.timetable import Timetable, change_over
from minutely.site.context import Context
from minutely.store import triggers as store
from minutely.store.triggers import Rule, TriggerRow


class Cursor:
    """A trigger's row, with the definition and the timetable by which it moves. It changes only in memory."""

    def __init__(self, site: Context, row: TriggerRow, earlier: Sequence[Rule] = ()) -> None:
        self.site, self.row = site, row
        self._earlier = list(earlier)
        """The rules before the present one that may still owe something."""
        self._retired: list[Rule] = []
        """Those of them that are yet to be stored."""

    @cached_property
    def definition(self) -> Definition:
        name, declared = self.row.name, definitions.declared(self.site)
        return declared.get(name) or definitions.of_schedule(name, self.row.schedule or "")

    @cached_property
    def table(self) -> Timetable:
        return timetables.timetable(self.site, self.definition, self._earlier)

    @property
    def is_as_stored(self) -> bool:
        """Whether the row was worked out by the present rule. It is not if that cannot be read."""
        try:
            return self.row.timing == timetables.stored_timing(self.site, self.definition)
        except ValueError:
            return False

    def begin(self, now: float) -> None:
        """Start a new trigger, which owes nothing for the past."""
        row = self.row
        row.timing = timetables.stored_timing(self.site, self.definition)
        row.cursor_at = row.known_since = self.table.cursor_at(now)
        self.look_ahead(now)

    def look_ahead(self, now: float) -> None:
        """Note when it is next due."""
        row, table = self.row, self.table
        row.next_at = table.following(row.cursor_at)
        row.next_due_at = None if row.next_at is None else table.due(row.next_at)
        # The survey has checked the triggers of tick.toml; a Python trigger is first seen here.
        if row.next_at is None and row.last_due_at is None and not row.timing:
            build.require_firing(table.eras[-1], now)

    def follow_edit(self, now: float) -> bool:
        """Go on by the present rule. True if another held up to now, and so still fires what it owed."""
        row, timing = self.row, timetables.stored_timing(self.site, self.definition)
        old = row.timing if row.timing != timing else ""
        if not row.timing and (timing or self._code_differs()):
            # Code cannot be kept, so a Python trigger that owes anything is asked for that in its new form.
            owes = row.next_due_at is not None and (row.next_due_at <= now or row.error is not None)
            old = "" if owes else build.timing_of_one(self.site.config, row.next_at)
            row.known_since = max(row.known_since, row.cursor_at)
        if old:
            self._retire(old, now)
        row.timing = timing
        self.look_ahead(now)
        return bool(old)

    def _code_differs(self) -> bool:
        """Code cannot be compared, but its answers can."""
        return self.row.error is None and self.table.following(self.row.cursor_at) != self.row.next_at

    def _retire(self, timing: str, now: float) -> None:
        try:
            old = build.stored_era(self.row.name, timing)
        except ConfigError:  # Its zone or its holidays are gone, so the new rule is asked for what it owed.
            return
        settled = max([self.row.cursor_at, *(rule.until_at for rule in self._earlier)])
        rule = Rule(max(settled, change_over(old, self.table.eras[-1], now)), timing)
        self._earlier.append(rule)
        self._retired.append(rule)
        del self.table

    def store_retired_rules(self) -> None:
        """Call it in the transaction that saves the row, and before that."""
        while self._retired:
            store.retire_rule(self.site.db, self.row, self._retired.pop(0))
