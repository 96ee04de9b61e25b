"""Access lists, read and written in their text form, SDDL."""

import ctypes
import re
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

from minutely.system.windows import api

assert sys.platform == "win32"

_DACL, _PROTECTED, _TOKEN_QUERY, _TOKEN_USER = 4, 0x80000000, 8, 1
_CROWDS = {"WD": "S-1-1-0", "AU": "S-1-5-11", "BU": "S-1-5-32-545", "IU": "S-1-5-4"}
"""Everyone, Authenticated Users, Users and Interactive."""
_READ, _WRITE = 0x1 | 0x90000000, 0x2 | 0x50000000
"""The right to a file's data, with the generic rights that include it."""
# SDDL spells a mask in hex, or in pairs of letters. CC and DC are its names for the two lowest bits.
_RIGHTS = {"FA": 3, "GA": 3, "FR": 1, "GR": 1, "CC": 1, "FW": 2, "GW": 2, "DC": 2}

_security = ctypes.WinDLL("advapi32", use_last_error=True)
_P, _TEXT, _DWORD = ctypes.c_void_p, ctypes.c_wchar_p, ctypes.c_uint32
for _name, _arguments in {
    "OpenProcessToken": (_P, _DWORD, _P),
    "GetTokenInformation": (_P, _DWORD, _P, _DWORD, _P),
    "ConvertSidToStringSidW": (_P, _P),
    "GetFileSecurityW": (_TEXT, _DWORD, _P, _DWORD, _P),
    "SetFileSecurityW": (_TEXT, _DWORD, _P),
    "ConvertSecurityDescriptorToStringSecurityDescriptorW": (_P, _DWORD, _DWORD, _P, _P),
    "ConvertStringSecurityDescriptorToSecurityDescriptorW": (_TEXT, _DWORD, _P, _P),
}.items():
    api.declare(_security, _name, ctypes.c_int, *_arguments)


@cache
def account() -> str:
    """The SID of the account that we run as."""
    token, size, text = ctypes.c_void_p(), _DWORD(), _TEXT()
    user = (ctypes.c_void_p * 64)()
    _security.OpenProcessToken(-1, _TOKEN_QUERY, ctypes.byref(token))
    with api.Handle(token.value or 0) as handle:
        _security.GetTokenInformation(handle, _TOKEN_USER, user, ctypes.sizeof(user), ctypes.byref(size))
    _security.ConvertSidToStringSidW(user[0], ctypes.byref(text))
    return _taken(text)


def close_to_others(path: Path) -> None:
    """To all but this account, the system and administrators. Some disks have no access lists."""
    passed_on, descriptor = "OICI" if path.is_dir() else "", ctypes.c_void_p()
    with suppress(OSError):
        text = "D:P" + "".join(f"(A;{passed_on};FA;;;{who})" for who in (account(), "SY", "BA"))
        _security.ConvertStringSecurityDescriptorToSecurityDescriptorW(
            text, 1, ctypes.byref(descriptor), None
        )
        try:
            _security.SetFileSecurityW(str(path), _DACL | _PROTECTED, descriptor)
        finally:
            api.kernel.LocalFree(descriptor)


def others_can_read(path: Path) -> bool:
    return bool(_rights_of_crowds(path) & _READ)


def anyone_can_write(path: Path) -> bool:
    return bool(_rights_of_crowds(path) & _WRITE)


def belongs_to_another(path: Path) -> bool:
    """Whoever makes a file in a site's folder, it inherits the folder's access list."""
    return False


def how_to_close(path: Path, reading: bool) -> str:
    crowds = " ".join(f"*{sid}" for sid in _CROWDS.values())
    own = f"*{account()}:{'(OI)(CI)' if path.is_dir() else ''}F"
    return f'icacls "{path}" /inheritance:d, and then icacls "{path}" /grant "{own}" /remove:g {crowds}'


def _rights_of_crowds(path: Path) -> int:
    descriptor, size, text = ctypes.create_string_buffer(2**17), _DWORD(), _TEXT()
    _security.GetFileSecurityW(str(path), _DACL, descriptor, len(descriptor), ctypes.byref(size))
    _security.ConvertSecurityDescriptorToStringSecurityDescriptorW(
        descriptor, 1, _DACL, ctypes.byref(text), None
    )
    granted = 0
    for flags, rights, who in re.findall(r"\(A;(\w*);(\w+);;;([\w-]+)\)", _taken(text)):
        if who in _CROWDS and "IO" not in re.findall("..", flags):
            granted |= int(rights, 16) if rights.startswith("0x") else 0
            for pair in () if rights.startswith("0x") else re.findall("..", rights):
                granted |= _RIGHTS.get(pair, 0)
    return granted


def _taken(text: ctypes.c_wchar_p) -> str:
    """The value of a string that Windows has allocated for us."""
    value = text.value or ""
    api.kernel.LocalFree(text)
    return value
