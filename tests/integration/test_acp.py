"""Plain `Acp`, on an agent written with the protocol's official package."""

import json
import os
import shutil
import signal
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from acp import schema

import bridge
from tests.support import confinement
from tests.support.contract import ManualApprover, said
from tests.support.contract_bot import PNG
from tests.support.delivery import files_with
from tests.support.processes import freeze
from tests.support.sinks import Recorder
from tests.support.waiting import speaking, until
from worker_pool import Acp, Gemini, Hermes, InvalidRequest, Pool, Sandbox

PROGRAM = Path(__file__).parents[1] / "support/acp_agent.py"
MODELS = {
    "initialize": schema.InitializeRequest,
    "authenticate": schema.AuthenticateRequest,
    "session/new": schema.NewSessionRequest,
    "session/load": schema.LoadSessionRequest,
    "session/resume": schema.ResumeSessionRequest,
    "session/list": schema.ListSessionsRequest,
    "session/prompt": schema.PromptRequest,
    "session/cancel": schema.CancelNotification,
}


def received(store):
    return [json.loads(line) for line in (store / "received").read_text().splitlines()]


def methods(store):
    return [line["method"] for line in received(store) if "method" in line]


@pytest.fixture
def store(tmp_path):
    """The agent's own folder. All that the pool sent the agent must fit the official schema."""
    (folder := tmp_path / "agent").mkdir()
    yield folder
    for line in received(folder) if (folder / "received").exists() else ():
        assert line["jsonrpc"] == "2.0"
        if "method" in line:
            model, sent = MODELS[line["method"]], line["params"]
        elif "result" in line:
            model, sent = schema.RequestPermissionResponse, line["result"]
        else:
            model, sent = schema.Error, line["error"]
        # The models drop what they don't know, and replace some bad values with defaults.
        parsed = model.model_validate(sent)
        assert parsed.model_dump(mode="json", by_alias=True, exclude_unset=True) == sent


def agent(store, *traits):
    outside_home = [] if store == "~" else [store]
    sandbox = Sandbox(write=outside_home) if confinement.has_namespaces() else None
    return Acp(command=[sys.executable, PROGRAM, store], args=traits, sandbox=sandbox)


def test_a_command_is_required():
    with pytest.raises(InvalidRequest, match="whole command line"):
        Acp()


async def test_a_replay_is_neither_delivered_nor_journalled_again(make_pool, store, state_dir):
    async with make_pool(agent(store, "load"), sink=(sink := Recorder())) as pool:
        chat = pool.session("chat")
        await chat.ask("zebra42")
        assert (await chat.suspend()).outcome == "suspended"
        turn = await chat.submit("recall")
        assert "".join([step.text async for step in turn.stream()]) == "zebra42"
        assert not (await turn).context_lost
        await turn.deliveries()
        assert sink.texts == ["echo: zebra42", "zebra42"]
        journal = bridge.read_turns((await chat.info()).transcript_path, "acp")
        assert [one.text for one in journal] == sink.texts
        await chat.delete()
        assert files_with("zebra42", state_dir) == []


async def test_requests_of_the_agent_are_answered_and_a_cancel_is_sent(make_pool, store):
    async with make_pool(agent(store), approver=(approver := ManualApprover())) as pool:
        chat = pool.session("chat")
        for verdict, option in [(True, "id-of-allow_once"), (False, "id-of-reject_once")]:
            turn = await chat.submit("ask")
            request, answer = await approver.next_call()
            assert request.summary == "execute: make"
            answer.set_result(verdict)
            assert said(await turn) == ("replied", option)
        assert said(await chat.ask("read")) == ("replied", "error -32601")

        turn = await chat.submit("wait")
        await speaking(turn)
        await chat.interrupt()
        assert (*said(await turn), (await turn).text) == ("interrupted", "stopped", "")


