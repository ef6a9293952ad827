"""Turns whose answer is for a program: `schema`, `Reply.data` and `deliver=False`."""

import json
from dataclasses import dataclass

import pytest

from tests.support.contract import said
from tests.support.contract_bot import ContractBot
from tests.support.waiting import in_state
from worker_pool import InvalidRequest
from worker_pool._worker.drivers.strict_schema import output_schema


@dataclass
class Triage:
    urgent: bool


def say(text):
    return f"{{{{say:{json.dumps(text)[1:-1]} }}}}"


async def test_an_answer_is_checked_and_the_next_turn_is_plain(pool):
    chat = pool.session("chat")
    for text in ('{"urgent": true}', 'So:\n```json\n{"urgent": true}\n```\nDone.'):
        reply = await chat.ask(say(text), schema=Triage)
        assert (reply.data, reply.text) == ({"urgent": True}, '{"urgent": true}')
    for prompt in (say('{"urgent": 1}'), say('{"urgent": true, "x": NaN}'), "Hi", "{{empty}}"):
        reply = await chat.ask(prompt, schema=Triage)
        assert (said(reply), reply.data) == (("failed", "invalid_output"), None)
    assert (await chat.info()).generation == 1
    reply = await chat.ask("Hi")
    assert (reply.text, reply.data, (await chat.info()).generation) == ("echo: Hi", None, 2)
    assert (await chat.ask(say("[1]"), schema=list[int])).data == [1]
    assert (await chat.info()).generation == 2


async def test_a_bad_schema_is_refused_and_reads_nothing(pool, tmp_path):
    (file := tmp_path / "schema.json").write_text("{}")
    outside = {"properties": {"a": {"$ref": file.as_uri()}}}
    bad = [{"type": "nothing"}, {"$ref": "#"}, {"$ref": "#/nowhere"}, {"pattern": "("}, outside]
    for schema in (*bad, {"$schema": []}, {"const": object()}, "text", 7, open):
        with pytest.raises(InvalidRequest, match="schema"):
            await pool.session("chat").submit("Hi", schema=schema)
    assert await pool.count_sessions() == 0


async def test_an_answer_that_came_between_two_hosts_is_checked(make_pool):
    async with make_pool(on_exit="detach") as pool:
        await pool.session("chat").submit("{{slow:0.5}}", schema=Triage, turn_id="t")
        await in_state(pool.session("chat"), "working")
    async with make_pool() as pool:
        assert said(await pool.session("chat").turn("t")) == ("failed", "invalid_output")


async def test_a_turn_can_stay_out_of_the_chat(make_pool):
    calls = []
    async with make_pool(sink=ContractBot(calls.append)) as pool:
        chat = pool.session("chat")
        hidden = await chat.submit("Secret {{slow:0.5}}", deliver=False, when_busy="merge")
        shown = await chat.submit("Public", when_busy="merge")
        await in_state(chat, "working")
        with pytest.raises(InvalidRequest, match="out of the chat"):
            await chat.send("Psst", interim=True)
        assert ((await hidden).text, await hidden.deliveries()) == ("echo: Secret", [])
        await shown.deliveries()
    assert [name for name, one in calls if one.turn_id == hidden.id] == ["turn_ended"]


def test_a_provider_gets_only_a_schema_that_its_strict_mode_takes():
    whole = {"type": "object", "properties": {"a": {"type": "string"}}, "required": ["a"]}
    closed = whole | {"additionalProperties": False}
    assert output_schema(json.dumps(whole)) == {"outputSchema": closed}
    for change in ({"required": []}, {"not": {}}, {"properties": {"a": {"type": "object"}}}):
        assert output_schema(json.dumps(whole | change)) == {}
