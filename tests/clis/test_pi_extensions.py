"""A turn of pi ends once, with all its answers, whatever an extension does to it."""

from pathlib import Path

import pytest
import pytest_asyncio

from tests.support.contract import ManualApprover, live_session, mocked_agent, said
from tests.support.faults import gone
from tests.support.sinks import Recorder
from tests.support.waiting import in_state, speaking, until
from worker_pool import Pool

pytestmark = pytest.mark.asyncio(loop_scope="module")

EXTENSION = Path(__file__).parents[1] / "support/pi_habits.ts"


@pytest.fixture(scope="module")
def approver():
    return ManualApprover()


@pytest.fixture(scope="module")
def sink():
    return Recorder()


@pytest_asyncio.fixture(scope="module", loop_scope="module", params=["pi"])
async def shared(request, tmp_path_factory, approver, sink):
    folder, args = tmp_path_factory.mktemp("extensions"), ["-e", EXTENSION]
    async with live_session(request.param, folder, args=args, approver=approver, sink=sink) as live:
        yield live


@pytest_asyncio.fixture(loop_scope="module")
async def chat(shared, sink):
    """After each case, the next prompt must get its own reply, and nothing may be sent twice."""
    sink.sent.clear()
    yield shared.chat
    assert said(await shared.chat.ask("and now")) == ("replied", "echo: and now")
    await until(lambda: "echo: and now" in sink.texts)
    assert len(set(sink.texts)) == len(sink.texts)


async def test_a_prompt_that_an_extension_handles_ends_silent(chat):
    assert said(await chat.ask("handled")) == ("silent", "")


async def test_a_prompt_that_an_extension_rewrites_still_gets_the_reply(chat):
    assert said(await chat.ask("rewrite")) == ("replied", "echo: rewritten")


async def test_a_prompt_runs_no_command_of_an_extension(chat):
    assert said(await chat.ask("/boom")) == ("replied", "echo: /boom")


async def test_an_extension_that_throws_or_warns_is_logged(chat, caplog):
    assert said(await chat.ask("throw")) == ("replied", "echo: throw")
    assert "pi_habits.ts failed on input" in caplog.text
    assert said(await chat.ask("warn")) == ("replied", "echo: warn")
    assert "The server is down." in caplog.text


async def test_every_answer_of_a_turn_is_in_its_reply(chat):
    assert said(await chat.ask("two {{twice:one}}")) == ("replied", "one\n\necho: two")
    assert said(await chat.ask("follow")) == ("replied", "echo: follow\n\necho: followed")


async def test_a_turn_that_an_extension_starts_by_itself_is_delivered(chat, sink):
    assert said(await chat.ask("later")) == ("replied", "echo: later")
    await until(lambda: "echo: again" in sink.texts)
    assert sink.texts == ["echo: later", "echo: reminder", "echo: again"]


async def test_a_dialog_that_times_out_in_pi_is_withdrawn(chat, approver):
    turn = await chat.submit("hurry")
    request, verdict = await approver.next_call()
    assert request.summary == "confirm: Sure? Be quick."
    assert said(await turn) == ("replied", "echo: sure: false")
    await until(verdict.cancelled)


async def test_an_interrupt_ends_a_turn_whose_dialog_is_open_before_it_began(chat, approver):
    before = await chat.info()
    turn = await chat.submit("name")
    _, verdict = await approver.next_call()
    await chat.interrupt()
    assert said(await turn) == ("interrupted", "stopped")
    await until(verdict.cancelled)
    assert (await chat.info()).cli_pid == before.cli_pid


async def test_each_answer_that_an_extension_asks_for_is_sent_once_after_a_detach(tmp_path):
    sink = Recorder()
    with mocked_agent("pi", tmp_path, args=["-e", EXTENSION]) as (agent, _):
        pool = Pool(agent, state_dir=tmp_path / "state", sink=sink, on_exit="detach")
        async with pool:
            chat = pool.session("chat", cwd=tmp_path / "work")
            await speaking(await chat.submit("second {{slow:1}}"))
            orphan = (await chat.info()).worker_pid
        await gone(orphan)
        async with pool:
            await (chat := pool.session("chat")).ask("own")
            await in_state(chat, "idle")
            orphan = (await in_state(chat, "working")).worker_pid
        await gone(orphan)
        async with pool:
            await (await pool.session("chat").submit("last")).deliveries()
            await pool.session("chat").suspend()
    replies = ["echo: second\n\necho: and more", "echo: own", "echo: its own", "echo: last"]
    assert sink.texts == replies
