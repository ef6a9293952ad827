"""The pool and the bare `codex app-server`, both on the pinned Codex and the mock model."""

import json
import subprocess
from collections.abc import Iterator
from functools import partial
from typing import Any

from scripts.experiments.bench.figures import Figure
from scripts.experiments.bench.measures.clients import (
    COLD_TARGET,
    Client,
    SessionClient,
    against,
    cold_ms,
    warm_figures,
    warm_samples,
)
from scripts.experiments.bench.measures.sampling import check_echo, interleave, make_pool, steps
from scripts.experiments.bench.plan import Size
from scripts.experiments.common.agents import agent, program
from worker_pool import Session
from worker_pool._worker.drivers.codex.command import native_binary

THROUGH_NPM = "bare, through npm's launcher"


class BareCodex:
    """Codex at its fastest: blocking pipes, and only the calls that it insists on."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._thread_id: str | None = None

    async def start(self) -> None:
        argv = [self._path, "app-server"]
        self._cli = subprocess.Popen(
            argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        )
        self._call("initialize", clientInfo={"name": "bench", "version": "1"})
        self._write(method="initialized")
        if self._thread_id:
            self._call("thread/resume", threadId=self._thread_id, excludeTurns=True)
        else:
            self._thread_id = self._call("thread/start")["thread"]["id"]

    async def ask(self) -> None:
        prompt = [{"type": "text", "text": "hello"}]
        self._write(
            id=0, method="turn/start", params={"threadId": self._thread_id, "input": prompt}
        )
        answer = None
        for message in self._messages():
            match message:
                case {"method": "item/completed", "params": {"item": {"text": str() as text}}}:
                    answer = text
                case {"method": "turn/completed"}:
                    break
        check_echo("hello", answer)

    async def stop(self) -> None:
        self._cli.communicate(timeout=30)

    def _call(self, method: str, **params: object) -> Any:
        self._write(id=method, method=method, params=params)
        return next(one for one in self._messages() if one.get("id") == method)["result"]

    def _write(self, **message: object) -> None:
        assert self._cli.stdin
        self._cli.stdin.write(json.dumps(message).encode() + b"\n")
        self._cli.stdin.flush()

    def _messages(self) -> Iterator[Any]:
        assert self._cli.stdout
        return map(json.loads, self._cli.stdout)


def _clients(session: Session) -> dict[str, Client]:
    return {"pool": SessionClient(session), "bare": BareCodex(native_binary(str(program("codex"))))}


async def warm(size: Size) -> list[Figure]:
    """`warm`: as for Claude Code. The bare CLI's time ends at `turn/completed`."""
    async with make_pool(agent("codex")) as pool:
        samples = await warm_samples(pool, _clients, size)
    return warm_figures("Codex", samples)


async def resume(size: Size) -> list[Figure]:
    """`cold`: as for Claude Code. Bare resumes with its stored settings, and checks none.

    Like the pool, bare runs the native binary, and not the Node script that npm puts on the PATH.
    """
    async with make_pool(agent("codex")) as pool:
        clients = _clients(pool.session("cold")) | {THROUGH_NPM: BareCodex(str(program("codex")))}
        runs = {name: partial(cold_ms, one) for name, one in clients.items()}
        all_rounds = await interleave(runs, steps(1 + size.resumes))
    samples = {name: times[1:] for name, times in all_rounds.items()}  # The first is no resume.
    return [against("cold", "Cold turn on Codex", samples, COLD_TARGET, THROUGH_NPM)]
