import socket
import time
from pathlib import Path

CHECKOUT = Path(__file__).parents[1]
SHARED = CHECKOUT.parent / "shared" / "cases"


def wait_until(condition, patience=40):
    """The condition's first true value. The patience is only there to end a test that has failed."""
    deadline = time.monotonic() + patience
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false: {condition}"
        time.sleep(0.02)
    return value


def accepts(port):
    """Whether a server on loopback has come up."""
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
