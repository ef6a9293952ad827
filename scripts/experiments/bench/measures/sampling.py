"""What the measures share: a pool, checked turns, and a fair order of sampling."""

import asyncio
import os
import random
import re
import subprocess
import sys
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping
from pathlib import Path
from typing import TypeVar

from scripts.experiments.common.child import ROOT, report
from scripts.experiments.common.machine import MB
from worker_pool import Agent, Demo, Limits, Message, Pool, Session, Sink

K = TypeVar("K")
T = TypeVar("T")

FIRST_RELEASE = "4f6d3ef"
AT_ONCE = 16
PAUSE_S = 0.03
"""This pause before each sample lets the last client finish the work that follows its reply."""

_order = random.Random(0)


class NullSink(Sink):
    """With a sink, replies go through the outbox, as they do in a bot."""

    async def send(self, message: Message) -> str:
        return message.handle


def make_pool(agent: Agent | None = None, state_dir: str = "state") -> Pool:
    """Make a pool with the default settings, except for a `max_live` that no measure reaches."""
    return Pool(agent or Demo(), state_dir=state_dir, sink=NullSink(), limits=Limits(max_live=1000))


def unpack_release(commit: str) -> Path:
    (folder := Path(commit).resolve()).mkdir()
    archive = subprocess.check_output(["git", "-C", ROOT, "archive", commit])
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    return folder


async def run_on(source: Path, script: Path, *arguments: object) -> float:
    """Run a script on the pool whose source is in that folder, and return the number it prints."""
    argv = [sys.executable, "-P", str(script), *map(str, arguments)]
    return float(subprocess.check_output(argv, env=os.environ | {"PYTHONPATH": str(source)}))


def check_echo(prompt: str, answer: object) -> None:
    """A client that fails quickly must not pass for a fast one."""
    if not str(answer).endswith(f"echo: {prompt}"):
        raise RuntimeError(f"{prompt!r} was answered with {answer!r:.300}")


async def echo(session: Session, prompt: str = "hello") -> None:
    reply = await session.ask(prompt)
    check_echo(prompt, reply.error or reply.text)


async def make_live(pool: Pool, count: int) -> None:
    """Start that many sessions, and give each a turn."""
    numbers = iter(range(count))

    async def ask_in_turn() -> None:
        for number in numbers:
            await echo(pool.session(f"chat-{number}"))

    await asyncio.gather(*(ask_in_turn() for _ in range(AT_ONCE)))


async def timed_ms(work: Awaitable[object]) -> float:
    began = time.perf_counter()
    await work
    return (time.perf_counter() - began) * 1000


def synced_write_ms() -> float:
    """Add a page to a file beside the state folder, and sync it."""
    with open("synced", "ab", buffering=0) as file:
        began = time.perf_counter()
        file.write(bytes(4096))
        os.fdatasync(file.fileno())
        return (time.perf_counter() - began) * 1000


def peak_memory_mb() -> float:
    """Return this process's peak RSS. That of getrusage would include its parent's."""
    (peak_kb,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(peak_kb) * 1024 / MB


def steps(count: int, part: int = 0, parts: int = 1) -> Iterator[int]:
    """Yield `range(count)`, and move the progress bar through one of its `parts` meanwhile."""
    for step in range(count):
        yield step
        report(done=(part + (step + 1) / count) / parts)


async def interleave(
    clients: Mapping[K, Callable[[], Awaitable[T]]], rounds: Iterator[int]
) -> dict[K, list[T]]:
    """Take one sample of each client in every round, in a new random order each time."""
    samples: dict[K, list[T]] = {name: [] for name in clients}
    for _ in rounds:
        for name in _order.sample(list(clients), len(clients)):
            await asyncio.sleep(PAUSE_S)
            samples[name].append(await clients[name]())
    return samples
