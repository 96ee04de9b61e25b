"""The entry of a detached supervisor."""

import sys


def main(root: str, lock: str) -> None:
    """Supervise the site in `root`, holding the lock that was handed over as that descriptor."""
    # If it can, msgspec imports this and with it `inspect`, which would add a tenth to our memory. It needs
    # them only for users' types, and a supervisor never meets one. The PostgreSQL driver may import it later.
    if "typing_extensions" not in sys.modules:
        sys.modules["typing_extensions"] = None  # type: ignore[assignment]
        import msgspec  # noqa: F401

        del sys.modules["typing_extensions"]
    from minutely.supervision import supervisor

    supervisor.main(root, lock)
