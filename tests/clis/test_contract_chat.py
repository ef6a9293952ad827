"""The contract for what people do in a chat. An agent's cases share one live session."""

import asyncio
import re
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
import pytest_asyncio

from tests.support.abilities import ABILITIES, QUESTION
from tests.support.contract import AGENTS, live_session, said
from tests.support.contract_bot import (
    PNG,
    ContractBot,
    arguments_of,
    asks_the_question,
    has_image,
    held_turn,
    steer_written,
)
from tests.support.delivery import files_with
from tests.support.waiting import in_state, speaking, until
from worker_pool import Allow, Deny

pytestmark = pytest.mark.asyncio(loop_scope="module")


class ScriptedBot(ContractBot):
    """Its approver gives the `verdicts` that the test has queued, before any of its own."""

    def __init__(self):
        self.calls, self.verdicts = [], []
        super().__init__(self.calls.append)

    async def approve(self, request):
        if not self.verdicts:
            return await super().approve(request)
        self.calls.append(("approve", request))
        return self.verdicts.pop(0)

    def got(self, method, turn=None):
        return arguments_of(self.calls, method, turn and turn.id)


@pytest_asyncio.fixture(scope="module", loop_scope="module", params=AGENTS)
async def shared(request, tmp_path_factory):
    bot, folder = ScriptedBot(), tmp_path_factory.mktemp("chat")
    settings = {"args": ABILITIES[request.param].args, "sink": bot, "approver": bot.approve}
    async with live_session(request.param, folder, **settings) as live:
        yield live, bot


@pytest.fixture
def bot(shared):
    shared[1].calls.clear()
    shared[1].verdicts.clear()
    return shared[1]


@pytest_asyncio.fixture(loop_scope="module")
async def live(shared, bot):
    """After each case, the next prompt must get its own reply, with nothing left over in it."""
    live = shared[0]
    live.model.requests.clear()
    yield live
    turn = await live.chat.submit("and now")
    assert (*said(await turn), (await turn).context_lost) == ("replied", "echo: and now", False)
    await turn.deliveries()


async def test_an_image_is_seen_and_any_other_file_is_read_with_no_approval(live, bot):
    files = [("photo.png", PNG), ("notes.txt", b"the notes say walrus")]
    reply = await live.chat.ask("see these {{files}}", files=files)
    assert reply.outcome == "replied"
    if not live.can.has_model:
        assert reply.text == f"photo.png: {len(PNG)} bytes, image\nnotes.txt: 20 bytes"
        return
    assert has_image(live.model.requests[-1]) == live.can.sees_images
    path = re.search(r"/[\w/.-]+/notes\.txt", await live.context())[0]
    await live.chat.ask(live.can.read(path))
    assert "the notes say walrus" in await live.context()
    assert bot.got("approve") == []


async def test_a_file_needs_no_text_and_a_false_image_harms_no_later_turn(live):
    reply = await live.chat.ask("", files=[("broken.png", b"this is no image")])
    assert reply.outcome == "replied"
    assert "broken.png" in await live.context()


async def test_the_agent_sends_a_file_before_its_reply(live, bot):
    live.needs("has_model")
    (live.cwd / "chart.png").write_bytes(PNG)
    sending = live.can.needs_approval("worker-pool send --file chart.png 'Here it is.'")
    turn = await live.chat.submit(f"draw {sending}")
    assert [delivery.status for delivery in await turn.deliveries()] == ["sent"] * 3
    assert [name for name, _ in bot.calls if "send" in name] == ["send", "send_file", "send"]
    ((message, data),) = bot.got("send_file")
    assert (message.file.name, message.file.media_type, data) == ("chart.png", "image/png", PNG)
    assert (message.turn_id, message.kind) == (turn.id, "interim")


async def test_the_host_sends_a_file_during_a_turn(live, bot):
    async with held_turn(live) as turn:
        (delivery,) = await live.chat.send(files=[("report.txt", b"figures")])
    assert (delivery.status, bot.got("send_file")[0][1]) == ("sent", b"figures")
    assert said(await turn) == ("replied", "echo: held")


