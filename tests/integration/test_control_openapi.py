"""The OpenAPI document is valid, and describes the real requests and responses of every route."""

import asyncio
import base64
import shutil

import openapi_spec_validator

from tests.support.api_client import served
from tests.support.operating import FOR_EVER
from worker_pool import Demo, control

NEEDS_A_TERMINAL = {"adopt"}
"""Only the refusal of `adopt` is checked here. Its success looks like that of `wake`."""


async def test_every_route_answers_as_the_document_says(make_pool, state_dir, tmp_path):
    outbox, approvals = control.Outbox(), control.ApprovalQueue()
    agent, tools = Demo(env={"CLAUDE_CONFIG_DIR": tmp_path / "own"}), control.ToolQueue(state_dir)
    pool = make_pool(agent, sink=outbox, approver=approvals, tools=tools)
    async with pool, served(pool, outbox=outbox, approvals=approvals, tools=tools) as api:
        openapi_spec_validator.validate(api.document)
        async with api.events("events") as events:
            await call_the_turn_routes(api)
            await call_the_message_routes(api)
            await call_the_tool_routes(api)
            await call_the_session_routes(api)
            await call_the_branch_routes(api, tmp_path / "own")
            await call_the_pool_routes(api, tmp_path)
            unseen = {"StateChanged", "TurnEnded", "DeliverySettled", "WorkerRetired"}
            while unseen:
                unseen.discard(await anext(events))
    assert api.operations.keys() - api.succeeded == NEEDS_A_TERMINAL


async def call_the_turn_routes(api):
    turn = {"id": "chat", "turn_id": "t"}
    await api("configure_outbox", max_chars=100)
    await api("submit", **turn, prompt="hi {{tool:ls}}", metadata={"n": [1]}, status=202)
    [request] = (await api("list_approvals", wait_s=60))["approvals"]
    await api("get_reply", **turn, status=202)
    assert (await api("open_requests"))["approvals"] == [request]
    async with api.events("stream_turn", **turn) as events:
        await api("answer_approval", id=request["id"], allow=True)
        assert {kind async for kind in events} == {"Progress", "Reply"}
    await api("get_deliveries", **turn, headers={"Prefer": "wait=0"}, status=202)
    await api.settle("send", platform_id="p1")
    await api.settle("turn_ended")
    await api("get_deliveries", **turn)
    await api("get_reply", **turn)
    await api("get_steps", **turn)
    await api("submit", id="chat", prompt="{{status:429}}", wait=True)
    await api.settle("turn_ended")
    await api("interrupt", id="chat")
    await api("list_turns", id="chat")


async def call_the_message_routes(api):
    await asyncio.gather(api("send", id="chat", text="hello"), api.settle("send", "failed"))
    await asyncio.gather(api("resend", id="chat", handle="m2"), api.settle("send", platform_id=2))
    await asyncio.gather(api("edit", id="chat", handle="m2", text="new"), api.settle("edit"))
    await asyncio.gather(api("recall", id="chat", handle="m2"), api.settle("recall"))
    file = {"name": "a.txt", "data": base64.b64encode(b"abc").decode()}
    sending = asyncio.create_task(api("send", id="chat", files=[file]))
    item = await api.take_one("send_file")
    await api("read_file", receipt=item["receipt"])
    await api.ack(item)
    await sending
    await api("get_history", id="chat")
    await api("transfer", id="chat", route="elsewhere")


async def call_the_tool_routes(api):
    await api("declare_tools", tools=[{"name": "ping", "input_schema": {"type": "object"}}])
    await api("submit", id="tools", prompt="{{call:ping}}", deliver=False, status=202)
    [call] = (await api("take_tool_calls"))["calls"]
    await api("answer_tool_call", id=call["id"], result="pong")
    await api.settle("turn_ended")


async def call_the_session_routes(api):
    await api("configure", id="other", options={"model": "big"})
    await api("wake", id="other")
    await api("get_session", id="other")
    await api("suspend", id="other")
    await api("wait_dormant", id="other")
    await api("close", id="other")
    await api("suspend", id="other", status=404)
    await api("delete", id="other")
    await api("adopt", id="other", tmux_pane="", status=400)


async def call_the_branch_routes(api, own_folder):
    await api("fork", id="chat", new_id="fork", at="t")
    own_folder.mkdir()
    original = shutil.copy((await api("get_session", id="fork"))["transcript_path"], own_folder)
    await api("take_over", id="taken", conversation=original)
    await api("rewind", id="taken", turn_id="earlier-1")
    for id in ("fork", "taken"):
        await api("delete", id=id)


async def call_the_pool_routes(api, folder):
    await api("list_sessions")
    await api("count_sessions")
    await api("sweep")
    await api("suspend_all")
    await api("export", id="chat", path=str(folder / "archive"))
    await api("import_session", path=str(folder / "archive"), id="copy")
    await api("backup", folder=str(folder / "backup"))
    await api("purge", inactive_for_s=0, dry_run=True)
    await api("metrics")
    await api("openapi")
    await api("submit", id="chat", prompt=FOR_EVER, turn_id="long", status=202)
    await api("cancel", id="chat", turn_id="long")
    await api.settle("turn_ended")
    await api("compact", id="chat", wait=True)
    await api.settle("turn_ended")
    await api("commands", id="chat")
    await api("command", id="chat", name="echo", deliver=False, wait=True)
    await api.settle("turn_ended")
    await api("drain")
