"""The contract for one turn, which every agent keeps. An agent's cases share one live session."""

import time

import pytest
import pytest_asyncio

from tests.support.contract import AGENTS, live_session, said, shown
from tests.support.real_clis import is_old_codex
from tests.support.waiting import in_state, speaking

pytestmark = pytest.mark.asyncio(loop_scope="module")


@pytest_asyncio.fixture(scope="module", loop_scope="module", params=AGENTS)
async def shared(request, tmp_path_factory):
    async with live_session(request.param, tmp_path_factory.mktemp("contract")) as live:
        await live.chat.wake()
        yield live


@pytest_asyncio.fixture(loop_scope="module")
async def live(shared):
    """After each case, the same CLI must answer the next prompt with that prompt's own reply."""
    before = await shared.chat.info()
    shared.model.requests.clear()
    shared.may_restart = False
    yield shared
    # Hermes joins an unanswered prompt to the next, whose own directive must then come last.
    assert said(await shared.chat.ask("and now {{slow:0}}")) == ("replied", "echo: and now")
    assert shared.may_restart or (await shared.chat.info()).cli_pid == before.cli_pid


async def test_a_prompt_gets_its_answer(live):
    reply = await live.chat.ask("hello")
    assert (reply.outcome, reply.text, reply.error) == ("replied", "echo: hello", None)
    assert not reply.context_lost


async def test_the_narration_of_a_tool_call_is_streamed_but_is_not_the_reply(live):
    turn = await live.chat.submit("look {{tool:echo hi}}")
    progress = [step async for step in turn.stream()]
    call = [step.kind for step in progress].index("tool")
    assert shown(progress[:call]) == "Let me check."
    assert shown(progress) == (await turn).text == "echo: look"


async def test_thinking_is_neither_streamed_nor_in_the_reply(live):
    turn = await live.chat.submit("hard one {{think}}")
    assert "".join([step.text async for step in turn.stream()]) == "echo: hard one"
    assert said(await turn) == ("replied", "echo: hard one")


async def test_text_is_streamed_in_pieces_that_add_up_to_the_reply(live):
    turn = await live.chat.submit("one piece at a time {{slow:0.5}}")
    progress = [step async for step in turn.stream()]
    assert len(progress) > 1
    assert "".join(step.text for step in progress) == "echo: one piece at a time"


async def test_an_empty_answer_is_silent(live):
    live.may_restart = "empty" in live.can.restarts_after
    assert said(await live.chat.ask("{{empty}}")) == live.can.exceptions.get(
        "empty", ("silent", "")
    )


@pytest.mark.parametrize("text", ["你好，世界 👩‍👩‍👧 🎉", 'a\u2028b\u2029c\x85d\r\ne \\n "f"'])
async def test_any_text_goes_there_and_back_exactly(live, text):
    assert said(await live.chat.ask(text)) == ("replied", f"echo: {text}")


async def test_a_lone_surrogate_is_replaced(live):
    live.may_restart = "lone surrogate" in live.can.restarts_after
    reply = await live.chat.ask(r"{{say:half \ud83d, whole \ud83d\ude00}}")
    usual = ("replied", "half \ufffd, whole 😀")
    assert said(reply) == live.can.exceptions.get("lone surrogate", usual)


async def test_an_answer_that_stops_at_max_tokens_is_joined_to_its_continuation(live):
    reply = await live.chat.ask("the rest {{cutoff}}")
    usual = ("replied", "first half, echo: the rest")
    expected = [live.can.exceptions.get("max tokens", usual)]
    if is_old_codex(live.name):
        expected.append(("replied", "echo: the rest"))
    assert said(reply) in expected
    assert reply.truncated == (not reply.text.endswith(usual[1]) and live.can.marks_truncation)


async def test_an_answer_that_never_gets_past_max_tokens_is_marked(live):
    live.needs("has_model")
    live.needs("marks_truncation")
    reply = await live.chat.ask("{{endless:more }}")
    assert (reply.outcome, set(reply.text.split()), reply.truncated) == ("replied", {"more"}, True)
    reply = await live.chat.ask("{{endless:}}")
    assert (said(reply), reply.truncated) == (("failed", "api"), True)


async def test_text_before_a_broken_stream_stays_only_if_the_model_is_asked_for_the_rest(live):
    live.needs("has_model")
    live.may_restart = "broken stream" in live.can.restarts_after
    reply = await live.chat.ask("whole {{torn}}")
    assert said(reply) == live.can.exceptions.get("broken stream", ("replied", "echo: whole"))
    if "false start" in reply.text:
        assert "cut off" in live.model.requests[-1].body.rpartition("false start")[2]


