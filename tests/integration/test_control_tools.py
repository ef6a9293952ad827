"""A client in any language declares tools over HTTP, and takes their calls."""

import asyncio
import json
import uuid

from tests.support.api_client import served
from tests.support.contract_bot import PNG_BASE64
from tests.support.operating import Curl, path_of, serving
from tests.support.waiting import until
from worker_pool import control

SCHEMA = {"type": "object", "properties": {"id": {"type": "integer"}}, "required": ["id"]}
TICKET = {"name": "ticket", "description": "Look up a ticket.", "input_schema": SCHEMA}


async def test_a_client_declares_tools_and_takes_each_call_once(state_dir, cwd):
    flags, curl = ("--state-dir", state_dir, "--tools"), Curl.of(state_dir)

    async def submit(turn_id, arguments):
        prompt = f"{{{{call:ticket {json.dumps(arguments)}}}}}"
        await curl.post(path_of("chat", "turns"), prompt=prompt, turn_id=turn_id, author="Ann")

    async def said(turn_id):
        return (await curl.get(path_of("chat", "turns", turn_id) + "?wait=true"))[1]["text"]

    async def take(**fields):
        return (await curl.post("/api/tool-calls/take", **fields))[1]["calls"]

    async def answer(call, **fields):
        return (await curl.post(f"/api/tool-calls/{call['id']}/answer", **fields))[0]

    async with serving(*flags):
        outside = {"type": "object", "$ref": f"file://{cwd}/schema.json"}
        for bad in ([TICKET] * 2, [TICKET | {"input_schema": outside}]):
            status, body = await curl.post("/api/tools", tools=bad)
            assert (status, "ticket" in body["message"]) == (400, True)
        assert (await curl.post("/api/tools", tools=[TICKET]))[0] == 200
        await submit("misfit", {"id": "seven"})
        assert "'seven' is not of type 'integer'" in await said("misfit")
        for fields, expected in [
            ({"result": {"open": True}}, '{"open":true}'),
            ({"error": "No such ticket."}, "error: No such ticket."),
            ({"image": PNG_BASE64}, "(image/png)"),
        ]:
            await submit(turn_id := next(iter(fields)), {"id": 7})
            [call] = await take()
            assert (call["tool"], call["input"]) == ("ticket", {"id": 7})
            assert (call["context"]["author"], await take(wait_s=0)) == ("Ann", [])
            assert [await answer(call, **fields) for _ in "12"] == [200, 404]
            assert await said(turn_id) == expected
        await submit("untaken", {"id": 8})
        await until(lambda: '"id": 8' in "".join(p.read_text() for p in state_dir.rglob("*.jsonl")))
    async with serving(*flags) as process:  # It has the list, and the call that nobody took.
        [call] = await take()
        process.terminate()
        await asyncio.sleep(0.2)  # A `serve` that gave the call no grace would be gone by now.
        assert (call["input"], await answer(call, result="late")) == ({"id": 8}, 200)
        await process.wait()
    async with serving(*flags):
        assert await said("untaken") == "late"


async def test_a_client_can_not_take_a_name_that_its_next_run_would_have_too(make_pool, state_dir):
    tools = control.ToolQueue(state_dir)
    async with make_pool(tools=tools) as pool, served(pool, tools=tools) as api:
        await api("declare_tools", tools=[TICKET])
        turn = await pool.session("chat").submit('{{call:ticket {"id": 7}}}')
        refused = await api("take_tool_calls", client="bot-1", status=400)
        assert refused["message"] == "client must be a UUID"
        run, next_run = str(uuid.uuid4()), str(uuid.uuid4())
        [call] = (await api("take_tool_calls", client=run))["calls"]
        assert (await api("take_tool_calls", client=next_run, wait_s=0))["calls"] == []
        assert (await api("take_tool_calls", client=run))["calls"] == [call]
        await api("answer_tool_call", id=call["id"], result="open")
        assert (await turn).text == "open"
