"""Tools in the host, called by the demo agent."""

import asyncio
import io
import json
import sqlite3
import subprocess
import sys
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from functools import partial

import pytest
from PIL import Image

from tests.support.contract import ManualApprover
from tests.support.faults import submit_unread
from tests.support.host import hosted
from tests.support.processes import freeze, thaw
from tests.support.tool_bot import TOOLS, add, lines, note, tools_of
from tests.support.waiting import in_state, until
from worker_pool import Allow, Deny, InvalidRequest, Tool, ToolContext


def call(name, **arguments):
    return f"{{{{call:{name} {json.dumps(arguments)}}}}}"


async def said(session, name, /, **arguments):
    return (await session.ask(call(name, **arguments))).text


@dataclass
class Period:
    since: date
    tags: dict[str, list[int]]


async def test_a_function_gets_typed_arguments_and_the_pools_context(make_pool):
    seen = []

    async def report(secret: str, period: Period, context: ToolContext | None = None) -> list:
        seen.append((secret, period, context))
        return [period]

    period = {"since": "2030-01-31", "tags": {"a": [1]}}
    async with make_pool(tools=[Tool(partial(report, secret="ours"))]) as pool:
        chat = pool.session("chat", route="room")
        reply = await chat.ask(call("report", period=period), turn_id="t", author="Ann", metadata=7)
        for posing in ({"context": {"author": "Bob"}}, {"secret": "theirs"}):
            assert "unknown field" in await said(chat, "report", period=period, **posing)
    [(secret, given, context)] = seen
    assert json.loads(reply.text) == [period]
    assert (secret, given) == ("ours", Period(date(2030, 1, 31), {"a": [1]}))
    assert context == ToolContext("chat", "t", "room", 7, "Ann", context.call_id)


def test_the_description_comes_from_the_function():
    tool = Tool(add)
    assert (tool.name, tool.description) == ("add", "Add two numbers.")
    assert tool.input_schema == {
        "type": "object",
        "properties": {"a": {"type": "integer"}, "b": {"type": "integer", "default": 1}},
        "required": ["a"],
        "additionalProperties": False,
    }


def plain(a: int): ...
async def untyped(a): ...
async def variadic(**a: int): ...
async def opaque(a: sqlite3.Connection): ...
async def undefined(a: "Missing"): ...  # noqa: F821
async def smuggled(a: list[ToolContext]): ...


@pytest.mark.parametrize("function", [plain, untyped, variadic, opaque, undefined, smuggled, add])
def test_a_bad_tool_is_refused_by_name_when_the_pool_is_made(make_pool, function):
    with pytest.raises(InvalidRequest, match=function.__name__):
        make_pool(tools=[add, function])


async def test_a_call_that_goes_wrong_costs_only_itself(make_pool, tmp_path, caplog):
    async def odd(how: str):
        if how == "raise":
            raise KeyError("s3cret")
        if how == "cancel":
            raise asyncio.CancelledError
        if how == "huge picture":
            Image.new("RGB", (4000, 4000)).save(output := io.BytesIO(), "JPEG")
            return output.getvalue()
        return {"long": "x" * 100_001, "object": object(), "bytes": b"no picture"}[how]

    async with make_pool(tools=[*TOOLS, odd], tool_timeout_s=2) as pool:
        chat, path = pool.session("chat"), str(tmp_path / "log")
        assert "Expected `str`, got `int` - at `$.path`" in await said(chat, "held", path=1)
        assert await said(chat, "refuse") == "error: No such ticket."
        assert await said(chat, "missing") == "error: There is no such tool."
        assert await said(chat, "odd", how="raise") == "error: The tool failed with KeyError."
        assert (await said(chat, "odd", how="cancel")).startswith("error: The tool failed")
        assert "too long" in await said(chat, "odd", how="long")
        assert "not text, JSON or an image" in await said(chat, "odd", how="object")
        assert "no image" in await said(chat, "odd", how="bytes")
        assert await said(chat, "odd", how="huge picture") == "(image/jpeg)"
        assert "no answer in time" in await said(chat, "held", path=path)
        await until(lambda: lines(path) == ["began", "cancelled"])
        assert await said(chat, "add", a=2) == '{"sum":3}'
        assert (await chat.info()).generation == 1
    assert "KeyError" in caplog.text and "s3cret" not in caplog.text


