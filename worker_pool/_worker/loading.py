"""Imports a worker's code into the template, so that what every worker uses lies close together.

Python writes a reference count whenever it uses an object, and a worker then gets its own copy of
that whole page. The fewer pages its code is spread over, the smaller a worker is.
"""

import gc
import sys
from collections.abc import Callable
from functools import partial
from importlib import import_module

LITTLE_USED = (
    *("binascii", "contextvars", "ctypes", "dataclasses", "datetime", "encodings.utf_16_le"),
    *("fcntl", "glob", "json", "math", "mmap", "msgpack", "pathlib", "select", "signal", "socket"),
    *("struct", "termios", "traceback", "typing", "unicodedata", "urllib.parse", "zlib"),
    *("worker_pool._agents", "worker_pool._system.files"),
)
"""A worker runs little of these modules. One that is missing here costs only some memory."""
MUCH_USED = ("drivers.claude", "headless.supervisor", "fork_server")
# These describe CPython's allocator for small objects. If they are wrong, only memory is wasted.
POOL_BYTES = 16 * 1024
POOL_HEADER_BYTES = 48
BLOCK_STEP_BYTES = 16
LARGEST_BLOCK_BYTES = 512
MAX_FILLER_BYTES = 512 * 1024

_fillers: list[object] = []


def load_modules() -> None:
    for name in LITTLE_USED:
        import_module(name)
    fill_holes()
    for name in MUCH_USED:
        import_module(f"worker_pool._worker.{name}")
    fill_holes()
    from worker_pool._worker.drivers import DRIVERS, driver_class

    for name in DRIVERS:
        driver_class(name)


def fill_holes() -> None:
    """Use up the free blocks that lie between live objects, so that new objects get new pages."""
    gc.collect()
    _fill_holes_of(16, object)
    _fill_holes_of(32, partial(complex, 0, 1))
    for size in range(48, LARGEST_BLOCK_BYTES + 1, BLOCK_STEP_BYTES):
        _fill_holes_of(size, partial(bytes, size - sys.getsizeof(b"")))


def _fill_holes_of(size: int, make: Callable[[], object]) -> None:
    """The holes are full once a pool's worth of objects in a row has come from one, empty pool."""
    per_pool, in_a_row, last_pool = (POOL_BYTES - POOL_HEADER_BYTES) // size, 0, 0
    for _ in range(MAX_FILLER_BYTES // size):
        _fillers.append(make())
        pool = id(_fillers[-1]) // POOL_BYTES
        in_a_row, last_pool = in_a_row + 1 if pool == last_pool else 1, pool
        if in_a_row == per_pool:
            del _fillers[-per_pool:]
            return
