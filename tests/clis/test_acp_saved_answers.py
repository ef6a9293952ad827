"""An answer in an ACP agent's own history is delivered, though a kill kept it from the pool.

Freezing the `tee` behind the agent stands for a kill between the agent's save and its output.
"""

import json
import re
import sqlite3
from contextlib import closing
from pathlib import Path

import psutil
import pytest

from tests.support import real_clis
from tests.support.contract import said
from tests.support.faults import kill, submit_unread
from tests.support.processes import freeze
from tests.support.sinks import Recorder
from tests.support.waiting import in_state, until


def count_in_grok(home):
    (path,) = home.glob(".grok/sessions/*/*/chat_history.jsonl")
    return sum(json.loads(row)["type"] == "assistant" for row in path.read_text().split("\n")[:-1])


def count_in_hermes(home):
    return count_rows(home / ".hermes/state.db", "messages WHERE active AND finish_reason = 'stop'")


def count_in_opencode(home):
    finished = "message WHERE json_extract(data, '$.time.completed')"
    return count_rows(home / ".local/share/opencode/opencode.db", finished)


def count_rows(database, rows):
    with closing(sqlite3.connect(database)) as db:
        return db.execute(f"SELECT count(*) FROM {rows}").fetchone()[0]


COUNT_ANSWERS = {"grok": count_in_grok, "hermes": count_in_hermes, "opencode": count_in_opencode}


def freeze_output(info):
    (tee,) = [one for one in psutil.Process(info.worker_pid).children() if one.name() == "tee"]
    freeze(tee.pid)


@pytest.mark.parametrize("name", [name for name in real_clis.AGENTS if name in COUNT_ANSWERS])
async def test_a_saved_answer_is_delivered_once_and_only_for_its_own_turn(
    name, make_agent, make_pool, state_dir
):
    async with make_pool(make_agent(name), sink=(sink := Recorder())) as pool:
        chat = pool.session("chat")
        # All the prompts are the same, so no text can tell one turn's answer from another's.
        for earlier, victim in enumerate(["cli_pid", "worker_pid"]):
            await chat.wake()
            freeze_output(info := await chat.info())
            turn = await chat.submit("again")
            await until(lambda seen=earlier, home=info.home: COUNT_ANSWERS[name](Path(home)) > seen)
            await kill(getattr(info, victim))
            assert said(await turn) == ("replied", "echo: again"), victim
            await in_state(chat, "dormant")

        info = await submit_unread(chat, state_dir, "again")
        await kill(info.worker_pid, info.cli_pid)
        assert said(await chat.turn("t")) == ("interrupted", "crashed")
    assert sink.texts == ["echo: again"] * 2


@pytest.mark.skipif("grok" not in real_clis.AGENTS, reason="only Grok begins turns by itself")
async def test_a_report_that_the_worker_never_read_is_delivered(make_agent, make_pool, cwd):
    async def allow(request):
        return True

    async with make_pool(make_agent("grok"), sink=(sink := Recorder()), approver=allow) as pool:
        chat = pool.session("chat")
        await chat.ask("start {{background:until [ -e done ]; do sleep 0.05; done}}")
        info = await chat.info()
        freeze(info.worker_pid)
        (cwd / "done").touch()
        output = Path(info.transcript_path).with_suffix("") / "output"
        await until(
            lambda: re.search(r"task's report.*turn_completed.*\n", output.read_text(), re.S)
        )
        await kill(info.worker_pid)
        await until(lambda: len(sink.texts) == 2)
        await chat.ask("next")
    assert sink.texts == ["echo: start", "echo: a task's report", "echo: next"]
