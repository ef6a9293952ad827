"""Pages of sessions, turns and history join to the whole list, with no gap and no repeat."""

import asyncio

import pytest

from tests.support.waiting import in_state
from worker_pool import InvalidRequest


async def ids(pool, **settings):
    return [info.id for info in await pool.sessions(**settings)]


async def test_pages_of_sessions_join_to_the_whole_list(pool):
    await asyncio.gather(*(pool.session(f"chat-{n}").configure(None) for n in range(230)))
    await pool.session("chat-7").close()
    whole, paged = await ids(pool), []
    while page := await ids(pool, after=paged[-1] if paged else None, limit=100):
        assert len(page) == min(100, len(whole) - len(paged))
        paged += page
    assert paged == whole and len(whole) == await pool.count_sessions() == 229
    assert await ids(pool, after=whole[0], limit=210) == whole[1:211]
    assert await ids(pool, closed=True) == ["chat-7"]
    assert await ids(pool, limit=0) == []


async def test_the_count_follows_every_way_that_a_session_comes_and_goes(pool, archive):
    chat, counts = pool.session("chat"), []
    for step in (
        lambda: chat.send("hello"),
        lambda: chat.export(archive),
        lambda: pool.import_session(archive, id="copy"),
        chat.close,
        lambda: chat.export(archive),
        lambda: pool.import_session(archive, id="closed copy"),
        lambda: chat.configure(None),
        pool.session("closed copy").delete,
        chat.delete,
    ):
        await step()
        counts.append(await pool.count_sessions())
    assert counts == [1, 1, 2, 1, 1, 1, 2, 2, 1]


async def test_paging_goes_on_after_a_page_whose_sessions_were_deleted(pool):
    for id in "edcba":
        await pool.session(id).send("hello")
    seen = []
    while page := await ids(pool, after=seen[-1] if seen else None, limit=2):
        seen += page
        await pool.session(page[-1]).delete()
    assert seen == list("edcba")
    with pytest.raises(InvalidRequest, match="no session 'unknown'"):
        await pool.sessions(after="unknown")


async def test_the_active_sessions_are_those_with_a_worker_or_a_waiting_prompt(make_pool):
    async with make_pool(max_live=1) as pool:
        await pool.session("dormant").send("hello")
        for id in ("working", "waiting"):
            await pool.session(id).submit("{{slow:600}}")
        await in_state(pool.session("working"), "working")
        assert await ids(pool, live_only=True) == ["working"]
        assert await ids(pool, active_only=True) == ["working", "waiting"]
        assert await ids(pool, active_only=True, after="dormant", limit=1) == ["working"]
        assert await ids(pool, active_only=True, after="working") == ["waiting"]


@pytest.mark.parametrize("size", [1, 2])
async def test_pages_of_history_and_turns_join_while_more_is_added(size, pool):
    chat = pool.session("chat")
    await chat.send("welcome")
    for prompt in ("one", "{{empty}}", "three"):
        await chat.ask(prompt)
        await chat.send(f"after {prompt}")
    history, turn_ids = await chat.history(), [turn.id for turn in await chat.turns()]
    entries, turns = await chat.history(limit=size), await chat.turns(limit=size)
    await chat.ask("meanwhile")
    while page := await chat.history(limit=size, before=entries[0].cursor):
        entries[:0] = page
    while page := await chat.turns(limit=size, before=turns[0].id):
        turns[:0] = page
    assert entries == history and len(history) == 9
    assert [turn.id for turn in turns] == turn_ids
    with pytest.raises(InvalidRequest, match="must be the cursor"):
        await chat.history(before="m1")