async def test_an_agent_that_cannot_resume_is_never_suspended(make_pool, store):
    async with make_pool(agent(store)) as pool:
        chat = pool.session("chat")
        await chat.ask("one")
        assert (await chat.suspend()).outcome == "backend_not_suspendable"
        assert said(await chat.ask("recall")) == ("replied", "one")

        assert said(await chat.ask("stop refusal")) == ("failed", "rejected")
        assert said(await chat.ask("stop max_turn_requests")) == ("failed", "api")
        assert said(await chat.ask("stop end_turn")) == ("silent", "")
        assert "no way to compact" in (await (await chat.compact())).error.message
        assert (await chat.info()).generation == 1


@pytest.mark.parametrize(("traits", "blocks"), [([], "text image"), (["blind"], "text")])
async def test_an_image_is_sent_only_if_the_agent_takes_it(make_pool, store, traits, blocks):
    async with make_pool(agent(store, *traits)) as pool:
        reply = await pool.session("chat").ask("look", files=[("photo.png", PNG)])
    assert reply.text == blocks
    assert "photo.png" in received(store)[-1]["params"]["prompt"][0]["text"]


@pytest.mark.parametrize(
    ("kind", "words", "message"),
    [
        (Acp, ["logged-out"], "Authentication required: log in"),
        (Gemini, [], f"0.1.0 is too old: install {Gemini.oldest_version}"),
        (Hermes, ["--model=other"], "ignores --model"),
    ],
)
async def test_a_start_that_cannot_work_fails_at_once_with_its_cure(
    make_pool, store, kind, words, message
):
    refused = kind(command=[sys.executable, PROGRAM, store], args=words, env={"HOME": store})
    async with make_pool(refused) as pool:
        reply = await pool.session("chat").ask("hello")
        assert said(reply) == ("failed", "start_failed") and message in reply.error.message
        assert (await pool.session("chat").info()).generation == 1


async def test_an_export_carries_what_the_agent_keeps_in_its_home(state_dir, tmp_path):
    archive = tmp_path / "chat.tar.gz"
    in_home = agent("~", "load")
    async with Pool(in_home, state_dir=tmp_path / "first") as pool:
        await pool.session("chat").ask("one")
        await pool.session("chat").export(archive)
    shutil.rmtree(tmp_path / "first")
    async with Pool(in_home, state_dir=state_dir) as pool:
        reply = await (await pool.import_session(archive)).ask("recall")
        assert (reply.text, reply.context_lost) == ("one", False)


async def test_an_error_inside_the_agent_retires_it(make_pool, store):
    async with make_pool(agent(store, "load", "resume")) as pool:
        chat = pool.session("chat")
        reply = await chat.ask("crash")
        assert said(reply) == ("failed", "api")
        assert "a bug in the agent" in reply.error.message
        assert said(await chat.ask("recall")) == ("replied", "crash")
        assert (await chat.info()).generation == 2
    assert "session/resume" in methods(store) and "session/load" not in methods(store)


async def test_a_block_that_is_not_text_is_in_the_reply(make_pool, store):
    link = {"type": "resource_link", "name": "report", "uri": "https://x.example/r"}
    file = {"type": "resource", "resource": {"uri": "file:///r.md", "text": "All is well."}}
    blob = {"type": "resource", "resource": {"uri": "file:///r.pdf", "blob": "AA=="}}
    image = {"type": "image", "mimeType": "image/png", "data": "AA=="}
    cases = [
        (["It is at ", link, "."], "It is at https://x.example/r."),
        (["See", link, blob, "too"], "See https://x.example/r file:///r.pdf too"),
        ([file], "All is well."),
        (["Here:", file, "Bye."], "Here:\n\nAll is well.\n\nBye."),
        ([image], "[The agent sent image/png, which a reply can't hold.]"),
    ]
    async with make_pool(agent(store)) as pool:
        for parts, text in cases:
            blocks = [
                {"type": "text", "text": one} if isinstance(one, str) else one for one in parts
            ]
            reply = await pool.session("chat").ask(f"blocks {json.dumps(blocks)}")
            assert said(reply) == ("replied", text)


