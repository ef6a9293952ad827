"""What a real CLI's model hears of a failed send, and what `delete` leaves of its files."""

from pathlib import Path

import pytest

from tests.support.delivery import delivered, failing, files_with, lines

NOTICE = (
    "[Delivery notice: an earlier message (m1) was not delivered to the chat."
    ' It began: "echo: muted"]'
)


async def test_the_model_hears_of_a_failed_send_until_it_has_answered(make_pool, make_agent, model):
    async with make_pool(make_agent("claude"), sink=(sink := failing("muted"))) as pool:
        chat = pool.session("chat")
        assert await delivered(chat, "muted") == ["failed"]
        sink.words.clear()
        await chat.suspend()

        async def heard(prompt, **settings):
            await delivered(chat, prompt, **settings)
            return model.requests[-1].prompts[-1]

        assert await heard("timer", proactive=True) == "timer"
        assert await heard("{{status:400}}") == f"{NOTICE}\n\n{{{{status:400}}}}"
        assert await heard("{{say:sorry}}") == f"{NOTICE}\n\n{{{{say:sorry}}}}"
        assert await heard("fine") == "fine"
        assert [text for _, text in await lines(chat)] == [
            *["muted", "timer", "echo: timer", "{{status:400}}"],
            *["{{say:sorry}}", "sorry", "fine", "echo: fine"],
        ]


@pytest.mark.parametrize("name", ["claude", "codex", "pi"])
async def test_delete_removes_the_transcript(make_pool, make_agent, state_dir, home, name):
    async with make_pool(make_agent(name)) as pool:
        chat = pool.session("chat")
        assert (await chat.ask("zebra42")).text == "echo: zebra42"
        transcript = Path((await chat.info()).transcript_path)
        assert b"zebra42" in transcript.read_bytes()
        await chat.delete()
        assert not transcript.exists()
        assert files_with("zebra42", state_dir) == []
    assert files_with("zebra42", home) == []
