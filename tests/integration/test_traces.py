"""The spans of a turn, as OpenTelemetry's own exporter gets them."""

import sys

import pytest
from opentelemetry.sdk.trace import TracerProvider

from tests.support import tracing
from tests.support.api_client import served
from tests.support.host import hosted
from tests.support.operating import finished, started
from tests.support.puppet import TOOL_CALL
from tests.support.sinks import Recorder
from tests.support.tracing import exported, lookup, paths, post, span, submit_in_a_span
from tests.support.waiting import until
from worker_pool import ClaudeCode, Demo, control

TURN = "update > submit > invoke_agent demo"
LOOKUP = '{{call:lookup {"secret": "hush"} }}'


@pytest.fixture
def traced(monkeypatch):
    tracing.patch(monkeypatch)


def named(name, spans=None):
    return [one for one in spans or exported() if one.name == name]


async def test_a_turn_is_a_span_with_a_child_for_each_of_its_parts(traced, make_pool):
    with span("opening"):
        async with make_pool(sink=Recorder(post), tools=[lookup]) as pool:
            with span("update"):
                turn = await pool.session("chat").submit(LOOKUP, turn_id="t1")
            await turn.deliveries()
    children = ["execute_tool lookup", "execute_tool lookup > query", "execute_tool other"]
    children += ["send", "send > post", "start", "wait"]
    under_update = [path.removeprefix("opening > ") for path in paths(exported())]
    assert under_update == ["opening", "update", "update > submit", TURN] + [
        f"{TURN} > {child}" for child in children
    ]
    [whole], [wait], [start] = map(named, ["invoke_agent demo", "wait", "start"])
    [step], [tool] = named("execute_tool other"), named("execute_tool lookup")
    times = [whole.began, wait.began, start.began, start.ended, wait.ended, tool.began, tool.ended]
    assert [*times, step.ended, whole.ended] == sorted([*times, step.ended, whole.ended])
    assert whole.attributes == {
        "gen_ai.operation.name": "invoke_agent",
        "gen_ai.agent.name": "demo",
        "gen_ai.conversation.id": "chat",
        "gen_ai.usage.input_tokens": 20,
        "gen_ai.usage.output_tokens": 10,
        "worker_pool.turn.id": "t1",
        "worker_pool.turn.outcome": "replied",
    }
    assert tool.attributes["gen_ai.tool.name"] == "lookup"


async def test_errors_are_named_and_no_span_holds_a_sessions_text(traced, make_pool):
    async def refuse(message):
        raise ConnectionError(message.text)

    async with make_pool(sink=Recorder(refuse), tools=[lookup], approver=lambda _: False) as pool:
        chat = pool.session("chat", route="hush")
        for prompt in "hush {{tool:hush}}", LOOKUP.replace("hush", "hush!"), "hush {{status:401}}":
            await (await chat.submit(prompt, author="hush", metadata="hush")).deliveries()
    assert not [one.json for one in exported() if "hush" in one.json]
    assert {(one.name, one.error) for one in exported() if one.error} == {
        ("execute_tool execute", "denied"),
        ("execute_tool lookup", "ValueError"),
        ("execute_tool other", "failed"),
        ("send", "ConnectionError"),
        ("invoke_agent demo", "auth"),
    }
    assert len(named("start")) == 1


async def test_each_step_of_a_long_turn_has_one_span(traced, make_pool, cli):
    ids = [str(number) for number in range(250)]
    async with make_pool(cli.agent) as pool:
        await cli.start(chat := pool.session("chat"))
        turn, key = await chat.submit("go"), await cli.begin()
        cli.say("Let me check.", "tool_use", *(TOOL_CALL | {"id": id} for id in ids))
        cli.answer("Done.", key)
        await turn
    assert [one.attributes["gen_ai.tool.call.id"] for one in named("execute_tool execute")] == ids
    assert paths(exported()).count("submit > invoke_agent claude > execute_tool execute") == 250


async def test_a_start_that_fails_is_a_span_too(traced, make_pool):
    async with make_pool(ClaudeCode(command=["false"])) as pool:
        await pool.session("chat").ask("hello")
    errors = {one.name: one.error for one in exported() if one.error}
    assert errors == {"start": "start_failed", "invoke_agent claude": "start_failed"}


