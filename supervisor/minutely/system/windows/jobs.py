"""Job objects: the kernel's own list of all that stems from a process, whatever its parent or environment."""

import ctypes
import sys

from minutely.system.windows import api

assert sys.platform == "win32"

_PROCESS_LIST, _EXTENDED_LIMITS = 3, 9
_BREAKAWAY_OK, _KILL_ON_CLOSE = 0x800, 0x2000
_QUERY = 4
_MOST_MEMBERS = 16384


class _BasicLimits(ctypes.Structure):
    _fields_ = (
        ("times", ctypes.c_int64 * 2),
        ("flags", ctypes.c_uint32),
        ("working_set", ctypes.c_size_t * 2),
        ("processes", ctypes.c_uint32),
        ("affinity", ctypes.c_size_t),
        ("classes", ctypes.c_uint32 * 2),
    )


class _Limits(ctypes.Structure):
    _fields_ = (("basic", _BasicLimits), ("io", ctypes.c_uint64 * 6), ("memory", ctypes.c_size_t * 4))


class _Members(ctypes.Structure):
    _fields_ = (
        ("assigned", ctypes.c_uint32),
        ("listed", ctypes.c_uint32),
        ("pids", ctypes.c_size_t * _MOST_MEMBERS),
    )


def create(token: str | None) -> api.Handle:
    """A job whose members are killed when its last handle is closed. One that asks may start outside it."""
    job = api.Handle(api.kernel.CreateJobObjectW(None, token and _name(token)))
    limits = _Limits(_BasicLimits(flags=_BREAKAWAY_OK | _KILL_ON_CLOSE))
    api.kernel.SetInformationJobObject(job, _EXTENDED_LIMITS, ctypes.byref(limits), ctypes.sizeof(limits))
    return job


def members(token: str) -> set[int]:
    found = _Members()
    try:
        with api.Handle(api.kernel.OpenJobObjectW(_QUERY, False, _name(token))) as job:
            size = ctypes.sizeof(found)
            api.kernel.QueryInformationJobObject(job, _PROCESS_LIST, ctypes.byref(found), size, None)
    except OSError:
        return set()
    return set(found.pids[: found.listed])


def _name(token: str) -> str:
    return f"Global\\minutely-{token}"
