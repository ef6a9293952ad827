"""Gives a Unix socket an address, however long its path is."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from worker_pool._system.files import AnyPath

MAX_ADDRESS_BYTES = 103
"""This is the limit on macOS. Linux allows four bytes more."""


@contextmanager
def address_of(path: AnyPath) -> Iterator[str]:
    """Yield an alias of the path that fits an address. A chdir would affect the host's threads."""
    folder, name = os.path.split(path)
    if len(os.fsencode(path)) <= MAX_ADDRESS_BYTES:
        yield os.fspath(path)
    elif os.path.isdir("/proc/self/fd"):
        fd = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        try:
            yield f"/proc/self/fd/{fd}/{name}"
        finally:
            os.close(fd)
    else:
        from tempfile import TemporaryDirectory

        with TemporaryDirectory(dir="/tmp") as short:
            os.symlink(folder, f"{short}/state")
            yield f"{short}/state/{name}"
