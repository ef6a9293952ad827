"""The contract across generations, which every agent keeps.

A start of some CLIs takes seconds, so similar cases follow each other in one conversation.
"""

import os
import signal
from pathlib import Path

import pytest

import bridge
from tests.support.abilities import ABILITIES
from tests.support.contract import AGENTS, said, unread_acp_answers
from tests.support.faults import gone, wrapped
from tests.support.processes import freeze, frozen, is_alive
from tests.support.waiting import in_state, speaking, until

SETTINGS = (".claude/settings.json", ".codex/config.toml", ".pi/agent/settings.json")


@pytest.fixture(params=AGENTS)
def name(request):
    return request.param


@pytest.fixture
async def chat(name, make_agent, make_pool):
    async with make_pool(make_agent(name)) as pool:
        yield pool.session("chat")


def answers_on_disk(path, name):
    if ABILITIES[name].history:
        return unread_acp_answers(path)
    return [turn.text for turn in bridge.read_turns(path, ABILITIES[name].format)]


async def test_a_suspend_before_any_prompt_loses_nothing_and_a_2_mb_answer_is_whole(chat):
    await chat.wake()
    assert (await chat.suspend()).outcome == "suspended"
    reply = await chat.ask("end {{big:2048}}")
    assert (reply.outcome, reply.context_lost) == ("replied", False)
    is_whole = reply.text == "0123456789abcde\n" * 64 * 2048 + "echo: end"
    assert is_whole


async def test_a_suspend_waits_for_the_turn_and_the_resume_has_its_context(chat, name):
    await chat.wake()
    info = await chat.info()
    with frozen(info.cli_pid):
        turn = await chat.submit("remember me")
        assert (await chat.suspend()).outcome == "deferred"
    assert said(await turn) == ("replied", "echo: remember me")
    retirement = await chat.wait_dormant()
    assert (retirement.exit, is_alive(info.cli_pid)) == ("clean", False)

    reply = await chat.ask("{{recall}}")
    assert (reply.text, reply.context_lost) == ("remember me", False)
    if ABILITIES[name].reports_usage:
        assert (reply.usage.input_tokens, reply.usage.output_tokens) == (10, 5)
    assert (await chat.info()).generation == 2


async def test_a_kill_in_mid_turn_interrupts_it_and_it_is_not_run_again(chat, model):
    await chat.ask("remember me")
    for victim in ("cli_pid", "worker_pid"):
        turn = await chat.submit(f"cut short with the {victim} {{{{slow:10}}}}")
        await speaking(turn)
        info = await chat.info()
        os.kill(getattr(info, victim), signal.SIGKILL)
        assert said(await turn) == ("interrupted", "crashed"), victim
        assert not is_alive(info.cli_pid), victim

        reply = await chat.ask("{{recall}}")
        assert (reply.text.splitlines()[0], reply.context_lost) == ("remember me", False), victim
        assert sum(f"with the {victim}" in one.prompts[-1] for one in model.requests) <= 1
    assert len(await chat.turns()) == 5


async def test_a_reply_that_the_cli_finished_survives_its_worker(chat, name):
    await chat.ask("before")
    turn = await chat.submit("finished unseen {{slow:1}}")
    info = await chat.info()
    await speaking(turn)
    freeze(info.worker_pid)
    await until(lambda: "echo: finished unseen" in answers_on_disk(info.transcript_path, name))
    if name == "codex":  # Its usage comes in a later row than its answer.
        await until(lambda: Path(info.transcript_path).read_text().count('"task_complete"') == 2)
    os.kill(info.worker_pid, signal.SIGKILL)
    reply = await turn
    assert said(reply) == ("replied", "echo: finished unseen")
    assert not ABILITIES[name].reports_usage or reply.usage.output_tokens == 5
    await in_state(chat, "dormant")
    texts = [entry.text for entry in await chat.history() if entry.role == "agent"]
    assert texts == ["echo: before", "echo: finished unseen"]


async def test_a_lost_or_emptied_transcript_gives_one_fresh_start(chat, name):
    await chat.ask("walnut")
    prompts = ["walnut"]
    for damage in (Path.unlink, lambda path: path.write_text("")):
        await chat.suspend()
        info, history = await chat.info(), ABILITIES[name].history
        paths = list(Path(info.home).glob(history)) if history else [Path(info.transcript_path)]
        for path in filter(Path.is_file, paths):
            damage(path)
        for is_lost in (True, False):  # The pool tells the model its history, once.
            reply = await chat.ask("{{recall}}")
            assert (reply.text, reply.context_lost) == ("\n".join(prompts), is_lost), damage
            prompts.append("{{recall}}")


async def test_a_torn_last_line_costs_no_context_and_the_settings_stay(chat, home):
    (home / ".claude").mkdir(parents=True, exist_ok=True)
    (home / SETTINGS[0]).write_text('{"includeCoAuthoredBy":   false}')

    def settings():
        return {file: (home / file).read_bytes() for file in SETTINGS if (home / file).exists()}

    before = settings()
    await chat.ask("one")
    await chat.suspend()
    with open((await chat.info()).transcript_path, "a") as file:
        file.write('{"type":"message","id":"to')
    assert said(await chat.ask("two")) == ("replied", "echo: two")
    await chat.suspend()
    assert said(await chat.ask("{{recall}}")) == ("replied", "one\ntwo")
    await chat.close()
    assert settings() == before


async def test_an_orphan_that_is_cut_off_says_why(name, make_agent, make_pool):
    agent = make_agent(name)
    # With SIGTERM ignored, the demo agent has time to answer the interrupt, as a real CLI may.
    if name == "demo":
        agent = make_agent(name, command=wrapped("trap '' TERM; exec \"$@\""))
    async with make_pool(agent, on_exit="detach", orphan_grace_s=0) as pool:
        await speaking(await pool.session("chat").submit("cut short {{slow:10}}", turn_id="t"))
        left = await pool.session("chat").info()
    await gone(left.worker_pid, left.cli_pid)
    async with make_pool(agent) as pool:
        reply = await pool.session("chat").turn("t")
    assert said(reply) == ("interrupted", "timeout")
    assert "orphan_grace_s" in reply.error.message
