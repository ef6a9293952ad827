"""Runs work on files off the event loop."""

import asyncio
import contextvars
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import ParamSpec, TypeVar

from worker_pool._system import files

P = ParamSpec("P")
T = TypeVar("T")


class FileThreads:
    def __init__(self, count: int) -> None:
        self._executor = ThreadPoolExecutor(count, "worker-pool-files")

    async def run(self, work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Run work on a thread. A cancellation stops it and waits, so that no write comes later."""
        cancelled, context = threading.Event(), contextvars.Context()
        context.run(files.is_cancelled.set, cancelled.is_set)
        job = self._executor.submit(lambda: context.run(work, *args, **kwargs))
        done = asyncio.wrap_future(job)
        try:
            await asyncio.wait([done])
        except asyncio.CancelledError:
            cancelled.set()
            job.cancel()
            await asyncio.gather(done, return_exceptions=True)
            raise
        return done.result()

    def close(self) -> None:
        """Call this once no `run` is under way."""
        self._executor.shutdown()
