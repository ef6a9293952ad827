"""The bot that the contract suite plays: its platform, its approver, and tools that it holds up."""

import asyncio
import base64
import os
import re
import uuid
from contextlib import asynccontextmanager, suppress

from tests.support.abilities import OPTIONS, QUESTION
from tests.support.faults import notes
from tests.support.waiting import in_state, until
from worker_pool import Allow, Sink

PNG_BASE64 = (
    "iVBORw0KGgoAAAANSUhEUgAAACAAAAAgCAIAAAD8GO2jAAAAJ0lEQVR42u3NsQkAAAjAsP7/tF7hIASyp6lTCQQC"
    "gUAgEAgEgi/BAjLD/C5w/SM9AAAAAElFTkSuQmCC"
)
PNG = base64.b64decode(PNG_BASE64)
HELD_PIPE = re.compile(r"/\S+/held-\w+")


class ContractBot(Sink):
    """A sink and an approver. `record` gets each call, as the method's name and its argument."""

    preview_every_s = 0.05

    def __init__(self, record):
        self._record = record

    async def send(self, message):
        self._record(("send", message))
        return message.replaces or f"p-{message.handle}"

    async def send_file(self, message):
        """A file named "slow.txt" is never confirmed at its first try."""
        self._record(("send_file", (message, message.file.path.read_bytes())))
        if message.file.name == "slow.txt" and not message.redelivered:
            await asyncio.Event().wait()
        return f"p-{message.handle}"

    async def preview(self, preview):
        self._record(("preview", preview))
        return preview.platform_id or uuid.uuid4().hex

    async def discard_preview(self, preview):
        self._record(("discard_preview", preview))

    async def turn_ended(self, reply, route):
        self._record(("turn_ended", reply))

    async def approve(self, request):
        """Leave a question unanswered, and allow any call. One named "always" is remembered."""
        self._record(("approve", request))
        if request.questions:
            await asyncio.Event().wait()
        if pipe := HELD_PIPE.search(str(request.input)):
            await until(lambda: not os.path.isfile(pipe[0]))
        return Allow(remember="always" in request.summary)


def arguments_of(calls, method, turn_id=None):
    """Return the argument of each recorded call of this method, for one turn or for all."""
    found = [argument for name, argument in calls if name == method]
    return [argument for argument in found if turn_id is None or argument.turn_id == turn_id]


def has_image(request):
    """Return whether the model was sent a PNG. A CLI may encode it again, so its start decides."""
    return PNG_BASE64[:10] in request.body


def asks_the_question(request):
    return [(one.text, one.options) for one in request.questions] == [(QUESTION, OPTIONS)]


@asynccontextmanager
async def held_turn(live, turn_id=None):
    """Keep a turn inside a tool call for as long as the block runs. Yield what `submit` gave.

    A real agent reads a named pipe. The demo agent runs nothing, so `ContractBot.approve` holds it
    for as long as a plain file has that name.
    """
    path, writer = live.cwd / f"held-{uuid.uuid4().hex}", None
    os.mkfifo(path) if live.can.has_model else path.touch()
    try:
        turn = await live.chat.submit(f"held {{{{tool:cat {path}}}}}", turn_id=turn_id)
        if live.can.has_model:
            writer = await until(lambda: _open_if_read(path))
        else:
            await in_state(live.chat, "waiting")
        yield turn
    finally:
        path.unlink()
        if writer:
            os.close(writer)


def _open_if_read(pipe):
    with suppress(OSError):
        return os.open(pipe, os.O_WRONLY | os.O_NONBLOCK)
    return None


async def steer_written(live):
    """Return once the worker has passed a steer to the CLI."""
    await until(lambda: notes(live.state_dir).get("steers"))


async def reply_to(session, turn_id):
    """A host in another process runs this function, and the next, for `RemoteSession.apply`."""
    return await session.turn(turn_id)


async def cancel_turn(session, turn_id):
    await session.turn(turn_id).cancel()
