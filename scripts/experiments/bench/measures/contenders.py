"""One conversation with a CLI, held in each of the ways that are compared."""

import json
import os
import subprocess
import uuid
from collections.abc import Mapping, Sequence
from typing import Protocol

from scripts.experiments.bench.measures.tools import check_echo, echo, timed_ms
from worker_pool import Session

PIPES = ("-p", "--input-format", "stream-json", "--output-format", "stream-json", "--verbose")


class Contender(Protocol):
    async def start(self) -> None:
        """Start its CLI, resuming the conversation if that has begun."""

    async def ask(self) -> None: ...

    async def stop(self) -> None: ...


class Bare:
    """The limit: blocking pipes, no handshake, and nothing stored."""

    def __init__(self, argv: Sequence[str], env: Mapping[str, str] | None = None) -> None:
        self._argv, self._env = argv, os.environ | dict(env or {})
        self._id, self._switch = str(uuid.uuid4()), "--session-id"

    async def start(self) -> None:
        argv, self._switch = [*self._argv, self._switch, self._id], "--resume"
        self._cli = subprocess.Popen(
            argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=self._env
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


class Pooled:
    def __init__(self, session: Session) -> None:
        self._session = session

    async def start(self) -> None:
        """The prompt does that."""

    async def ask(self) -> None:
        await echo(self._session)

    async def stop(self) -> None:
        await self._session.suspend()


class Woken(Pooled):
    async def start(self) -> None:
        await self._session.wake()


async def cold_ms(contender: Contender) -> float:
    """From no process to the reply. The stop that follows is not timed."""
    elapsed = await timed_ms(contender.start()) + await timed_ms(contender.ask())
    await contender.stop()
    return elapsed


async def first_turn_ms(contender: Contender) -> float:
    """From the moment that it has started to the reply."""
    await contender.start()
    elapsed = await timed_ms(contender.ask())
    await contender.stop()
    return elapsed
