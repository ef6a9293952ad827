"""Waits for a condition, never for a fixed time."""

import asyncio
import inspect
import time

PATIENCE_S = 90
"""This only ends a wait that would never end. The longest real one is for a process that starts in
3 s of CPU, and a machine under heavy load gives it a thirtieth of a core."""


async def until(condition, timeout_s=PATIENCE_S):
    """Return the first true value of a plain or async function."""
    began = time.monotonic()
    while True:
        value = condition()
        if value := await value if inspect.isawaitable(value) else value:
            return value
        waited_s = time.monotonic() - began
        assert waited_s < timeout_s, f"still false after {timeout_s} s: {condition}"
        # A long wait asks less often, and leaves the cores to the processes that it waits for.
        await asyncio.sleep(min(0.005 + waited_s / 10, 0.05))


def block_until(condition):
    """Block the event loop until the condition holds, as a host with blocking code would."""
    deadline = time.monotonic() + PATIENCE_S
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


async def in_state(session, *states):
    """Return the session's info, once it is in one of these states."""

    async def reached():
        info = await session.info()
        return info if info and info.state in states else None

    return await until(reached)


async def speaking(turn):
    """Return once the turn has streamed some text, so the CLI certainly has its prompt."""
    async for progress in turn.stream():
        if progress.kind == "text":
            return
    raise AssertionError(f"the turn ended without a word: {await turn}")


async def next_event(events, kind):
    async with asyncio.timeout(PATIENCE_S):
        async for event in events:
            if isinstance(event, kind):
                return event
    raise AssertionError(f"the pool closed with no {kind.__name__}")