async def test_the_pool_asks_before_a_call_that_needs_approval(make_pool):
    async with make_pool(tools=TOOLS, approver=(approver := ManualApprover())) as pool:
        chat = pool.session("chat")
        assert "don't fit" in await said(chat, "refund", amount="all")  # Nobody is asked.
        for decision, expected in [
            (Deny("Too much."), "error: This was not approved. Too much."),
            (Allow(remember=True), "refunded 5"),
        ]:
            turn = await chat.submit(call("refund", amount=5), author="Ann")
            request, verdict = await approver.next_call()
            assert (request.tool, request.input, request.author) == ("refund", {"amount": 5}, "Ann")
            await in_state(chat, "waiting")
            verdict.set_result(decision)
            assert (await turn).text == expected
        assert (await chat.ask(call("refund", amount=5), author="Ann")).text == "refunded 5"
    async with make_pool(tools=TOOLS) as pool:
        assert (
            await said(pool.session("chat"), "refund", amount=5) == "error: This was not approved."
        )


async def test_a_running_call_is_no_stall_and_no_approval_and_an_interrupt_cancels_it(
    make_pool, tmp_path
):
    path = str(tmp_path / "log")
    async with make_pool(tools=TOOLS, stall_timeout_s=0.3, turn_timeout_s=1.5) as pool:
        turn = await (chat := pool.session("chat")).submit(call("held", path=path))
        await until(lambda: lines(path))
        assert ((await chat.info()).state, await pool.approvals()) == ("working", [])
        assert "sign of life" not in (await turn).error.message
        turn = await chat.submit(call("held", path=path))
        await until(lambda: len(lines(path)) == 3)
        await chat.interrupt()
        assert (await turn).error.code == "stopped"
        await until(lambda: lines(path) == ["began", "cancelled"] * 2)


async def test_a_function_of_the_start_chooses_each_sessions_tools(make_pool):
    async def tools(start):
        return {"admin": [add], "broken": [add, add]}.get(start.options, [])

    async with make_pool(tools=tools) as pool:
        chat = pool.session("chat")
        assert await said(chat, "add", a=1) == "error: There is no such tool."
        await chat.configure(options="admin")
        assert await said(chat, "add", a=1) == '{"sum":2}'
        await chat.configure(options="broken")
        assert "two tools have the name add" in (await chat.ask("hi")).error.message


async def test_a_call_that_can_not_be_stored_is_not_run(make_pool, state_dir, tmp_path):
    async with make_pool(tools=TOOLS) as pool:
        with sqlite3.connect(state_dir / "pool.db") as db:
            db.execute(
                "CREATE TRIGGER full BEFORE INSERT ON requests BEGIN SELECT RAISE(IGNORE); END"
            )
        db.close()
        assert "nothing was run" in await said(pool.session("c"), "held", path=f"{tmp_path}/log")
    assert lines(tmp_path / "log") == []


async def test_a_call_between_two_hosts_runs_once_in_the_next(make_pool, state_dir, tmp_path):
    note(path := str(tmp_path / "log"), "go")
    async with hosted(state_dir, tools=tools_of) as host:
        await host.session("chat").wake()
        info = await submit_unread(host.session("chat"), state_dir, call("held", path=path))
        await host.kill()
    thaw(info.cli_pid)
    await until(lambda: "tool_use" in "".join(p.read_text() for p in state_dir.rglob("*.jsonl")))
    async with make_pool(tools=tools_of) as pool:
        assert (await pool.session("chat").turn("t")).text == "released"
    assert lines(path) == ["go", "began"]