async def test_an_unprompted_turn_is_a_trace_of_its_own(traced, make_pool):
    async with make_pool(sink=Recorder()) as pool:
        await pool.session("chat").ask("{{background:0}}")
        await until(lambda: len(named("send")) == 2)
    assert paths(exported())[:2] == ["invoke_agent demo", "invoke_agent demo > send"]


@pytest.mark.parametrize("how", ["kill", "close"])
async def test_the_link_holds_across_a_restart(state_dir, cwd, how):
    settings = {"sink": "records", "on_exit": "detach", "tools": [lookup]}
    async with hosted(state_dir, Demo(), **settings) as host:
        await host.apply(tracing.begin)
        chat = host.session("chat")
        await chat.apply(submit_in_a_span, "{{work:600}}", "running")
        await chat.apply(submit_in_a_span, LOOKUP, "queued")
        await until(lambda: step_of(chat))
        before = await host.apply(exported)
        await getattr(host, how)()
    async with hosted(state_dir, Demo(), before_opening=tracing.begin, **settings) as host:
        await host.session("chat").interrupt()
        await until(lambda: len(host.ended) == 2)
        spans = before + await host.apply(exported)
    children = []
    for update in named("update", spans):
        found = paths([one for one in spans if one.trace == update.trace])
        assert found[:3] == ["update", "update > submit", TURN]
        children.append({path.removeprefix(f"{TURN} > ") for path in found[3:]})
    assert children[0] == {"wait", "execute_tool execute"}
    assert children[1] >= {"wait", "execute_tool lookup > query", "send"}
    assert named("invoke_agent demo", spans)[0].began < named("submit", spans)[0].ended


async def step_of(session):
    return (await session.info()).step


async def test_a_turn_that_is_left_open_ends_the_span_of_its_children(traced, make_pool):
    calls = []

    async def wait() -> None:
        calls.append(None)
        await until(lambda: False)

    async with make_pool(tools=[wait], on_exit="detach") as pool:
        await submit_in_a_span(pool.session("chat"), "{{call:wait}}", "t1")
        await until(lambda: calls)
    async with make_pool(tools=[wait]) as pool:
        await pool.session("chat").turn("t1")
    outcomes = [one.attributes["worker_pool.turn.outcome"] for one in named("invoke_agent demo")]
    assert outcomes == ["left_open", "replied"]
    assert f"{TURN} > execute_tool wait" in paths(exported())


async def test_the_link_holds_over_http(traced, make_pool):
    outbox, trace, parent = control.Outbox(), "ab" * 16, "cd" * 8
    async with make_pool(sink=outbox) as pool, served(pool, outbox=outbox) as api:
        for header in f"00-{trace}-{parent}-01", "nonsense":
            await api("submit", id="chat", prompt="hi", headers={"traceparent": header}, status=202)
            item = await api.settle("send")
            await api.settle("turn_ended")
            send = named("send")[-1]
            assert item["traceparent"].startswith(f"00-{send.trace:032x}-{send.id:016x}-")
    linked, unlinked = named("submit")
    assert (linked.trace, linked.parent, unlinked.parent) == (int(trace, 16), int(parent, 16), None)
    assert [one.trace for one in named("send")] == [linked.trace, unlinked.trace]


async def test_a_provider_that_fails_costs_no_reply(make_pool, monkeypatch):
    provider, sink = TracerProvider(), Recorder()
    provider.add_span_processor(tracing.Failing())
    tracing.patch(monkeypatch, provider)
    async with make_pool(sink=sink) as pool:
        [delivery] = await (await pool.session("chat").submit("hi {{work:0}}")).deliveries()
    assert (delivery.status, sink.texts) == ("sent", ["echo: hi"])


async def test_a_program_that_does_not_trace_imports_nothing_of_it(state_dir):
    program = """
import asyncio, sys
from worker_pool import Demo, Pool, cluster, control
async def main():
    async with Pool(Demo(), state_dir=sys.argv[1]) as pool, control.serve(pool):
        print((await pool.session("chat").ask("hi {{work:0}}")).text)
asyncio.run(main())
print([name for name in sys.modules if "opentelemetry" in name])
"""
    async with started(sys.executable, "-c", program, state_dir) as process:
        assert (await finished(process)).out == "echo: hi\n[]\n"
