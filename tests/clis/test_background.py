"""Work that goes on after its turn, on each agent that has it."""

from contextlib import asynccontextmanager

import pytest

from tests.support.contract import said
from tests.support.sinks import Recorder
from tests.support.waiting import in_state, until
from worker_pool import StateChanged

FOR_EVER_S = 600


@pytest.fixture(params=["demo", "claude"])
def name(request):
    return request.param


@pytest.fixture
def sink():
    return Recorder()


@pytest.fixture
def task(name):
    """A prompt that starts a task of so many seconds."""
    return lambda seconds: f"go {{{{background:{'sleep ' * (name == 'claude')}{seconds}}}}}"


@pytest.fixture
def open_chat(name, make_agent, make_pool, sink):
    @asynccontextmanager
    async def open_chat(**limits):
        async with make_pool(make_agent(name), sink=sink, **limits) as pool:
            yield pool, pool.session("chat")

    return open_chat


async def test_a_suspend_waits_for_the_task_and_its_report_is_delivered(open_chat, task, sink):
    async with open_chat() as (pool, chat):
        events = pool.events()
        await chat.submit(task(1), metadata="the prompt's")
        assert (await chat.suspend()).outcome == "deferred"
        assert (await chat.wait_dormant()).exit == "clean"
        asked, report = [await turn for turn in await chat.turns()]
        await until(lambda: len(sink.ended) == 2)
        assert (report.outcome, report.metadata) == ("replied", None)
        assert sink.texts == [asked.text, report.text]
        assert asked.text == "echo: go" != report.text
        assert [entry.role for entry in await chat.history()] == ["user", "agent", "agent"]
    states = [event.state async for event in events if isinstance(event, StateChanged)]
    assert "idle" not in states[states.index("working") : -3]


async def test_the_idle_timer_leaves_a_task_to_finish(open_chat, task, sink):
    async with open_chat(idle_timeout_s=0.05) as (_, chat):
        await chat.ask(task(1))
        assert (await chat.wait_dormant()).reason == "idle"
        await until(lambda: len(sink.texts) == 2)


async def test_the_chat_goes_on_while_a_task_holds_off_a_suspend(open_chat, task):
    async with open_chat() as (pool, chat):
        await chat.ask(task(FOR_EVER_S))
        await in_state(chat, "background")
        assert await pool.sweep() == []
        assert (await chat.suspend()).outcome == "deferred"
        assert said(await chat.ask("meanwhile")) == ("replied", "echo: meanwhile")
        info = await in_state(chat, "background")
        assert (info.generation, bool(info.suspend_pending_since)) == (1, True)
        assert (await chat.suspend(force=True)).outcome == "suspended"


async def test_after_the_grace_the_task_is_ended_and_the_resume_answers_its_own_prompt(
    open_chat, task, sink
):
    async with open_chat(background_grace_s=0.2) as (_, chat):
        await chat.ask(task(FOR_EVER_S))
        await chat.suspend()
        assert (await chat.wait_dormant()).exit == "clean"
        turn = await chat.submit("{{say:its own}}")
        await turn.deliveries()
        assert sink.texts == ["echo: go", "its own"]
        await in_state(chat, "idle")


async def test_prompts_that_cross_a_tasks_report_each_get_their_own_reply(open_chat, task, sink):
    async with open_chat() as (_, chat):
        await chat.ask(task(0.5))
        turns = [await chat.submit(f"number {n} {{{{slow:0.3}}}}") for n in range(4)]
        assert [(await turn).text for turn in turns] == [f"echo: number {n}" for n in range(4)]
        await in_state(chat, "idle")
        replies = [(await turn).text for turn in await chat.turns()]
        await until(lambda: len(sink.ended) == len(replies))
        assert sorted(sink.texts) == sorted(set(replies))
