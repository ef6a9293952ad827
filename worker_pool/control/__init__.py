"""Serves a pool over HTTP: to the `worker-pool` command, to curl, and to other languages."""

from typing import TYPE_CHECKING

__all__ = ["serve"]

if TYPE_CHECKING:
    from worker_pool.control._server import serve
else:

    def __getattr__(name: str) -> object:
        # Names load on first use, so that the command's client can import this without aiohttp.
        if name != "serve":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from worker_pool.control._server import serve

        return serve

    def __dir__() -> list[str]:
        return [*globals(), *__all__]
