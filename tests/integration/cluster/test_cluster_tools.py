"""On a cluster, a tool runs in a bot."""

import asyncio

import pytest

from tests.support.tool_bot import TOOLS, add, lines, note
from tests.support.waiting import until
from worker_pool.cluster._client.tools import ToolTaker


def held(path):
    return f'{{{{call:held {{"path": "{path}"}}}}}}'


async def test_tools_run_in_the_bot(make_node, make_cluster, tmp_path):
    async with make_node("a"), make_cluster(tools=TOOLS, approver=lambda _: True) as cluster:
        chat = cluster.session("chat")
        for directive, expected in [
            ("whoami", "for Ann in chat/whoami None"),
            ('add {"a": 1}', '{"sum":2}'),
            ("refuse", "error: No such ticket."),
            ("picture", "(image/png)"),
            ('refund {"amount": 3}', "refunded 3"),
        ]:
            reply = await chat.ask(f"{{{{call:{directive}}}}}", author="Ann", turn_id=directive)
            assert reply.text == expected
        turn = await chat.submit(held(path := tmp_path / "log"))
        await until(lambda: lines(path))
        await turn.cancel()
        await until(lambda: lines(path) == ["began", "cancelled"])


async def test_a_function_in_the_bot_chooses_each_sessions_tools(make_node, make_cluster):
    async with make_node("a"), make_cluster(tools=lambda start: [add] * start.options) as cluster:
        for count, expected in enumerate(["error: There is no such tool.", '{"sum":2}']):
            chat = cluster.session(str(count), options=count)
            assert (await chat.ask('{{call:add {"a": 1}}}')).text == expected


async def test_a_call_waits_for_the_next_bot_which_finishes_it_as_it_leaves(
    make_node, make_cluster, tmp_path
):
    async with make_node("a"), make_cluster() as watcher:
        async with make_cluster(tools=TOOLS):
            pass
        turn = await watcher.session("chat").submit(held(path := tmp_path / "log"))
        async with make_cluster(tools=TOOLS), make_cluster(tools=TOOLS):
            await until(lambda: lines(path))
            asyncio.get_running_loop().call_later(0.2, note, path, "go")
        assert ((await turn).text, lines(path)) == ("released", ["began", "go"])


async def test_a_call_whose_bot_went_away_goes_to_no_other(
    make_node, make_cluster, tmp_path, monkeypatch
):
    monkeypatch.setattr("worker_pool._operations.tools.LEASE_S", 1)
    async with make_node("a"), make_cluster() as watcher:
        with pytest.raises(asyncio.CancelledError):
            async with make_cluster(tools=TOOLS):
                turn = await watcher.session("chat").submit(held(path := tmp_path / "log"))
                await until(lambda: lines(path))
                raise asyncio.CancelledError
        async with make_cluster(tools=TOOLS):
            assert "outcome is unknown" in (await turn).text
        assert lines(path) == ["began", "cancelled"]


async def test_a_node_that_has_just_joined_has_the_tools_before_its_first_session(
    make_node, make_cluster, monkeypatch
):
    async def ping() -> str:
        return "pong"

    async def follow_late(taker, node):
        await has_started.wait()
        await follow(taker, node)

    has_started, follow = asyncio.Event(), ToolTaker._follow
    monkeypatch.setattr(ToolTaker, "_follow", follow_late)
    async with make_cluster(tools=[ping]) as cluster, make_node("a"):
        await cluster.session("chat").wake()
        has_started.set()
        assert (await cluster.session("chat").ask("{{call:ping}}")).text == "pong"
