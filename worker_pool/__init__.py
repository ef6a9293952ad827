"""Hosts hundreds of AI agent CLI sessions on one machine, and loses no reply.

The names below and `worker_pool.control` are the whole public interface.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from worker_pool._public import *  # noqa: F403
else:

    def __getattr__(name: str) -> object:
        # Loaded on first use: workers live in this package too, and have no use for asyncio.
        if name.startswith("_") and name != "__all__":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from worker_pool import _public

        if name != "__all__" and name not in _public.__all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(_public, name)

    def __dir__() -> list[str]:
        return [*globals(), *__getattr__("__all__")]
