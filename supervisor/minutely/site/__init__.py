"""One site as the engine's layers see it: its paths, plan, clock, database and declarations."""
