"""The command with the real Claude Code: run from its tool call, and in the demo."""

import pytest

from tests.support.operating import COMMAND, finished, started
from tests.support.sinks import Recorder


async def allow(_):
    return True


async def test_only_a_final_message_takes_the_place_of_the_reply(make_pool, make_agent):
    sink = Recorder()
    async with make_pool(make_agent("claude"), sink=sink, approver=allow) as pool:
        chat = pool.session("chat/1 %")
        first = await chat.submit("one {{tool:worker-pool send 'On it.'}}")
        second = await chat.submit("two {{tool:worker-pool send --final 'Done.'}}")
        assert [one.status for one in await first.deliveries()] == ["sent", "sent"]
        assert [one.status for one in await second.deliveries()] == ["sent", "suppressed"]
    assert sink.texts == ["On it.", "echo: one", "Done."]


@pytest.mark.usefixtures("state_dir")
async def test_the_demo_on_a_cli_that_is_missing_names_it(tmp_path):
    env = {"PATH": str(tmp_path), "HOME": str(tmp_path)}
    async with started(COMMAND, "demo", "--agent", "claude", env=env) as process:
        ran = await finished(process)
    assert (ran.status, ran.err.count("\n")) == (1, 1)
    assert "claude" in ran.err
