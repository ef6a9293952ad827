"""Serves a pool over HTTP: to the `worker-pool` command, to curl, and to other languages."""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = ["ApprovalQueue", "Outbox", "serve"]

if TYPE_CHECKING:
    from worker_pool.control._approvals import ApprovalQueue
    from worker_pool.control._outbox import Outbox
    from worker_pool.control._server import serve
else:
    _MODULES = {"ApprovalQueue": "_approvals", "Outbox": "_outbox", "serve": "_server"}

    def __getattr__(name: str) -> object:
        # Names load on first use, so that the command's client can import this without aiohttp.
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return [*globals(), *__all__]
