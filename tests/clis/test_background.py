"""Work that goes on after its turn, on each agent that has it."""

from contextlib import asynccontextmanager, suppress

import psutil
import pytest

from tests.support.contract import said
from tests.support.processes import frozen, is_alive
from tests.support.sinks import Recorder
from tests.support.waiting import in_state, until
from worker_pool import StateChanged

FOR_EVER_S = 600
UNTIL_LET_GO = "until [ -e let-go ]; do sleep 0.05; done"


@pytest.fixture(params=["demo", "claude"])
def name(request):
    return request.param


@pytest.fixture
def sink():
    return Recorder()


@pytest.fixture
def run_task(name, cwd):
    """Have a turn start a task, which outlasts that turn by about so many seconds."""

    async def run(chat, seconds, **settings):
        task = seconds if name == "demo" else f"{UNTIL_LET_GO}; sleep {seconds}"
        reply = await chat.ask(f"go {{{{background:{task}}}}}", **settings)
        assert said(reply) == ("replied", "echo: go")
        (cwd / "let-go").touch()

    return run


@pytest.fixture
def open_chat(name, make_agent, make_pool, sink):
    async def allow(request):
        return True

    @asynccontextmanager
    async def open_chat(**limits):
        async with make_pool(make_agent(name), sink=sink, approver=allow, **limits) as pool:
            yield pool, pool.session("chat")

    return open_chat


async def test_a_suspend_waits_for_the_task_and_its_report_is_delivered(open_chat, run_task, sink):
    async with open_chat() as (pool, chat):
        events = pool.events()
        await run_task(chat, 1, metadata="the prompt's")
        await chat.suspend()
        assert (await chat.wait_dormant()).exit == "clean"
        asked, report = [await turn for turn in await chat.turns()]
        await until(lambda: len(sink.ended) == 2)
        assert (report.outcome, report.metadata) == ("replied", None)
        assert sink.texts == [asked.text, report.text]
        assert asked.text == "echo: go" != report.text
        assert [entry.role for entry in await chat.history()] == ["user", "agent", "agent"]
    states = [event.state async for event in events if isinstance(event, StateChanged)]
    assert "background" in states
    assert "idle" not in states[states.index("working") : -3]


async def test_the_idle_timer_leaves_a_task_to_finish(open_chat, run_task, sink):
    async with open_chat(idle_timeout_s=0.05) as (_, chat):
        await run_task(chat, 1)
        assert (await chat.wait_dormant()).reason == "idle"
        await until(lambda: len(sink.texts) == 2)


async def test_the_chat_goes_on_while_a_task_holds_off_a_suspend(open_chat, run_task):
    async with open_chat() as (pool, chat):
        await run_task(chat, FOR_EVER_S)
        await in_state(chat, "background")
        assert await pool.sweep() == []
        assert (await chat.suspend()).outcome == "deferred"
        assert said(await chat.ask("meanwhile")) == ("replied", "echo: meanwhile")
        info = await in_state(chat, "background")
        assert (info.generation, bool(info.suspend_pending_since)) == (1, True)
        assert (await chat.suspend(force=True)).outcome == "suspended"


async def test_after_the_grace_the_task_is_ended_and_the_resume_answers_its_own_prompt(
    open_chat, run_task, sink
):
    async with open_chat(background_grace_s=0.2) as (_, chat):
        await run_task(chat, FOR_EVER_S)
        await chat.suspend()
        assert (await chat.wait_dormant()).exit == "clean"
        turn = await chat.submit("{{say:its own}}")
        await turn.deliveries()
        assert sink.texts == ["echo: go", "its own"]
        await in_state(chat, "idle")


async def test_prompts_that_cross_a_tasks_report_each_get_their_own_reply(
    open_chat, run_task, sink
):
    async with open_chat() as (_, chat):
        await run_task(chat, 0.5)
        turns = [await chat.submit(f"number {n} {{{{slow:0.3}}}}") for n in range(4)]
        assert [(await turn).text for turn in turns] == [f"echo: number {n}" for n in range(4)]
        await in_state(chat, "idle")
        replies = [(await turn).text for turn in await chat.turns()]
        await until(lambda: len(sink.ended) == len(replies))
        assert sorted(sink.texts) == sorted(set(replies))


@pytest.mark.parametrize("name", ["claude"])
async def test_a_prompt_that_arrives_together_with_a_report_owns_its_reply(
    open_chat, run_task, sink
):
    async with open_chat() as (_, chat):
        await run_task(chat, FOR_EVER_S)
        cli = psutil.Process((await chat.info()).cli_pid)
        sleeper = await until(lambda: long_sleeper(cli))
        with frozen(cli.pid):
            turn = await chat.submit("mine")
            sleeper.terminate()
            await until(lambda: not any(is_alive(child.pid) for child in cli.children()))
        assert said(await turn) == ("replied", "echo: mine")
        await in_state(chat, "idle")
        await turn.deliveries()
        assert sink.texts.count("echo: mine") == 1


def long_sleeper(cli):
    for child in cli.children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            if child.cmdline() == ["sleep", str(FOR_EVER_S)]:
                return child
    return None


async def test_a_task_outlives_a_detach_and_its_report_is_delivered(open_chat, run_task, sink):
    async with open_chat(on_exit="detach") as (_, chat):
        await run_task(chat, 1)
    async with open_chat():
        await until(lambda: len({message.handle for message in sink.offered}) == 2)


async def test_a_prompt_does_not_wait_for_an_orphans_task(open_chat, run_task):
    async with open_chat(on_exit="detach") as (_, chat):
        await run_task(chat, FOR_EVER_S)
        orphan = await in_state(chat, "background")
    async with open_chat() as (_, chat):
        await in_state(chat, "background")
        assert is_alive(orphan.cli_pid)
        assert said(await chat.ask("next")) == ("replied", "echo: next")
        assert not is_alive(orphan.cli_pid)


async def test_an_orphan_waits_for_its_task_only_so_long(make_pool):
    async with make_pool(on_exit="detach", background_grace_s=0.2) as pool:
        await pool.session("chat").ask(f"{{{{background:{FOR_EVER_S}}}}}")
        orphan = await in_state(pool.session("chat"), "background")
    await until(lambda: not is_alive(orphan.worker_pid))
