"""The calls of Windows that neither the standard library nor psutil makes for us."""

import _winapi
import ctypes
import sys

assert sys.platform == "win32"

_HANDLE, _DWORD, _TEXT, _POINTER = ctypes.c_void_p, ctypes.c_uint32, ctypes.c_wchar_p, ctypes.c_void_p
_BOOL = ctypes.c_int

kernel = ctypes.WinDLL("kernel32", use_last_error=True)


def _checked(result: int | None, *_: object) -> int:
    if not result or result == _HANDLE(-1).value:
        raise ctypes.WinError(ctypes.get_last_error())
    return result


def declare(library: ctypes.WinDLL, name: str, result: type, *arguments: type) -> None:
    """Give a function its types, and have its failure raise OSError."""
    function = getattr(library, name)
    function.restype, function.argtypes, function.errcheck = result, arguments, _checked


declare(kernel, "CreateFileW", _HANDLE, _TEXT, _DWORD, _DWORD, _POINTER, _DWORD, _DWORD, _HANDLE)
declare(kernel, "CreateEventW", _HANDLE, _POINTER, _BOOL, _BOOL, _TEXT)
declare(kernel, "OpenEventW", _HANDLE, _DWORD, _BOOL, _TEXT)
declare(kernel, "SetEvent", _BOOL, _HANDLE)
declare(kernel, "CreateJobObjectW", _HANDLE, _POINTER, _TEXT)
declare(kernel, "OpenJobObjectW", _HANDLE, _DWORD, _BOOL, _TEXT)
declare(kernel, "SetInformationJobObject", _BOOL, _HANDLE, ctypes.c_int, _POINTER, _DWORD)
declare(kernel, "QueryInformationJobObject", _BOOL, _HANDLE, ctypes.c_int, _POINTER, _DWORD, _POINTER)
declare(kernel, "AssignProcessToJobObject", _BOOL, _HANDLE, _HANDLE)
declare(kernel, "TerminateJobObject", _BOOL, _HANDLE, _DWORD)
declare(kernel, "SetConsoleCtrlHandler", _BOOL, _POINTER, _BOOL)

SYNCHRONIZE = 0x100000
KILLED = 0x40010004
"""The exit code that we give a process that we kill. Windows gives the same as it shuts down."""


class Handle(int):
    """Closed at the end of its `with` block."""

    def __enter__(self) -> "Handle":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        _winapi.CloseHandle(self)

    def give_to(self, process: int) -> None:
        """The process keeps a copy for its life, which its own children do not inherit."""
        _winapi.DuplicateHandle(
            _winapi.GetCurrentProcess(), self, process, 0, False, _winapi.DUPLICATE_SAME_ACCESS
        )


def open_process(pid: int, access: int = SYNCHRONIZE) -> Handle:
    """While it is open, the number passes to no other process."""
    return Handle(_winapi.OpenProcess(access, False, pid))


def open_file(path: object, access: int, sharing: int) -> Handle:
    """The file is made if need be."""
    open_always, normal = 4, 0x80
    try:
        return Handle(kernel.CreateFileW(str(path), access, sharing, None, open_always, normal, None))
    except OSError as error:
        error.filename = str(path)
        raise
