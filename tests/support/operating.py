"""Operates a pool from outside, as people do: with the installed command, and with curl."""

import asyncio
import fcntl
import json
import os
import pty
import struct
import sys
import termios
from asyncio.subprocess import DEVNULL, PIPE
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from tests.support.waiting import PATIENCE_S, until

COMMAND = str(Path(sys.executable).with_name("worker-pool"))
FOR_EVER = "{{slow:600}}"
AWKWARD_IDS = ["a/b", "..", "50%2F {x}?#+", "two\nlines", "\x1b[2J[red]x", "猫" * 10_000]


@dataclass
class CommandResult:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def environment(extra=None):
    """Drop the pool's own variables, which are set when an agent of a pool runs these tests."""
    ours = {name: text for name, text in os.environ.items() if not name.startswith("WORKER_POOL")}
    return ours | {name: str(value) for name, value in (extra or {}).items()}


@asynccontextmanager
async def started(*words, env=None, **streams):
    streams = {"stdin": DEVNULL, "stdout": PIPE, "stderr": PIPE} | streams
    process = await asyncio.create_subprocess_exec(*map(str, words), env=env, **streams)
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.wait()


async def finished(process, stdin=None):
    out, err = await process.communicate(stdin)
    return CommandResult(process.returncode, out.decode(), err.decode())


def command(*words, env=None, **streams):
    return started(COMMAND, *words, env=environment(env), **streams)


async def run(*words, env=None, stdin=b""):
    async with command(*words, env=env, stdin=PIPE) as process:
        return await finished(process, stdin)


@asynccontextmanager
async def serving(*words, env=None):
    """Run `worker-pool serve`, and yield once it logs that it is ready, in its `ready_line`."""
    async with command("serve", *words, env=env) as process:
        async with asyncio.timeout(PATIENCE_S):
            while b"serving on" not in (line := await process.stderr.readline()):
                assert line, "serve ended before it was ready"
        process.ready_line = line.decode()
        yield process


class PseudoTerminal:
    """A pseudo-terminal for one command. `shown` is all that was written to it."""

    def __init__(self, columns=100):
        self.master, self.slave = pty.openpty()
        fcntl.ioctl(self.master, termios.TIOCSWINSZ, struct.pack("4H", 24, columns, 0, 0))
        os.set_blocking(self.master, False)
        self._bytes = b""

    @property
    def shown(self):
        with suppress(BlockingIOError):
            while chunk := os.read(self.master, 65536):
                self._bytes += chunk
        return self._bytes.decode(errors="replace")

    async def shows(self, text):
        await until(lambda: text in self.shown)


@asynccontextmanager
async def in_terminal(*words, columns=100):
    terminal = PseudoTerminal(columns)
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal.slave)
    # Importing readline, as pytest does, exports a size that would override the terminal's own.
    env = {"TERM": "xterm", "COLUMNS": "", "LINES": ""}
    try:
        async with command(*words, env=env, **streams) as process:
            yield process, terminal
    finally:
        os.close(terminal.master)
        os.close(terminal.slave)


def path_of(id, *rest):
    return "/api/sessions/" + "/".join(quote(part, safe="") for part in (id, *rest))


class Curl:
    """Each call returns the status and the body, which is parsed if it is JSON."""

    def __init__(self, *options, base="http://pool"):
        self._words, self._base = ["curl", "-qsS", "--noproxy", "*", "--path-as-is", *options], base

    @classmethod
    def of(cls, state_dir):
        return cls("--unix-socket", state_dir / "control.sock")

    async def get(self, path, *options, data=None):
        words = [*self._words, *options, "--write-out", "\n%{http_code}", self._base + path]
        async with started(*words, stdin=PIPE) as process:
            ran = await finished(process, data)
        body, _, status = ran.out.rpartition("\n")
        assert int(status), ran.err
        return int(status), json.loads(body) if body.startswith("{") else body

    async def post(self, path, data=None, **fields):
        data = json.dumps(fields).encode() if data is None else data
        return await self.get(path, "--data-binary", "@-", data=data)

    @asynccontextmanager
    async def stream(self, path):
        """Yield an async iterator of (name, data) once the stream has begun."""

        async def events(lines):
            async for line in lines:
                if line.startswith(b"event: "):
                    yield line[7:].decode().strip(), json.loads((await anext(lines))[6:])

        async with started(*self._words, "--no-buffer", self._base + path) as process:
            assert await process.stdout.readline() == b":\n"
            yield events(process.stdout)
