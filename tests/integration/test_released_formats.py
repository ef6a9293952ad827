"""A state folder that a release wrote opens whole in every later one."""

import sqlite3
from contextlib import closing
from pathlib import Path

from tests.support.delivery import lines, statuses
from tests.support.sinks import Recorder
from tests.support.waiting import until
from worker_pool import Demo, Pool, Usage


async def test_a_store_of_format_1_opens_whole(state_dir):
    state_dir.mkdir()
    with closing(sqlite3.connect(state_dir / "pool.db")) as db:
        db.executescript(Path(__file__).with_name("format_1.sql").read_text(encoding="utf-8"))
    sink, options = Recorder(), {}
    agent = Demo(env=lambda start: options.update({start.session_id: start.options}))
    async with Pool(agent, state_dir=state_dir, sink=sink) as pool:
        await check_what_was_left_open(pool.session("open"), sink)
        assert [(s.id, s.route) for s in await pool.sessions()] == [
            ("ended", "room"),
            ("open", "open"),
        ]
        await check_what_had_ended(pool.session("ended"))
        assert (await pool.session("closed").ask("again", turn_id="last")).text == "echo: bye"
    assert options == {"open": None, "ended": {"model": "small"}}


async def check_what_was_left_open(chat, sink):
    await until(lambda: len(sink.ended) == 3)
    assert [(reply.turn_id, reply.outcome) for reply, _ in sink.ended] == [
        ("unsent", "replied"),
        ("running", "interrupted"),
        ("queued", "replied"),
    ]
    assert [(m.handle, m.text, m.redelivered) for m in sink.offered] == [
        ("m2", "echo: one", True),
        ("m3", "echo: three", False),
    ]
    assert sink.offered[0].key == "a71a9070-432c-49b2-b17b-e9aaf6be5122"
    history = [text for _, text in await lines(chat)]
    assert history == ["welcome", "one", "echo: one", "{{tool:x}}", "three", "echo: three"]


async def check_what_had_ended(chat):
    reply = await chat.turn("replied")
    assert (reply.text, reply.metadata) == ("echo: héllo 😀", {"to": 7})
    assert reply.usage == Usage(input_tokens=10, output_tokens=5)
    assert (await chat.turn("replied").deliveries())[0].platform_id == "p1"
    assert (await chat.turn("limited")).error.code == "rate_limit"
    assert (await chat.wait_dormant()).reason == "shutdown"
    assert "an earlier message (m2) was not delivered" in (await chat.ask("next")).text
    assert statuses(await chat.resend("m2")) == ["sent"]
