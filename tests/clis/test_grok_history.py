"""A full disk or a kill leaves Grok's files short of a row, and Grok says nothing."""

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


async def test_a_fork_keeps_a_turn_whose_end_a_kill_kept_out_of_the_log(
    make_agent, make_pool, tmp_path
):
    make_agent("grok")

    with mocked_agent("grok", tmp_path) as (agent, model):
        async with make_pool(agent) as pool:
            chat = pool.session("chat")
            await chat.ask("walnut")
            await chat.ask("pecan", turn_id="killed")
            await chat.suspend()
            (path,) = Path((await chat.info()).home).glob(".grok/sessions/*/*/updates.jsonl")
            log = path.read_text()
            path.write_text(log[: log.rindex("\n", 0, log.rindex("turn_completed")) + 1])
            await chat.ask("almond")
            reply = await (await chat.fork("copy", at="killed")).ask("cashew")
            seen = str(next(one for one in model.requests if "cashew" in str(one)))
            assert [word in seen for word in ("walnut", "pecan", "almond")] == [True, True, False]
            assert not reply.context_lost
