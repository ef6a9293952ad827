"""The system calls that Python has no function for. Their numbers are the same on every CPU."""

import ctypes
import os
from functools import cache

OPEN_TREE, MOVE_MOUNT, MOUNT_SETATTR = 428, 429, 442
LANDLOCK_CREATE_RULESET, LANDLOCK_ADD_RULE, LANDLOCK_RESTRICT_SELF = 444, 445, 446
PR_SET_NO_NEW_PRIVS = 38
CAPABILITIES_VERSION = 0x20080522

Argument = int | str | bytes | None


class Unavailable(OSError):
    """This machine does not give this kind of confinement, to any start."""


@cache
def library() -> ctypes.CDLL:
    return ctypes.CDLL(None, use_errno=True)


def call(function: str | int, *arguments: Argument, about: str = "") -> int:
    """Call a function of the C library by its name, or the kernel by a number."""
    if isinstance(function, int):
        function, arguments = "syscall", (function, *arguments)
    result: int = getattr(library(), function)(*map(_for_c, arguments))
    if result < 0:
        code = ctypes.get_errno()
        raise OSError(code, os.strerror(code), about or function)
    return result


def forbid_new_privileges() -> None:
    """No program, not even `sudo`, can then gain rights that this process lacks."""
    call("prctl", PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)


def _for_c(argument: Argument) -> object:
    if isinstance(argument, int):
        return ctypes.c_long(argument)
    return os.fsencode(argument) if isinstance(argument, str) else argument
