"""A typed answer that only the transcript has is recovered after a kill, and still checked."""

import pytest

import bridge
from tests.support import faults
from tests.support.abilities import ABILITIES, call
from tests.support.processes import freeze, thaw
from tests.support.waiting import until

SCHEMA = {
    "type": "object",
    "properties": {"urgent": {"type": "boolean"}},
    "required": ["urgent"],
    "additionalProperties": False,
}


@pytest.mark.parametrize("name", ["claude", "codex"])
async def test_a_typed_answer_is_recovered_after_its_worker_is_killed(
    name, make_pool, make_agent, state_dir
):
    answer = '{{say:{\\"urgent\\": true} }}'
    if name == "claude":
        answer = call("StructuredOutput", urgent=True)

    def has_answered_twice():
        turns = bridge.read_turns(info.transcript_path, ABILITIES[name].format)
        return [turn.outcome for turn in turns] == ["replied", "replied"]

    async with make_pool(make_agent(name)) as pool:
        chat = pool.session("chat")
        await chat.ask(answer, schema=SCHEMA)
        info = await faults.submit_unread(chat, state_dir, answer, schema=SCHEMA)
        freeze(info.worker_pid)
        thaw(info.cli_pid)
        await until(has_answered_twice)
        await faults.kill(info.worker_pid)
        reply = await chat.turn("t")
        assert (reply.outcome, reply.data) == ("replied", {"urgent": True})
        assert (await chat.wait_dormant()).exit == "crashed"
