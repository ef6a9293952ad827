"""Confines a process with Landlock, which needs no namespace and no privilege."""

import os
import stat
import struct
from collections.abc import Iterator
from contextlib import suppress

from worker_pool._ipc.protocol import Confinement
from worker_pool._worker.sandbox import kernel

OLDEST_ABI = 3
"""An older one lets any file be truncated."""
SCOPES_SINCE_ABI = 6
SIGNALS_AND_ABSTRACT_SOCKETS = 3
PATH_BENEATH = 1
EXECUTE, WRITE_FILE, READ_FILE, READ_DIR = 1, 2, 4, 8
TRUNCATE, IOCTL, CONNECT = 1 << 14, 1 << 15, 1 << 16
ON_A_FILE = EXECUTE | WRITE_FILE | READ_FILE | TRUNCATE | IOCTL | CONNECT
READ = EXECUTE | READ_FILE | READ_DIR
RIGHTS = {"list": READ_DIR, "read": READ, "pipes": READ | WRITE_FILE | CONNECT, "write": -1}
DEVICES = ("full", "null", "ptmx", "pts", "random", "tty", "urandom", "zero")


def abi() -> int:
    try:
        return kernel.call(kernel.LANDLOCK_CREATE_RULESET, None, 0, 1)
    except OSError:
        return 0


def confine(plan: Confinement) -> None:
    if (version := abi()) < OLDEST_ABI:
        raise kernel.Unavailable(
            f"it has version {version} of Landlock" if version else "it is off"
        )
    if plan.needs_namespace:
        raise PermissionError(plan.needs_namespace)
    handled = (CONNECT if version >= 9 else IOCTL if version >= 5 else TRUNCATE) * 2 - 1
    paths = {"/proc": "read"} | {f"/dev/{name}": "write" for name in DEVICES} | plan.paths
    hidden = [path for path, access in paths.items() if access == "hide"]
    rules = [
        (allowed, RIGHTS[access] & handled)
        for path, access in paths.items()
        for allowed in _around(path, hidden)
    ]
    # With its capabilities, root could read the host's variables, and much else.
    kernel.call("capset", struct.pack("Ii", kernel.CAPABILITIES_VERSION, 0), bytes(24))
    _restrict(version, handled, rules)


def keep_to_itself() -> None:
    """Block signals and abstract sockets to the outside. Rules on files would forbid mounts."""
    if (version := abi()) >= SCOPES_SINCE_ABI:
        _restrict(version, 0, [])


def _around(path: str, hidden: list[str]) -> Iterator[str]:
    """Landlock can't deny, so each sibling on the way down to a hidden path is allowed."""
    if path in hidden:
        return
    if not any(one.startswith(f"{path}/") for one in hidden):
        yield path
        return
    with suppress(OSError):
        for name in os.listdir(path):
            yield from _around(f"{path}/{name}", hidden)


def _restrict(version: int, handled: int, rules: list[tuple[str, int]]) -> None:
    scopes = SIGNALS_AND_ABSTRACT_SOCKETS if version >= SCOPES_SINCE_ABI else 0
    attributes = struct.pack("QQQ", handled, 0, scopes)
    ruleset = kernel.call(kernel.LANDLOCK_CREATE_RULESET, attributes, len(attributes), 0)
    for path, rights in rules:
        try:
            fd = os.open(path, os.O_PATH | os.O_NOFOLLOW)
        except OSError:
            continue
        mode = os.fstat(fd).st_mode
        if stat.S_ISSOCK(mode):
            rights |= CONNECT & handled
        if not stat.S_ISLNK(mode):
            rule = struct.pack("=Qi", rights if stat.S_ISDIR(mode) else rights & ON_A_FILE, fd)
            kernel.call(kernel.LANDLOCK_ADD_RULE, ruleset, PATH_BENEATH, rule, 0, about=path)
        os.close(fd)
    kernel.forbid_new_privileges()
    kernel.call(kernel.LANDLOCK_RESTRICT_SELF, ruleset, 0)
