"""Fixtures for tests that play the CLI line by line, against a real worker."""

import pytest

from tests.support.contract import said
from tests.support.sinks import Recorder


@pytest.fixture
def sink():
    return Recorder()


@pytest.fixture
async def chat(make_pool, cli, sink):
    async with make_pool(cli.agent, sink=sink) as pool:
        await cli.start(pool.session("chat"))
        yield pool.session("chat")


@pytest.fixture
def all_sent(chat, cli, sink):
    """Return all that the sink got, once one more turn has had its own reply."""

    async def finish():
        turn = await chat.submit("one more")
        cli.answer("last", await cli.begin())
        assert said(await turn) == ("replied", "last")
        await turn.deliveries()
        return sink.texts[:-1]

    return finish