async def test_the_model_is_told_why_a_call_was_denied(live, bot):
    live.needs("asking_directive")
    bot.verdicts.append(Deny("not on a Friday"))
    reply = await live.chat.ask(live.can.create("denied"))
    assert reply.outcome == live.can.after_denial[0]
    assert ("not on a Friday" in await live.context()) == live.can.passes_reason
    assert not (live.cwd / "denied").exists()


async def test_a_remembered_approval_covers_the_same_call_and_no_other(live, bot):
    live.needs("asking_directive")
    bot.verdicts += [Allow(remember=True), False]
    for _ in range(2):
        assert said(await live.chat.ask(live.can.create("same"))) == ("replied", "echo: go")
        if live.can.has_model:
            (live.cwd / "same").unlink()
    assert len(bot.got("approve")) == 1
    await live.chat.ask(live.can.create("other"))
    assert len(bot.got("approve")) == 2
    assert not (live.cwd / "other").exists()


@pytest.mark.parametrize("answer", ["blue", "a shade of mauve"])
async def test_the_answer_to_a_question_reaches_the_model(live, bot, answer):
    live.needs("question")
    if answer != "blue":
        live.needs("takes_free_text")
    before = (await live.transcript()).count(answer) if await live.chat.info() else 0
    bot.verdicts.append(Allow(answers={QUESTION: answer}))
    reply = await live.chat.ask(f"choose {live.can.question}")
    (request,) = bot.got("approve")
    assert asks_the_question(request) and QUESTION in request.summary
    if live.can.has_model:
        asked, answered = live.model.requests[-2:]
        in_the_call = live.can.question.count(answer)
        assert answered.body.count(answer) > asked.body.count(answer) + in_the_call
        assert said(reply) == ("replied", "echo: choose")
    else:
        assert said(reply) == ("replied", f"answer: {answer}")
    assert live.can.history or (await live.transcript()).count(answer) > before


async def test_a_question_that_is_refused_does_not_hold_the_turn(live, bot):
    live.needs("question")
    bot.verdicts.append(False)
    assert (await live.chat.ask(f"choose {live.can.question}")).outcome == "replied"


async def test_a_preview_grows_and_then_becomes_the_reply(live, bot):
    turn = await live.chat.submit("one word after another {{slow:1}}")
    (delivery,) = await turn.deliveries()
    first, *later = bot.got("preview", turn)
    (message,) = bot.got("send", turn)
    assert first.platform_id is None
    assert {preview.platform_id for preview in later} == {message.replaces, delivery.platform_id}
    assert all(message.text.startswith(preview.text.strip()) for preview in [first, *later])
    assert len(first.text) < len(later[-1].text)
    assert bot.got("discard_preview", turn) == []


async def test_a_preview_names_the_tool_and_is_discarded_if_no_reply_comes(live, bot):
    async with held_turn(live) as turn:
        await until(lambda: any(preview.tool for preview in bot.got("preview", turn)))
        await turn.cancel()
        assert said(await turn) == ("interrupted", "stopped")
    assert (await until(lambda: bot.got("discard_preview", turn)))[0].platform_id
    assert bot.got("send", turn) == []


async def test_a_burst_of_prompts_runs_as_one_turn(live, bot):
    async with held_turn(live):
        burst = [await live.chat.submit(word, when_busy="merge") for word in ("ant", "bee", "cod")]
    *carried, reply = [await turn for turn in burst]
    assert [(*said(one), one.merged_into) for one in carried] == [("merged", "", burst[2].id)] * 2
    assert reply.text.split() == ["echo:", "ant", "bee", "cod"]
    await burst[2].deliveries()
    assert [len(bot.got("send", turn)) for turn in burst] == [0, 0, 1]


async def test_a_steer_joins_the_turn_while_a_tool_runs(live):
    async with held_turn(live) as turn:
        steer = await live.chat.submit("also the heron", when_busy="steer")
        if live.can.steers:
            await steer_written(live)
    reply, steered = await turn, await steer
    assert reply.outcome == "replied"
    if live.can.steers:
        assert (*said(steered), steered.merged_into) == ("merged", "", turn.id)
    else:
        assert said(steered) == ("replied", "echo: also the heron")
    assert (await live.context()).count("also the heron") == 1


