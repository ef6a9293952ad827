"""Grok drops a row of its history that a full disk has torn, and says nothing."""

from pathlib import Path

from tests.support.contract import mocked_agent


async def test_a_torn_row_gives_context_lost_once(make_agent, make_pool, tmp_path):
    make_agent("grok")  # This skips the test if Grok is not installed.

    async def loses_context(prompt):
        reply = await chat.ask(prompt)
        await chat.suspend()
        return reply.context_lost

    with mocked_agent("grok", tmp_path) as (agent, _):
        async with make_pool(agent) as pool:
            chat = pool.session("chat")
            assert not any([await loses_context(word) for word in ("walnut", "pecan")])
            (path,) = Path((await chat.info()).home).glob(".grok/sessions/*/*/chat_history.jsonl")
            before, _, after = path.read_text().partition("<user_query>\\npecan")
            path.write_text(before + after[after.index("\n") :])
            assert [await loses_context(word) for word in ("almond", "cashew")] == [True, False]
