"""Times each callback of the event loop."""

import asyncio
import gc
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from unittest.mock import patch

from scripts.experiments.bench.figures import Figure

CALLBACK_MS = 20


@dataclass
class LongestCallback:
    ms: float = 0
    callback: str = ""
    collecting_ms: float = 0
    """The CPU time that the garbage collector took within that callback."""
    longest_own_ms: float = 0
    over_target: int = 0

    def note(self, seconds: float, collecting_s: float, callback: Any) -> None:
        self.over_target += seconds * 1000 > CALLBACK_MS
        self.longest_own_ms = max(self.longest_own_ms, (seconds - collecting_s) * 1000)
        if seconds * 1000 > self.ms:
            task = getattr(callback, "__self__", None)
            code = task.get_coro() if isinstance(task, asyncio.Task) else callback
            self.ms, self.callback = seconds * 1000, getattr(code, "__qualname__", "unnamed")
            self.collecting_ms = collecting_s * 1000

    def figure(self, row: str, label: str) -> Figure:
        details: dict[str, float | str] = {
            "in": self.callback,
            "of which garbage collection (ms)": self.collecting_ms,
            "the longest without that (ms)": self.longest_own_ms,
            "callbacks over the target": self.over_target,
        }
        return Figure(
            row=row, label=label, value=self.ms, unit="ms", at_most=CALLBACK_MS, details=details
        )


@contextmanager
def watched_loop(clock: LongestCallback, cpu: LongestCallback) -> Iterator[None]:
    """Time every callback. Asyncio's debug mode does too, but slows each with a traceback."""
    run, collecting_s = asyncio.Handle._run, 0.0

    def on_collection(phase: str, _: object) -> None:
        nonlocal collecting_s
        if threading.current_thread() is threading.main_thread():
            collecting_s += time.thread_time() if phase == "stop" else -time.thread_time()

    def timed_run(handle: Any) -> None:
        nonlocal collecting_s
        callback, began, cpu_began = handle._callback, time.perf_counter(), time.thread_time()
        collecting_s = 0
        run(handle)
        collected_s = collecting_s
        cpu.note(time.thread_time() - cpu_began, collected_s, callback)
        clock.note(time.perf_counter() - began, collected_s, callback)

    gc.callbacks.append(on_collection)
    try:
        with patch.object(asyncio.Handle, "_run", timed_run):
            yield
    finally:
        gc.callbacks.remove(on_collection)