async def test_a_steer_during_the_last_text_cuts_nothing_and_runs_next(live):
    turn = await live.chat.submit("the whole answer {{slow:0.5}}")
    await speaking(turn)
    steer = await live.chat.submit("too late", when_busy="steer")
    assert said(await turn) == ("replied", "echo: the whole answer")
    assert said(await steer) == ("replied", "echo: too late")


async def test_a_steer_whose_turn_is_cancelled_is_neither_lost_nor_run_twice(live):
    async with held_turn(live) as turn:
        steer = await live.chat.submit("{{say:noted}} the ibis", when_busy="steer")
        if live.can.steers:
            await steer_written(live)
        await turn.cancel()
        assert said(await turn) == ("interrupted", "stopped")
    outcome = (await steer).outcome
    await live.chat.ask("what was said?")
    # A CLI that can't say whether it dropped the steer leaves it `interrupted`.
    times_heard = {"replied": [1], "merged": [1], "interrupted": [0, 1]}[outcome]
    assert (await live.context()).count("the ibis") in times_heard


async def test_cancel_ends_one_turn_and_no_other(live):
    async with held_turn(live) as held:
        unwanted, wanted = [await live.chat.submit(text) for text in ("the newt", "the owl")]
        await unwanted.cancel()
        assert said(await unwanted) == ("interrupted", "stopped")
    assert said(await held) == ("replied", "echo: held")
    await held.cancel()
    assert said(await wanted) == ("replied", "echo: the owl")
    assert "the newt" not in await live.context()


async def test_a_scheduled_prompt_waits_for_its_time_and_blocks_no_other(live):
    far = await live.chat.submit("next year", not_before=datetime.now(UTC) + timedelta(days=365))
    when = datetime.now(UTC) + timedelta(seconds=0.5)
    near, now = await live.chat.submit("soon", not_before=when), await live.chat.submit("now")
    assert [reply.text for reply in await asyncio.gather(near, now)] == ["echo: soon", "echo: now"]
    assert datetime.now(UTC) >= when
    await in_state(live.chat, "idle")
    await far.cancel()
    assert said(await far) == ("interrupted", "stopped")
    assert "next year" not in await live.context()


async def test_a_compaction_is_a_silent_turn(live, bot):
    await live.chat.ask("something to sum up {{big:100}}")
    mark, before = live.can.compaction_mark, await live.transcript()
    (live.cwd / "secret.txt").write_text("the file's contents")
    turn = await live.chat.compact(focus="keep @secret.txt")
    reply = await turn
    if mark:
        assert said(reply) == ("silent", "")
        assert (await live.transcript()).count(mark) == before.count(mark) + 1
    else:
        assert (reply.outcome, "compact" in reply.error.message) == ("failed", True)
    assert (await turn.deliveries(), bot.got("preview", turn)) == ([], [])
    assert "the file's contents" not in await live.transcript()


async def test_a_sessions_usage_is_the_sum_of_its_turns(live):
    live.needs("reports_usage")
    await live.chat.ask("one more")
    usages = [(await turn).usage for turn in await live.chat.turns()]
    total = (await live.chat.info()).usage
    assert total.output_tokens == sum(usage.output_tokens for usage in usages if usage) > 0


async def test_files_and_approvals_outlast_a_suspend_and_delete_erases_the_files(live, bot):
    await live.chat.ask("keep {{say:kept}}", files=[("kept.png", PNG), ("kept.txt", b"pelican")])
    path = Path(re.search(r"/[\w/.-]+/kept\.txt", await live.context())[0])
    await live.chat.ask(live.can.create("always"))
    asked = len(bot.got("approve"))
    await live.chat.suspend()
    await live.chat.wait_dormant()
    assert said(await live.chat.ask(live.can.create("always"))) == ("replied", "echo: go")
    assert len(bot.got("approve")) == asked == bool(live.can.asking_directive)
    assert path.read_bytes() == b"pelican"
    if live.can.has_model:
        assert has_image(live.model.requests[-1]) == live.can.keeps_images
    await live.chat.delete()
    assert files_with("pelican", live.state_dir) == files_with("IHDR", live.state_dir) == []