@pytest.mark.parametrize("killed", [False, True])
async def test_text_outside_any_turn_is_delivered_once(make_pool, store, killed):
    async with make_pool(agent(store, "load"), sink=(sink := Recorder())) as pool:
        chat = pool.session("chat")
        await chat.ask("later")
        info = await chat.info()
        (store / "go").touch()
        await until(lambda: "is done" in Path(info.transcript_path).read_text())
        if killed:
            os.kill(info.worker_pid, signal.SIGKILL)
        await (await chat.submit("next")).deliveries()
    assert sink.texts == ["echo: later", "The build is done.", "echo: next"]


async def test_the_pool_logs_in_only_with_the_method_that_it_was_given(make_pool, store):
    plain = agent(store, "resume", "logged-out")
    agents = {"none": plain} | {id: replace(plain, auth_method=id) for id in ("key", "wrong")}
    async with make_pool(agents) as pool:
        for name in ("none", "wrong"):
            reply = await pool.session(name, agent=name).ask("hello")
            assert said(reply) == ("failed", "start_failed")
            assert "browser, key" in reply.error.message
            assert ("authenticate" in methods(store)) == (name == "wrong")
        chat = pool.session("key", agent="key")
        await chat.ask("one")
        await chat.suspend()
        assert said(await chat.ask("recall")) == ("replied", "one")


async def test_an_error_that_names_no_request_fails_the_turn(make_pool, store):
    async with make_pool(agent(store, "resume"), turn_timeout_s=20) as pool:
        chat = pool.session("chat")
        reply = await chat.ask("garble")
        assert (said(reply), reply.error.message) == (("failed", "api"), "Parse error")
        assert said(await chat.ask("next")) == ("replied", "echo: next")


async def test_an_answer_that_stopped_at_a_limit_is_marked_and_stays_so(make_pool, store, tmp_path):
    async with make_pool(agent(store, "resume")) as pool:
        chat = pool.session("chat")
        for reason in ("max_tokens", "max_turn_requests"):
            half, nothing = await chat.ask(f"half {reason}"), await chat.ask(f"stop {reason}")
            assert (said(half), half.truncated) == (("replied", "half"), True)
            assert (said(nothing), nothing.truncated) == (("failed", "api"), True)
        assert not (await chat.ask("whole")).truncated
        await chat.export(tmp_path / "chat.tar.gz")
        copy = await pool.import_session(tmp_path / "chat.tar.gz", id="copy")
        assert (await copy.turn(half.turn_id)).truncated


async def test_only_a_whole_list_shows_that_a_conversation_is_gone(make_pool, store):
    async with make_pool(agent(store, "resume", "list", "vague")) as pool:
        chat = pool.session("chat")
        await chat.ask("one")
        await chat.suspend()
        (store / "broken").touch()
        turn = await chat.submit("recall")
        await until(lambda: methods(store).count("session/list") == 2)
        (store / "broken").unlink()
        assert ((await turn).text, (await turn).context_lost) == ("one", False)

        await chat.suspend()
        Path((await chat.info()).transcript_path).unlink()  # The agent does not need the journal.
        reply = await chat.ask("recall")
        assert (reply.text, reply.context_lost) == ("one recall", False)

        await chat.suspend()
        next(store.glob("*.json")).unlink()
        reply = await chat.ask("recall")
        assert reply.context_lost and reply.text.startswith("echo: <earlier_conversation>")
        assert '{"user": "one", "you": "echo: one"}' in reply.text


async def test_an_answer_that_the_worker_never_read_is_delivered_once(make_pool, store):
    async with make_pool(agent(store, "load"), sink=(sink := Recorder())) as pool:
        chat = pool.session("chat")
        await chat.ask("before")
        turn = await chat.submit("after go")
        await speaking(turn)
        info = await chat.info()
        freeze(info.worker_pid)
        (store / "go").touch()
        output = Path(info.transcript_path).with_suffix("") / "output"
        await until(lambda: "end_turn" in output.read_text())
        assert "the rest" not in Path(info.transcript_path).read_text()
        os.kill(info.worker_pid, signal.SIGKILL)
        assert said(await turn) == ("replied", "Here is the rest.")

        after = await chat.submit("exit")
        assert (said(await after), (await after).context_lost) == (("replied", "echo: exit"), False)
        await after.deliveries()
    assert sink.texts == ["echo: before", "Here is the rest.", "echo: exit"]
