"""The ways of holding one conversation with a CLI that the benchmark compares."""

import json
import os
import subprocess
import uuid
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from statistics import median
from typing import Protocol

from scripts.experiments.bench.figures import Figure
from scripts.experiments.bench.measures.sampling import (
    check_echo,
    echo,
    interleave,
    steps,
    synced_write_ms,
    timed_ms,
)
from scripts.experiments.bench.plan import Size
from worker_pool import Pool, Session

WARM_TARGET, FLOOR_TARGET, COLD_TARGET = 1.15, 1.05, 1.05
WARM_UP_TURNS = 5
STREAM_FLAGS = (
    "-p",
    "--input-format",
    "stream-json",
    "--output-format",
    "stream-json",
    "--verbose",
)


class Client(Protocol):
    async def start(self) -> None:
        """Start the CLI, and resume the conversation if it has begun."""

    async def ask(self) -> None: ...

    async def stop(self) -> None: ...


class BareCli:
    """Claude Code at its fastest: blocking pipes, no handshake, and nothing stored."""

    def __init__(
        self, argv: Sequence[str], env: Mapping[str, str] | None = None, cwd: str = "."
    ) -> None:
        os.makedirs(cwd, exist_ok=True)
        self._argv, self._env, self._cwd = argv, os.environ | dict(env or {}), cwd
        self._id, self._switch = str(uuid.uuid4()), "--session-id"

    async def start(self) -> None:
        argv, self._switch = [*self._argv, self._switch, self._id], "--resume"
        self._cli = subprocess.Popen(
            argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=self._env, cwd=self._cwd
        )

    async def ask(self) -> None:
        assert self._cli.stdin and self._cli.stdout
        message = {"role": "user", "content": "hello"}
        row = {"type": "user", "uuid": str(uuid.uuid4()), "client_composed": True}
        self._cli.stdin.write(json.dumps(row | {"message": message}).encode() + b"\n")
        self._cli.stdin.flush()
        events = map(json.loads, self._cli.stdout)
        answers = (event.get("result") for event in events if event["type"] == "result")
        check_echo("hello", next(answers, None))

    async def stop(self) -> None:
        self._cli.communicate(timeout=30)


class Floor:
    """The least that a durable pool can do: a synced write on each side of a bare turn."""

    def __init__(self, bare: Client) -> None:
        self._bare, self.start, self.stop = bare, bare.start, bare.stop

    async def ask(self) -> None:
        synced_write_ms()
        await self._bare.ask()
        synced_write_ms()


class SessionClient:
    def __init__(self, session: Session) -> None:
        self._session = session

    async def start(self) -> None:
        """The first prompt starts the CLI."""

    async def ask(self) -> None:
        await echo(self._session)

    async def stop(self) -> None:
        await self._session.suspend()


class WokenSessionClient(SessionClient):
    async def start(self) -> None:
        await self._session.wake()


async def cold_ms(client: Client) -> float:
    """Time the start and the first turn. The stop that follows is not timed."""
    elapsed = await timed_ms(client.start()) + await timed_ms(client.ask())
    await client.stop()
    return elapsed


async def first_turn_ms(client: Client) -> float:
    """Time the first turn of a client that has just started."""
    await client.start()
    elapsed = await timed_ms(client.ask())
    await client.stop()
    return elapsed


async def warm_samples(
    pool: Pool, make_clients: Callable[[Session], dict[str, Client]], size: Size
) -> dict[str, list[float]]:
    """Time each client's turns in several conversations, leaving out the first few of each.

    The floor joins them, on a bare CLI of its own.
    """

    async def turn_ms(client: Client) -> float:
        return await timed_ms(client.ask())

    samples: dict[str, list[float]] = defaultdict(list)
    for number in range(size.conversations):
        session = pool.session(f"chat-{number}")
        clients = make_clients(session) | {"floor": Floor(make_clients(session)["bare"])}
        for client in clients.values():
            await client.start()
        rounds = steps(WARM_UP_TURNS + size.warm_turns, number, size.conversations)
        turns = {name: partial(turn_ms, one) for name, one in clients.items()}
        for name, times in (await interleave(turns, rounds)).items():
            samples[name] += times[WARM_UP_TURNS:]
        for client in clients.values():
            await client.stop()
    return samples


def warm_figures(cli: str, samples: dict[str, list[float]], *others: str) -> list[Figure]:
    return [
        against("warm", f"Warm turn on {cli}", samples, WARM_TARGET, *others),
        against("warm", "The same, against the floor", samples, FLOOR_TARGET, baseline="floor"),
    ]


def against(
    row: str,
    label: str,
    samples: dict[str, list[float]],
    at_most: float,
    *others: str,
    ours: str = "pool",
    baseline: str = "bare",
) -> Figure:
    return Figure(
        row=row,
        label=label,
        value=median(samples[ours]),
        unit="ms",
        baseline=median(samples[baseline]),
        baseline_name=baseline,
        at_most=at_most,
        samples=len(samples[ours]),
        details={f"{name} (ms)": median(samples[name]) for name in others},
    )
