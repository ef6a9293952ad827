"""Calls the host's code, which may hang, swallow a cancellation, or raise one of its own."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

T = TypeVar("T")


class NoAnswer(TimeoutError):
    """The call did not end in time, or was cancelled by somebody else."""


async def bounded(call: Callable[[], Awaitable[T]], timeout_s: float) -> T:
    """What it returns or raises. `CancelledError` comes out only if the caller is cancelled."""

    async def run() -> T:
        return await call()

    task = asyncio.create_task(run())
    task.add_done_callback(_mark_retrieved)
    try:
        await asyncio.wait([task], timeout=timeout_s)
    finally:
        unfinished = task.cancel()
    if unfinished or task.cancelled():
        raise NoAnswer(f"the host's code gave no answer within {timeout_s} s")
    if not isinstance(error := task.exception(), Exception | None):
        # Such as a group of cancellations, which would end the caller's task as well.
        raise NoAnswer(f"the host's code was ended by {type(error).__name__}")
    return task.result()


def _mark_retrieved(task: "asyncio.Task[Any]") -> None:
    """Or asyncio would log a late exception's text, which may hold secrets."""
    if not task.cancelled():
        task.exception()
