"""Finds which confinement this machine gives, and takes kinds of it away from a pool's workers."""

import os
import shlex
import subprocess
import sys
from functools import cache

import pytest

from worker_pool._worker.sandbox import landlock

KINDS = ["namespace", "landlock"]
OWN_NAMESPACE = ["unshare", "--user", "--map-current-user", "--keep-caps"]
NO_NAMESPACES = [
    *OWN_NAMESPACE,
    *("sh", "-c", 'echo 0 > /proc/sys/user/max_user_namespaces && exec "$@"', "sh"),
]
"""The kernel then really refuses every further user namespace, as in a default container."""
NO_LANDLOCK = """
import ctypes, os, struct, sys
LOAD_NUMBER, IF_EQUAL, RETURN, ENOSYS, ALLOW = 0x20, 0x15, 6, 0x50026, 0x7FFF0000
steps = (LOAD_NUMBER, 0, 0, 0), (IF_EQUAL, 0, 1, 444), (RETURN, 0, 0, ENOSYS), (RETURN, 0, 0, ALLOW)
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
prctl = ctypes.CDLL(None).prctl
assert prctl(38, 1, 0, 0, 0) == 0 == prctl(22, 2, struct.pack("HP", 4, ctypes.addressof(code)))
os.execv(sys.argv[1], sys.argv[1:])
"""


@cache
def has_namespaces():
    command = ["unshare", "--map-root-user", "--mount", "mount", "-t", "tmpfs", "none", "/tmp"]
    return sys.platform == "linux" and not subprocess.call(command, stderr=subprocess.DEVNULL)


def has_landlock():
    return sys.platform == "linux" and landlock.abi() >= landlock.OLDEST_ABI


def only(kind, monkeypatch, folder):
    """Leave the workers of pools that open from now on only this kind, or none for None.

    The test is skipped if this machine lacks the kind.
    """
    if kind == "namespace" and not has_namespaces():
        pytest.skip("this machine allows no user namespaces")
    if kind == "landlock" and not has_landlock():
        pytest.skip("this machine has no Landlock of version 3 or later")
    prefix = NO_NAMESPACES if kind != "namespace" and has_namespaces() else []
    if kind is None and has_landlock():
        prefix = [*prefix, sys.executable, "-ISc", NO_LANDLOCK]
    if prefix:
        (python := folder / "python").write_text(
            f'#!/bin/sh\nexec {shlex.join([*prefix, sys.executable])} "$@"\n'
        )
        os.chmod(python, 0o755)
        monkeypatch.setattr(sys, "executable", str(python))