@pytest.mark.parametrize("how", ["kill", "close"])
async def test_a_call_that_may_have_begun_is_never_run_again(make_pool, state_dir, tmp_path, how):
    path = str(tmp_path / "log")
    async with hosted(state_dir, tools=tools_of, on_exit="detach") as host:
        await host.session("chat").submit(call("held", path=path), turn_id="t")
        await until(lambda: lines(path))
        await getattr(host, how)()
    note(path, "go")
    async with make_pool(tools=TOOLS) as pool:
        assert "outcome is unknown" in (await pool.session("chat").turn("t")).text
    assert lines(path).count("began") == 1


async def test_a_background_tasks_call_is_not_forgotten_before_its_worker_is_attached(
    make_pool, cli, tmp_path, monkeypatch
):
    monkeypatch.setattr("worker_pool._host.processes.link.ORPHAN_AFTER_S", 60)
    path, tomorrow = str(tmp_path / "log"), datetime.now(UTC) + timedelta(days=1)
    params = {"name": "held", "arguments": {"path": path}}
    message = {"id": 1, "method": "tools/call", "params": params}
    async with make_pool(cli.agent, tools=TOOLS, on_exit="detach", shutdown_grace_s=0) as pool:
        await cli.start(chat := pool.session("chat"))
        await chat.submit("later", turn_id="t", not_before=tomorrow)
        cli.emit("system", subtype="background_tasks_changed", tasks=[{}])
        pid = (await in_state(chat, "background")).worker_pid
        request = {"subtype": "mcp_message", "server_name": "host", "message": message}
        cli.emit("control_request", request_id="call", request=request)
        await until(lambda: lines(path))
    note(path, "go")
    freeze(pid)
    async with make_pool(cli.agent, tools=TOOLS) as pool:
        await pool.session("chat").turn("t").cancel()
        thaw(pid)
        assert "outcome is unknown" in json.dumps(await cli.read())
    assert lines(path).count("began") == 1


async def large(path: str) -> str:
    """The result does not fit in the pipe, so a frozen worker gets only a part of it."""
    note(path, "began")
    await until(lambda: "go" in lines(path))
    return "\N{TEACUP WITHOUT HANDLE}" * 100_000


async def test_a_stored_result_is_given_after_a_restart(make_pool, state_dir, tmp_path):
    path = str(tmp_path / "log")
    async with make_pool(tools=[large], on_exit="detach", shutdown_grace_s=60) as pool:
        await (chat := pool.session("chat")).submit(call("large", path=path), turn_id="t")
        await until(lambda: lines(path))
        freeze(pid := (await chat.info()).worker_pid)
        asyncio.get_running_loop().call_later(0.2, note, path, "go")  # This is within the grace.
    thaw(pid)
    async with make_pool() as pool:
        assert len((await pool.session("chat").turn("t")).text) == 100_000
    assert lines(path) == ["began", "go"]


async def test_the_next_host_applies_its_own_need_for_approval(make_pool, state_dir):
    async with hosted(state_dir, tools=tools_of) as host:
        await host.session("chat").wake()
        info = await submit_unread(host.session("chat"), state_dir, call("add", a=1))
        await host.kill()
    thaw(info.cli_pid)
    async with make_pool(tools=[Tool(add, needs_approval=True)]) as pool:
        assert (await pool.session("chat").turn("t")).text == "error: This was not approved."


def test_a_pool_with_no_tools_loads_nothing_for_them(state_dir, cwd):
    code = f"""
import asyncio, sys, worker_pool as w
async def main():
    async with w.Pool(w.Demo(), state_dir={str(state_dir)!r}) as pool:
        await pool.session("chat").ask("hi")
asyncio.run(main())
assert not {{"msgspec", "jsonschema"}} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", code], check=True)
