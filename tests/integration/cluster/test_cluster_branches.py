"""A fork, a rewind and a take-over on a cluster."""

import asyncio
import shutil

import pytest

from tests.support.waiting import speaking, until
from worker_pool import Demo, InvalidRequest


async def test_branches_have_homes_and_move(make_node, make_cluster, home):
    agent = Demo(env={"HOME": home})
    async with make_node("a", agent), make_cluster() as cluster:
        chat = cluster.session("chat")
        for word in ("walnut", "pecan"):
            await chat.ask(word, turn_id=word)
        project = home / ".claude/projects/old"
        project.mkdir(parents=True)
        shutil.copy((await chat.info()).transcript_path, project / "old.jsonl")
        taken = await cluster.take_over("taken", conversation="old")
        fork = await chat.fork("fork")
        await chat.rewind("pecan")
        async with make_node("b", agent):
            await cluster.drain_node("a")
            assert (await fork.info()).node == "b"
            recalled = [(await one.ask("{{recall}}")).text for one in (chat, fork, taken)]
            assert recalled == ["walnut", "walnut\npecan", "walnut\npecan"]


async def test_a_fork_needs_an_id_that_no_node_has(make_node, make_cluster):
    async with make_node("a", {"x": Demo()}), make_node("b", {"y": Demo()}), make_cluster() as bot:
        chat = bot.session("chat", agent="x")
        await chat.ask("walnut")
        await bot.session("other", agent="y").ask("pecan")
        for id in ("chat", "other"):
            with pytest.raises(InvalidRequest, match="in use"):
                await chat.fork(id)
        assert (await bot.session("other").ask("{{recall}}")).text == "pecan"


async def test_a_busy_session_forks_while_its_node_is_drained(make_node, make_cluster):
    async def is_draining():
        return (await cluster.nodes())[0].draining

    async with make_node("a"), make_cluster(node_timeout_s=5) as cluster:
        chat = cluster.session("chat")
        await chat.ask("walnut")
        await speaking(turn := await chat.submit("A long job {{slow:30}}"))
        async with make_node("b"):
            draining = asyncio.create_task(cluster.drain_node("a"))
            await until(is_draining)
            fork = await chat.fork("fork")
            await turn.cancel()
            await draining
            assert (await fork.info()).node == "b"
            assert (await fork.ask("{{recall}}")).text == "walnut"
