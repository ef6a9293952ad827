"""Owns background tasks, and waits for them at the end."""

import asyncio
import contextvars
import logging
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from typing import Any, TypeVar

log = logging.getLogger("worker_pool")

T = TypeVar("T")
R = TypeVar("R")


class TaskOwner:
    """Owns background tasks, and cancels them when its `async with` block ends."""

    def __init__(self) -> None:
        self._running: set[asyncio.Task[Any]] = set()

    async def __aenter__(self) -> "TaskOwner":
        return self

    async def __aexit__(self, *_: object) -> None:
        while self._running:
            for task in self._running:
                task.cancel()
            # On Python 3.11 the NATS client can swallow a cancellation, so it is repeated.
            await asyncio.wait(self._running, timeout=0.1)

    def spawn(
        self, work: Coroutine[Any, Any, T], *, inherit_context: bool = False
    ) -> "asyncio.Task[T]":
        """A task that inherits its context from a sink's call counts as that sink."""
        task = asyncio.create_task(work, context=None if inherit_context else contextvars.Context())
        self._running.add(task)
        task.add_done_callback(self._finished)
        return task

    async def wait(self, timeout_s: float | None = None) -> None:
        """Wait for the tasks that are running now."""
        if self._running:
            await asyncio.wait(self._running, timeout=timeout_s)

    def _finished(self, task: "asyncio.Task[Any]") -> None:
        self._running.discard(task)
        if not task.cancelled() and (error := task.exception()):
            log.error("a task of the cluster failed", exc_info=error)


async def for_each(
    items: Iterable[T], work: Callable[[T], Awaitable[R]], at_once: int = 100
) -> list[R]:
    """Do the work for every item, even if some fail, and then raise the first failure."""
    remaining, results, failures = enumerate(items), {}, []

    async def lane() -> None:
        for index, item in remaining:
            try:
                results[index] = await work(item)
            except Exception as error:
                failures.append(error)

    await asyncio.gather(*(lane() for _ in range(at_once)))
    if failures:
        raise failures[0]
    return [results[index] for index in sorted(results)]
