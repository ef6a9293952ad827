"""A recovery worker learns from the lock file and the result log what the transcript can't say."""

import json

import pytest

from tests.support.contract import said
from tests.support.faults import gone, kill, logged_results, notes
from tests.support.waiting import until
from worker_pool import Usage


async def leave_a_turn(make_pool, cli):
    """Leave the turn `t` to an orphan. Return its key and the session's info."""
    async with make_pool(cli.agent, on_exit="detach") as pool:
        await cli.start(chat := pool.session("chat"))
        await chat.submit("question", turn_id="t")
        return await cli.begin(), await chat.info()


@pytest.mark.parametrize("unknown_keys", [{}, {"from_a_later_release": 1}])
async def test_the_notes_of_another_release_are_read(make_pool, cli, state_dir, unknown_keys):
    key, info = await leave_a_turn(make_pool, cli)
    now = notes(state_dir)
    await kill(info.worker_pid, info.cli_pid)
    usage = {"input_tokens": 3, "output_tokens": 2, "cached_tokens": 1, "cost_usd": None}
    ending = {"outcome": "limited", "text": "", "error_code": "usage_limit", "error_message": "Out"}
    # These are exactly the keys that the first release wrote.
    released = {name: now[name] for name in ("boot", "worker", "cli", "tree_alive", "tree_mark")}
    released |= {"written": key, "pasted": None}
    released["ending"] = ending | {"retry_time": 2e9, "usage": usage | unknown_keys} | unknown_keys
    (state_dir / "locks/1.lock").write_text(json.dumps(released | unknown_keys) + "\nolder text")
    async with make_pool(cli.agent) as pool:
        reply = await pool.session("chat").turn("t")
    assert (said(reply), reply.error.retry_at.year) == (("limited", "usage_limit"), 2033)
    assert reply.usage == Usage(input_tokens=3, output_tokens=2, cached_tokens=1)


@pytest.mark.parametrize(
    "noted", [{"late_answer": "noted"}, {"ending": {"outcome": "replied", "text": "noted"}}]
)
async def test_an_answer_in_the_second_releases_notes_is_read(make_pool, cli, state_dir, noted):
    _, info = await leave_a_turn(make_pool, cli)
    now = notes(state_dir)
    await kill(info.worker_pid, info.cli_pid)
    (state_dir / "locks/1.lock").write_text(json.dumps(now | noted) + "\n")
    async with make_pool(cli.agent) as pool:
        assert said(await pool.session("chat").turn("t")) == ("replied", "noted")


async def test_the_log_is_cut_back_after_a_commit_and_goes_with_its_worker(chat, cli, state_dir):
    turn = await chat.submit("question")
    cli.answer("private", await cli.begin())
    await turn
    await until(lambda: not logged_results(state_dir))
    assert not (state_dir / "locks/1.results").read_bytes().strip(b"\0")
    await chat.suspend()
    assert not (state_dir / "locks/1.results").exists()


@pytest.mark.parametrize("damaged", ["", "{}", "[1]", '{"boot": "cut sh', "\0\0\0"])
async def test_a_prompt_is_not_run_again_if_the_notes_are_damaged(
    make_pool, cli, state_dir, damaged
):
    _, info = await leave_a_turn(make_pool, cli)
    await kill(info.worker_pid, info.cli_pid)
    (state_dir / "locks/1.lock").write_text(damaged)
    async with make_pool(cli.agent) as pool:
        assert said(await pool.session("chat").turn("t")) == ("interrupted", "crashed")


async def test_an_orphans_long_answer_is_delivered_although_the_transcript_lacks_it(make_pool, cli):
    key, info = await leave_a_turn(make_pool, cli)
    cli.end(answer := "a long answer, " * 1000, key)
    await gone(info.worker_pid)
    async with make_pool(cli.agent) as pool:
        chat = pool.session("chat")
        assert said(await chat.turn("t")) == ("replied", answer)
        await cli.start(chat)
        turn = await chat.submit("next")
        cli.answer("fine", await cli.begin())
        assert (await turn).context_lost
