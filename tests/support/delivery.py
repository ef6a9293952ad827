"""Sinks that fail or hang as a platform does, and readers of what a session has delivered."""

import asyncio

from tests.support.faults import files_under
from tests.support.sinks import Recorder


def failing(*words, error=None):
    """Return a sink that fails each message that has one of its `words`. A test may edit them."""

    async def on_send(message):
        if any(word in message.text for word in sink.words):
            raise error or ConnectionError("muted")

    sink = Recorder(on_send)
    sink.words = list(words)
    return sink


def gated():
    """Return a sink whose sends wait until its `gate` is set."""
    gate = asyncio.Event()
    sink = Recorder(lambda _: gate.wait())
    sink.gate = gate
    return sink


async def hang(*_):
    await asyncio.Event().wait()


async def delivered(session, prompt, **settings):
    """Run a turn, and return the statuses of its messages."""
    turn = await session.submit(prompt, **settings)
    return statuses(await turn.deliveries())


def statuses(deliveries):
    return [delivery.status for delivery in deliveries]


async def lines(session, **settings):
    return [(entry.role, entry.text) for entry in await session.history(**settings)]


def files_with(text, folder):
    found = (path for path in files_under(folder) if path.is_file())
    return [path.name for path in found if text.encode() in path.read_bytes()]
