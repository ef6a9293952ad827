"""Small tools for asyncio: an owner for tasks, and ways to wait."""

import asyncio
import contextvars
import inspect
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterable
from typing import Any, TypeVar, cast

from worker_pool._errors import PoolClosed, PoolError

log = logging.getLogger("worker_pool")
# Without a handler, Python would print our warnings in a host that has not set up logging.
log.addHandler(logging.NullHandler())

T = TypeVar("T")

ITEMS_PER_STEP = 20
FIRST_POLL_S = 0.0005
LONGEST_POLL_S = 0.05


class Tasks:
    """Owns the pool's tasks. Unlike in a TaskGroup, a task that fails cancels no other."""

    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[Any]] = set()
        # A task must not inherit the context variables of the caller that happened to start it.
        self._context = contextvars.copy_context()

    def spawn(self, work: Coroutine[Any, Any, T]) -> "asyncio.Task[T]":
        task = asyncio.create_task(work, context=self._context.copy())
        self._tasks.add(task)
        task.add_done_callback(self._on_spawned_done)
        return task

    async def finish(self, work: Coroutine[Any, Any, T]) -> T:
        """Run a caller's work to its end, even if the caller is cancelled meanwhile."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return await self.result(task)

    @staticmethod
    async def result(task: "asyncio.Future[T]") -> T:
        await _wait_for(task)
        if task.cancelled():
            raise PoolClosed("the pool closed before the call had finished")
        return task.result()

    async def cancel_all(self) -> None:
        while self._tasks:
            cancelled = [*self._tasks]
            for task in cancelled:  # All at once, so that none acts on the end of another.
                task.cancel()
            for task in filter(self._tasks.__contains__, cancelled):
                await _wait_for(task)

    def _on_spawned_done(self, task: "asyncio.Task[Any]") -> None:
        self._tasks.discard(task)
        error = None if task.cancelled() else task.exception()
        if error and not isinstance(error, PoolError):
            log.error("a task of the pool failed", exc_info=error)


class Changes:
    """Lets tasks wait for conditions on an object, which calls `notify` whenever it changes."""

    def __init__(self) -> None:
        # A session has several, and an `Event` would add objects for the garbage collector.
        self._waiters: dict[asyncio.Future[None], None] = {}
        self._error: PoolError | None = None

    def notify(self) -> None:
        for waiter in self._waiters:
            if not waiter.done():
                waiter.set_result(None)

    def fail(self, error: PoolError) -> None:
        """Make every wait whose condition is false raise this error, from now on."""
        self._error = error
        self.notify()

    async def until(self, condition: Callable[[], object]) -> None:
        while not condition():
            if self._error:
                raise type(self._error)(*self._error.args)
            waiter = asyncio.get_running_loop().create_future()
            self._waiters[waiter] = None
            try:
                await waiter
            finally:
                del self._waiters[waiter]


class Timer:
    """Calls a function once at a monotonic time. Setting another time replaces the last."""

    def __init__(self, function: Callable[[], None]) -> None:
        self._function = function
        self._at: float | None = None
        self._handle: asyncio.TimerHandle | None = None
        self._fires_at = 0.0

    def set(self, at: float | None) -> None:
        self._at = at
        # Each turn puts its session's deadline off several times, and this leaves the loop alone.
        if self._handle and at is not None and at >= self._fires_at:
            return
        if self._handle:
            self._handle.cancel()
            self._handle = None
        if at is not None:
            self._fires_at = at
            self._handle = asyncio.get_running_loop().call_later(at - time.monotonic(), self._fire)

    def _fire(self) -> None:
        self._handle = None
        if self._at == self._fires_at:
            self._at = None
            self._function()
        else:
            self.set(self._at)


async def poll_until(condition: Callable[[], object], timeout_s: float | None) -> None:
    """Poll the condition until it holds or the timeout passes. A timeout raises nothing."""
    began = time.monotonic()
    while not condition():
        waited_s = time.monotonic() - began
        if timeout_s is not None and waited_s >= timeout_s:
            return
        await asyncio.sleep(min(max(waited_s / 4, FIRST_POLL_S), LONGEST_POLL_S))


async def paced(items: Iterable[T]) -> AsyncIterator[T]:
    """Yield the items, and let the host's other tasks run after every few of them."""
    for count, item in enumerate(items, start=1):
        yield item
        if count % ITEMS_PER_STEP == 0:
            await asyncio.sleep(0)


async def uninterrupted(work: Coroutine[Any, Any, None]) -> None:
    """Run the work to its end, and only then raise a cancellation that came meanwhile."""
    task = asyncio.create_task(work)
    cancellation = None
    while not task.done():
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError as error:
            cancellation = error
    task.result()
    if cancellation:
        raise cancellation


class NoAnswer(TimeoutError):
    """The call did not end in time, or was cancelled by somebody else."""


def error_name(error: BaseException) -> str:
    """Return the public name of an error from `bounded`. The error's text may hold secrets."""
    return (TimeoutError if isinstance(error, NoAnswer) else type(error)).__name__


async def bounded(call: Callable[[], Awaitable[T]], timeout_s: float | None) -> T:
    """Call the host's code, which may hang, swallow a cancellation, or raise one of its own.

    This returns or raises what the call does, or raises `NoAnswer`. It raises `CancelledError`
    only if its own caller is cancelled.
    """

    async def run() -> T:
        result = call()  # The host may have given a plain function, whose result is not awaited.
        return await result if inspect.isawaitable(result) else cast(T, result)

    task = asyncio.create_task(run())
    try:
        await _wait_for(task, timeout_s)
    finally:
        unfinished = task.cancel()
    if unfinished or task.cancelled():
        raise NoAnswer(f"the host's code gave no answer within {timeout_s} s")
    if not isinstance(error := task.exception(), Exception | None):
        # A BaseException, such as a group of cancellations, would end the caller's task as well.
        raise NoAnswer(f"the host's code was ended by {type(error).__name__}")
    return task.result()


async def _wait_for(task: "asyncio.Future[Any]", timeout_s: float | None = None) -> None:
    """Wait for the task to end, without cancelling it or raising what it raises.

    Unlike `asyncio.wait`, this keeps asyncio from logging a late exception, which may hold secrets.
    """
    loop = asyncio.get_running_loop()
    waiter = loop.create_future()

    def wake(_: object = None) -> None:
        if task.done() and not task.cancelled():
            task.exception()
        if not waiter.done():
            waiter.set_result(None)

    task.add_done_callback(wake)
    timer = None if timeout_s is None else loop.call_later(timeout_s, wake)
    try:
        await waiter
    finally:
        if timer:
            timer.cancel()
