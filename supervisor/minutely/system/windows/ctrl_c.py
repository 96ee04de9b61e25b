"""A script: press Ctrl-C on the consoles of the given pids, but on none that any other process shares."""

import ctypes
import os
import sys

assert sys.platform == "win32"

_MOST = 16384


def main(pids: list[int]) -> None:
    kernel, ours = ctypes.WinDLL("kernel32"), {*pids, os.getpid()}
    attached, reached = (ctypes.c_uint32 * _MOST)(), set[int]()
    for pid in pids:
        kernel.FreeConsole()
        if pid not in reached and kernel.AttachConsole(pid):
            kernel.SetConsoleCtrlHandler(None, True)
            count = kernel.GetConsoleProcessList(attached, _MOST)
            sharers = set(attached[:count])
            reached |= sharers
            if 0 < count <= _MOST and sharers <= ours:
                kernel.GenerateConsoleCtrlEvent(0, 0)


if __name__ == "__main__":
    main([int(pid) for pid in sys.argv[1:]])
