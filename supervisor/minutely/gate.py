"""The command's entry. An idle tick ends here, so nothing slow may be imported before it is ruled out."""

import gc
import os
import sys

from minutely.state.idle import is_idle


def main(default_site: str | None = None) -> int:
    args = sys.argv[1:]
    root = default_site or os.environ.get("TICK_SITE") or "."
    plain_tick = "_TICK_COMPLETE" not in os.environ and (not args or (len(args) == 2 and args[0] == "--site"))
    if plain_tick and is_idle(args[1] if args else root):
        gc.freeze()  # Python would spend longer on collecting as it exits than we have on the tick.
        return 0
    from minutely.cli.main import run

    return run(args, root)