async def test_a_limit_has_the_time_that_its_message_gives(live):
    live.needs("passes_limit_message")
    reply = await live.chat.ask("{{refuse:429 Please try again in 10m.}}")
    assert 590 < reply.error.retry_at.timestamp() - time.time() <= 600


async def test_a_model_that_the_provider_lacks_is_a_fault_of_the_settings(live):
    live.needs("has_model")
    reply = await live.chat.ask("{{refuse:400 The 'big' model is not supported here.}}")
    assert said(reply) == ("failed", "start_failed")
    assert "model is not supported" in reply.error.message


@pytest.mark.parametrize(
    ("status", "outcome", "code"),
    [(401, "failed", "auth"), (429, "limited", "rate_limit"), (500, "failed", "api")],
)
async def test_an_api_error_has_its_own_outcome(live, status, outcome, code):
    reply = await live.chat.ask(f"{{{{status:{status}}}}}")
    assert (*said(reply), reply.text) == (outcome, code, "")
    assert reply.error.message
    live.may_restart = code == "auth"  # A new process reads the login again.
    await in_state(live.chat, {"auth": "dormant", "rate_limit": "limited"}.get(code, "idle"))


async def test_a_500_that_is_retried_gives_only_the_answer(live):
    assert said(await live.chat.ask("again {{flaky:500}}")) == ("replied", "echo: again")
    assert len(live.model.requests) == (2 if live.can.has_model else 0)


@pytest.mark.parametrize(
    "prompt", ["/clear", "/compact now", "!touch ran", "@secret.txt", "see @secret.txt", "exit"]
)
async def test_a_prompt_is_text_and_does_nothing_else(live, prompt):
    (live.cwd / "secret.txt").write_text("the file's contents")
    outcome, text = said(await live.chat.ask(prompt))
    assert (outcome, text.replace(live.can.escape, "")) == ("replied", f"echo: {prompt}")
    assert not (live.cwd / "ran").exists()
    assert not any("the file's contents" in request.body for request in live.model.requests)


async def test_usage_is_each_turns_own(live):
    live.needs("reports_usage")
    prompts = ["one", "two {{tool:echo hi}}", "three"]
    usages = [(await live.chat.ask(prompt)).usage for prompt in prompts]
    assert [(u.input_tokens, u.output_tokens) for u in usages] == [(10, 5), (20, 10), (10, 5)]
    assert usages[2].cost_usd == pytest.approx(usages[0].cost_usd)
    assert bool(usages[0].cost_usd) == live.can.reports_cost


async def test_cached_tokens_are_counted_apart(live):
    live.needs("reports_usage")
    usage = (await live.chat.ask("{{cached}}")).usage
    assert (usage.input_tokens, usage.cached_tokens) == (10, 7 if live.can.has_model else 0)


async def test_a_compaction_is_no_reply_and_no_turn(live):
    await live.chat.ask("something to sum up {{big:1}}")
    live.needs("survives_a_full_context")
    before = len(await live.chat.turns())
    outcome, text = said(await live.chat.ask("at the brim {{full}}"))
    if live.can.prompts_after_compaction:
        text, _, second_answer = text.partition("\n\n")
        assert second_answer.startswith("echo: ") and "untitled" not in second_answer
    assert (outcome, text) == ("replied", "echo: at the brim")
    assert said(await live.chat.ask("after it")) == ("replied", "echo: after it")
    assert len(await live.chat.turns()) == before + 2
    if live.can.has_model and live.can.compaction_mark and not live.can.history:
        assert live.can.compaction_mark in await live.transcript()


async def test_an_interrupt_stops_the_turn_and_spares_the_next(live):
    live.may_restart = "interrupt" in live.can.restarts_after
    turn = await live.chat.submit("a long answer " * 20 + "{{slow:10}}")
    behind = await live.chat.submit("behind")
    await speaking(turn)
    await live.chat.interrupt()
    assert (*said(await turn), (await turn).text) == ("interrupted", "stopped", "")
    assert said(await behind) == ("replied", "echo: behind")


async def test_an_interrupt_straight_after_submit_is_not_lost(live):
    live.may_restart = "interrupt" in live.can.restarts_after
    for _ in range(3):
        turn = await live.chat.submit("{{slow:60}}")
        await live.chat.interrupt()
        assert said(await turn) == ("interrupted", "stopped")


async def test_an_interrupt_with_no_turn_does_nothing(live):
    await live.chat.interrupt()
    assert said(await live.chat.ask("{{slow:0.2}} whole")) == ("replied", "echo: whole")
