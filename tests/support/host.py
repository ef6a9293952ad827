"""A pool in another process, which a test can drive, signal and kill.

    async with hosted(state_dir, sink="blocks") as host:
        await host.session("chat").submit("hello", turn_id="t1")
        await until(lambda: host.offered)
        await host.kill()

Any async method of a `Session` can be called in this way, and `submit` gives the turn's id.
"""

import asyncio
import itertools
import os
import pickle
import signal
import socket
import subprocess
import sys
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from tests.support.pools import PoolInOneFolder
from tests.support.processes import is_alive
from tests.support.waiting import until
from worker_pool import Demo, Limits, Sink, Turn

ROOT = Path(__file__).parents[2]


@asynccontextmanager
async def hosted(
    state_dir,
    agent=None,
    *,
    sink=None,
    on_exit="interrupt",
    bot=None,
    tools=(),
    before_opening=None,
    **limits,
):
    """`sink` is None, "records" or "blocks". Approvals wait for ever. Leaving closes the pool.

    `bot` is an importable `Sink` class with an `approve` method, which replaces both. It is given
    a function that adds an item to the host's `calls`.
    """
    agent = agent or Demo()
    if callable(agent.env):  # A function can't be sent to the host, so its result is.
        agent = replace(agent, env=agent.env(None))
    ours, theirs = socket.socketpair()
    with theirs:
        process = subprocess.Popen(
            [sys.executable, "-m", "tests.support.host", str(theirs.fileno())],
            pass_fds=[theirs.fileno()],
            env=os.environ | {"PYTHONPATH": str(ROOT)},
        )
    host = RemoteHost(process, *await asyncio.open_connection(sock=ours))
    try:
        limits = Limits(**{"shutdown_grace_s": 0} | limits)
        settings = {"state_dir": state_dir, "on_exit": on_exit, "tools": tools}
        await host.request(agent, sink, bot, before_opening, settings, limits)
        yield host
        await host.close()
    finally:
        await host.kill()


class RemoteHost:
    def __init__(self, process, reader, writer):
        self.pid = process.pid
        self.offered, self.ended = [], []
        """These hold what the sink was given: each `Message`, and each `Reply` of `turn_ended`."""
        self.calls = []
        self._process, self._writer = process, writer
        self._answers, self._numbers = {}, itertools.count()
        self._listening = asyncio.create_task(self._listen(reader))

    def session(self, id):
        return RemoteSession(self, id)

    async def apply(self, function, *args):
        """Call a function of an importable module on the host's loop."""
        return await self.request(None, function, args, {})

    async def kill(self, number=signal.SIGKILL):
        """Send the signal, and return the exit code once the host has ended."""
        self._process.send_signal(number)
        return await self._exit_code()

    async def close(self):
        """Have the host close its pool in the usual way and exit."""
        if is_alive(self.pid):
            self._writer.write_eof()
            assert await self._exit_code() == 0

    def send(self, *request):
        number = next(self._numbers)
        self._answers[number] = answer = asyncio.get_running_loop().create_future()
        write(self._writer, (number, *request))
        return answer

    async def request(self, *request):
        answer = self.send(*request)
        await asyncio.wait([answer, self._listening], return_when=asyncio.FIRST_COMPLETED)
        assert answer.done(), "the host ended before it answered"
        if isinstance(answer.result(), Exception):
            raise answer.result()
        return answer.result()

    async def _exit_code(self):
        await until(lambda: self._process.poll() is not None)
        await self._listening
        self._writer.close()
        return self._process.returncode

    async def _listen(self, reader):
        async for about, value in frames(reader):
            if about in self._answers:
                self._answers.pop(about).set_result(value)
            else:
                getattr(self, about).append(value)


class RemoteSession:
    def __init__(self, host, id):
        self.id, self._host = id, host

    def begin(self, method, *args, **kwargs):
        """Make the call without waiting for its result."""
        self._host.send(self.id, method, args, kwargs)

    async def apply(self, function, *args):
        """Await an importable function of the real `Session` and these arguments."""
        return await self._host.request(self.id, function, args, {})

    def __getattr__(self, method):
        return lambda *args, **kwargs: self._host.request(self.id, method, args, kwargs)


def write(writer, value):
    body = pickle.dumps(value)
    writer.write(len(body).to_bytes(4) + body)


async def frames(reader):
    with suppress(asyncio.IncompleteReadError, ConnectionError):
        while True:
            size = int.from_bytes(await reader.readexactly(4))
            yield pickle.loads(await reader.readexactly(size))


# The rest runs in the host.


class ReportingSink(Sink):
    def __init__(self, tell, blocks):
        self._tell, self._blocks = tell, blocks

    async def send(self, message):
        self._tell(("offered", message))
        if self._blocks:
            await asyncio.Event().wait()
        return f"p-{message.handle}"

    async def turn_ended(self, reply, route):
        self._tell(("ended", reply))


async def never_answer(request):
    await asyncio.Event().wait()


async def perform(pool, tell, number, session_id, what, args, kwargs):
    try:
        if session_id is None:
            result = what(*args)
        elif callable(what):
            result = await what(pool.session(session_id), *args)
        else:
            result = await getattr(pool.session(session_id), what)(*args, **kwargs)
    except Exception as error:
        result = error
    tell((number, result.id if isinstance(result, Turn) else result))


async def serve(fd):
    reader, writer = await asyncio.open_connection(sock=socket.socket(fileno=fd))
    tell, requests, calls = partial(write, writer), frames(reader), []
    number, agent, sink, bot, before_opening, settings, limits = await anext(requests)
    if before_opening:
        before_opening()
    sink = sink and ReportingSink(tell, blocks=sink == "blocks")
    approver = never_answer
    if bot:
        sink = bot(lambda call: tell(("calls", call)))
        approver = sink.approve
    async with PoolInOneFolder(
        agent, sink=sink, approver=approver, limits=limits, **settings
    ) as pool:
        tell((number, None))
        async for request in requests:
            calls.append(asyncio.create_task(perform(pool, tell, *request)))


if __name__ == "__main__":
    asyncio.run(serve(int(sys.argv[1])))
