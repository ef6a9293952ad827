"""Imports a worker's code into the template, so that what every worker uses lies close together.

Python writes a reference count whenever it uses an object, and a worker then gets its own copy of
that whole page. The fewer pages its code is spread over, the smaller a worker is.
"""

from importlib import import_module

LITTLE_USED = (
    *("binascii", "contextvars", "ctypes", "dataclasses", "datetime", "encodings.utf_16_le"),
    *("fcntl", "math", "mmap", "socket", "struct", "termios", "traceback", "typing"),
    *("unicodedata", "zlib", "worker_pool._agents", "worker_pool._system.tree"),
)
"""A worker runs little of these modules. One that is missing here costs only some memory."""
MUCH_USED = ("drivers.claude", "headless.supervisor", "fork_server")


def load_modules(agents: list[str]) -> None:
    """An opening pool waits for this, so only the drivers of its own `agents` are loaded."""
    for name in (*LITTLE_USED, *(f"worker_pool._worker.{name}" for name in MUCH_USED)):
        import_module(name)
    from worker_pool._worker.drivers import driver_class

    for name in agents:
        driver_class(name)
