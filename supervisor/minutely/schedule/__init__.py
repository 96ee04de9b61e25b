"""Calendars and triggers: pure functions of an instant, with no I/O and no clock."""
