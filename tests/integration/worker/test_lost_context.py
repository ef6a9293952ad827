"""A conversation is never given up on a guess, and `context_lost` tells of any missing turn."""

import asyncio
import json
from datetime import UTC, datetime
from pathlib import Path

import pytest

from tests.support.contract import said
from tests.support.faults import kill, logged_results, wrapped
from tests.support.processes import freeze
from tests.support.waiting import in_state, until
from worker_pool import Demo


async def ask(chat, cli, answer):
    turn = await chat.submit("question")
    cli.answer(answer, await cli.begin())
    return await turn


def now():
    return datetime.now(UTC).isoformat()


async def resume(chat, cli):
    await chat.suspend()
    await cli.start(chat)


async def test_a_resume_that_fails_for_another_reason_keeps_the_conversation(make_pool, cwd):
    agent = Demo(command=wrapped('[ -e broken ] && echo "MCP server failed" >&2 && exit 1; "$@"'))
    async with make_pool(agent) as pool:
        chat = pool.session("chat")
        await chat.ask("remember me")
        await chat.suspend()
        (cwd / "broken").touch()
        failed = await chat.ask("lost")
        assert said(failed) == ("failed", "start_failed")
        assert "MCP server failed" in failed.error.message
        (cwd / "broken").unlink()
        reply = await chat.ask("{{recall}}")
        assert (reply.text, reply.context_lost) == ("remember me", False)


@pytest.mark.parametrize("rows_are_only_late", [False, True])
async def test_a_turn_that_the_cli_could_not_write_is_lost_context(
    chat, cli, caplog, rows_are_only_late
):
    await ask(chat, cli, "first")
    turn = await chat.submit("question")
    prompt = await cli.read()
    row = cli.announce("unsaved")
    cli.end("unsaved", prompt["uuid"])
    assert said(await turn) == ("replied", "unsaved")
    if rows_are_only_late:
        cli.write(prompt, row)
    assert not (await ask(chat, cli, "third")).context_lost
    await resume(chat, cli)
    assert (await ask(chat, cli, "fourth")).context_lost is not rows_are_only_late
    assert ("could not write to it" in caplog.text) is not rows_are_only_late
    await resume(chat, cli)
    assert not (await ask(chat, cli, "fifth")).context_lost


@pytest.mark.parametrize("is_killed", [False, True])
async def test_an_answer_whose_prompt_a_full_disk_tore_is_the_reply(chat, cli, all_sent, is_killed):
    await ask(chat, cli, "first")
    turn, worker = await chat.submit("question"), (await chat.info()).worker_pid
    prompt = await cli.read()
    with cli.path.open("a") as file:
        file.write(json.dumps(prompt)[:20] + "\n")
    cli.write(cli.announce("whole") | {"timestamp": now()})
    if is_killed:
        await kill(worker)
    else:
        cli.end("whole", prompt["uuid"])
    assert said(await turn) == ("replied", "whole")
    await resume(chat, cli)
    assert (await ask(chat, cli, "third")).context_lost
    assert await all_sent() == ["first", "whole", "third"]


@pytest.mark.parametrize("row_comes", [False, True])
async def test_an_answer_that_waits_for_its_row_survives_its_worker(
    chat, cli, state_dir, row_comes
):
    answer, worker = "unsaved " * 2000 + "end", (await chat.info()).worker_pid
    turn = await chat.submit("question")
    key, row = await cli.begin(), cli.announce(answer)
    cli.end(answer, key)
    await until(lambda: logged_results(state_dir))
    freeze(worker)
    cli.write(*[row] * row_comes)
    await kill(worker)
    assert said(await turn) == ("replied", answer)
    await resume(chat, cli)
    assert (await ask(chat, cli, "next")).context_lost is not row_comes
    assert len(await chat.turns()) == 2


async def test_a_cli_that_keeps_no_transcript_loses_its_context_aloud(chat, cli, caplog):
    turn = await chat.submit("question")
    cli.end("unsaved", (await cli.read())["uuid"])
    await turn
    await kill((await chat.info()).worker_pid)
    await in_state(chat, "dormant")
    waking = asyncio.create_task(chat.wake())
    await cli.deny_conversation()
    await cli.start(chat)
    await waking
    assert (await ask(chat, cli, "afresh")).context_lost
    assert "says that it no longer has it" in caplog.text


def without_the_last_turn(lines):
    return lines[:2]


def without_the_first_turn(lines):
    return lines[2:]


def without_a_middle_turn(lines):
    return lines[:2] + lines[4:]


def without_the_last_answer(lines):
    return lines[:-1]


def in_another_layout(lines):
    return [json.dumps(json.loads(line), separators=(",", ":")) + "\n" for line in lines]


@pytest.mark.parametrize(
    "edit",
    [
        without_the_last_turn,
        without_the_first_turn,
        without_a_middle_turn,
        without_the_last_answer,
        in_another_layout,
    ],
)
async def test_a_rewritten_transcript_loses_context_only_if_it_loses_turns(
    chat, cli, all_sent, edit
):
    for answer in ("first", "second", "third"):
        await ask(chat, cli, answer)
    await chat.suspend()
    # This writes in place, so the state folder's link is changed too.
    cli.path.write_text("".join(edit(cli.path.read_text().splitlines(keepends=True))))
    await cli.start(chat)
    assert (await ask(chat, cli, "fourth")).context_lost is (edit is not in_another_layout)
    assert await all_sent() == ["first", "second", "third", "fourth"]


async def test_a_transcript_that_is_deleted_under_a_live_cli_is_lost_context(chat, cli):
    await ask(chat, cli, "first")
    cli.path.unlink()
    assert (await ask(chat, cli, "second")).text == "second"
    await resume(chat, cli)
    assert (await ask(chat, cli, "third")).context_lost


async def test_a_loss_waits_for_the_next_reply_through_a_start_with_no_turn(make_pool):
    async with make_pool() as pool:
        await (chat := pool.session("chat")).ask("forgotten")
        await chat.suspend()
        Path((await chat.info()).transcript_path).unlink()
        await chat.wake()
    async with make_pool() as pool:
        assert (await pool.session("chat").ask("hello")).context_lost
