"""Hosts hundreds of AI agent CLI sessions on one machine, and loses no reply.

The public interface is the `__all__` of this package, of `control` and of `cluster`.
"""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from worker_pool._public import *  # noqa: F403
else:

    def __getattr__(name: str) -> object:
        # The public names load on first use, because workers import this package and need no
        # asyncio.
        if name == "control":
            return _import_module("worker_pool.control")
        if name == "__all__" or (name[:1].isupper() and name in __getattr__("__all__")):
            return getattr(_import_module("worker_pool._public"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*globals(), *__getattr__("__all__")]


del TYPE_CHECKING
