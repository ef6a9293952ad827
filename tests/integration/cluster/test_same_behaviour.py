"""A bot can't tell a `Cluster` from a `Pool`: each test here runs on both."""

import asyncio
import inspect
from contextlib import asynccontextmanager
from datetime import UTC, datetime, timedelta

import pytest

from tests.support.sinks import Recorder
from tests.support.waiting import in_state, next_event, speaking, until
from worker_pool import (
    Allow,
    Demo,
    Deny,
    HandleNotFound,
    InvalidRequest,
    Limits,
    Pool,
    PoolClosed,
    Question,
    QueueFull,
    RetryLater,
    Session,
    Turn,
    TurnEnded,
    WorkerRetired,
)
from worker_pool.cluster import Cluster, ClusterSession, ClusterTurn

ODD_ID = "a.b *>\n猫/../$JS"


@pytest.fixture(params=["pool", "cluster"])
def opened(request, tmp_path, make_node, make_cluster):
    @asynccontextmanager
    async def open_it(*, sink=None, approver=None, **limits):
        if request.param == "cluster":
            async with make_node("a", **limits), make_cluster(sink=sink, approver=approver) as pool:
                yield pool
        else:
            folders = {"state_dir": tmp_path / "state", "work_dir": tmp_path / "folders"}
            limits = Limits(shutdown_grace_s=0, **limits)
            async with Pool(Demo(), sink=sink, approver=approver, limits=limits, **folders) as pool:
                yield pool

    return open_it


class FileRecorder(Recorder):
    def __init__(self, on_send=None):
        super().__init__(on_send)
        self.files, self.changes, self.previews = [], [], []

    async def send_file(self, message):
        self.files.append((message.file.name, message.file.path.read_bytes()))

    async def edit(self, message):
        self.changes.append((message.platform_id, message.text))

    async def recall(self, message):
        self.changes.append((message.platform_id, None))


def statuses(deliveries):
    return [delivery.status for delivery in deliveries]


@pytest.mark.parametrize(
    ("local", "remote"), [(Pool, Cluster), (Session, ClusterSession), (Turn, ClusterTurn)]
)
def test_every_call_takes_the_same_arguments(local, remote):
    def arguments(function):
        return {
            (p.name, p.kind, p.default) for p in inspect.signature(function).parameters.values()
        }

    for name, function in inspect.getmembers(local, inspect.isfunction):
        if not name.startswith("_"):
            assert arguments(function) <= arguments(getattr(remote, name)), name


async def test_a_conversation_from_its_first_prompt_to_its_deletion(opened):
    async with opened(sink=(sink := FileRecorder())) as pool:
        events, chat = pool.events(), pool.session(ODD_ID, route="room", options={"a": 1})
        assert await chat.info() is None
        first = await chat.ask("walnut", turn_id=ODD_ID, metadata={"to": [7, None]})
        assert (first.text, first.metadata) == ("echo: walnut", {"to": [7, None]})
        assert (await next_event(events, TurnEnded)).reply == first
        assert await chat.ask("repeated", turn_id=ODD_ID) == first
        [delivery] = await chat.turn(ODD_ID).deliveries()
        assert (delivery.status, delivery.platform_id) == ("sent", "p1")
        assert await until(lambda: sink.ended) == [(first, "room")]

        await chat.edit(delivery.handle, "almond")
        [note] = await chat.send("a note")
        await chat.recall(note.handle)
        assert sink.changes == [("p1", "almond"), ("p2", None)]
        assert [entry.text for entry in await chat.history()] == ["walnut", "almond"]

        result = await chat.suspend()
        assert result.outcome == "suspended"
        assert (await next_event(events, WorkerRetired)).retirement == result.retirement
        assert await chat.wait_dormant() == result.retirement
        await chat.configure({"a": 2})
        async with chat.transfer("hall"):
            pass
        assert (await chat.ask("{{recall}}")).text == "walnut"
        assert (await (await chat.compact())).outcome == "silent"
        [info] = await pool.sessions()
        assert (info.id, info.route, info.options, info.generation) == (ODD_ID, "hall", {"a": 2}, 2)
        assert (await chat.turns())[0].id == ODD_ID

        await chat.close()
        assert [info.id for info in await pool.sessions(closed=True)] == [ODD_ID]
        await chat.delete()
        assert (await chat.history(), await pool.count_sessions()) == ([], 0)
    with pytest.raises(PoolClosed):
        await chat.ask("too late")


async def test_turns_stream_merge_wait_and_stop(opened):
    async with opened() as pool:
        chat = pool.session("chat")
        turn = await chat.submit("piece by piece {{slow:0.2}}")
        pieces = [step.text async for step in turn.stream() if step.kind == "text"]
        assert "".join(pieces) == (await turn).text == "echo: piece by piece"

        await speaking(long := await chat.submit("long {{slow:30}}"))
        merged = [await chat.submit(word, when_busy="merge") for word in ("one", "two")]
        later = await chat.submit("later", not_before=datetime.now(UTC) + timedelta(days=1))
        await later.cancel()
        await chat.interrupt()
        assert [(await one).outcome for one in (later, long, *merged)] == [
            *("interrupted", "interrupted", "merged", "replied")
        ]
        assert (await merged[0]).merged_into == merged[1].id
        assert (await chat.ask("{{status:429}}")).error.code == "rate_limit"


async def test_approvals_and_questions(opened):
    asked, withdrawn = [], asyncio.Event()

    async def approver(request):
        asked.append(request)
        match request.questions or request.input["command"]:
            case "ls":
                return Allow(remember=True)
            case "hang":
                try:
                    await asyncio.Event().wait()
                finally:
                    withdrawn.set()
            case (Question(text="Which?" | "Misfit?"),):
                return Allow(answers={"Which?": "B"})
            case (Question(text="Raise?"),):
                raise RuntimeError
            case (Question(text="Cancel?"),):
                raise asyncio.CancelledError
        return Deny("not today")

    async with opened(approver=approver) as pool:
        chat = pool.session("chat")
        for _ in range(2):
            assert (await chat.ask("go {{tool:ls}}", metadata=5)).text == "echo: go"
        assert [(one.tool, one.session_id, one.metadata) for one in asked] == [("Bash", "chat", 5)]
        assert (await chat.ask("{{question:Which?|A|B}}")).text == "answer: B"
        assert asked[-1].questions == (Question("Which?", ("A", "B")),)
        assert (await chat.ask("{{question:Other?|A}}")).text == "denied: not today"
        assert (await chat.ask("{{question:Raise?|A}}")).text.startswith("denied")
        assert (await chat.ask("{{question:Cancel?|A}}")).text.startswith("denied")
        assert "could not be matched" in (await chat.ask("{{question:Misfit?|A}}")).text
        turn = await chat.submit("{{tool:hang}}")
        await until(lambda: asked[-1].turn_id == turn.id)
        await turn.cancel()
        await until(withdrawn.is_set)


async def test_files_and_a_text_of_2_mb_go_each_way(opened, tmp_path):
    text, data = "猫 and 😀\n" * 160_000 + "end", bytes(range(256)) * 8000
    (tmp_path / "big.bin").write_bytes(data)
    sink = FileRecorder()
    sink.max_chars = 10_000_000
    async with opened(sink=sink, max_prompt_chars=2_000_000) as pool:
        chat = pool.session("chat")
        turn = await chat.submit(text)
        assert (await turn).text == "echo: " + text
        assert statuses(await turn.deliveries()) == ["sent"] and sink.texts == ["echo: " + text]
        reply = await chat.ask("{{files}}", files=[tmp_path / "big.bin", ("empty.txt", b"")])
        assert reply.text == f"big.bin: {len(data)} bytes\nempty.txt: 0 bytes"
        assert statuses(await chat.send(files=[tmp_path / "big.bin"])) == ["sent"]
        assert sink.files == [("big.bin", data)]

        await chat.export(tmp_path / "archive")
        copy = await pool.import_session(tmp_path / "archive", id="copy")
        assert await copy.turn(turn.id) == type(reply)(**vars(await turn) | {"session_id": "copy"})


async def test_a_reply_is_previewed_and_then_split_as_the_sink_counts(opened):
    class Telegram(FileRecorder):
        max_chars, preview_every_s = 20, 0.01

        def length(self, text):
            return len(text.encode("utf-16-le")) // 2

        async def preview(self, preview):
            self.previews.append(preview)
            return "draft"

    async def approver(_):
        return bool(await until(lambda: sink.previews))

    async with opened(sink=(sink := Telegram()), approver=approver) as pool:
        await pool.session("chat").send("The sink is listening.")
        turn = await pool.session("chat").submit("😀" * 15 + "{{tool:wait}}")
        await turn.deliveries()
    pieces = [message for message in sink.sent if message.turn_id == turn.id]
    assert "".join(piece.text for piece in pieces) == "echo: " + "😀" * 15
    assert max(sink.length(piece.text) for piece in pieces) <= 20
    assert pieces[0].replaces == "draft"


async def test_a_sink_that_fails_costs_only_that_send(opened, caplog):
    async def on_send(message):
        tries = [one for one in sink.offered if one.key == message.key]
        if len(tries) == 1 and message.text == "echo: refused":
            raise ConnectionError("https://platform/secret-token")
        if len(tries) == 1 and message.text == "busy":
            raise RetryLater(0.01)
        if message.text == "hangs":
            await asyncio.Event().wait()

    async with opened(sink=(sink := Recorder(on_send))) as pool:
        chat = pool.session("chat")
        [failed] = await (await chat.submit("refused")).deliveries()
        assert failed.status == "failed"
        assert "(m1) was not delivered" in (await chat.ask("next")).text
        assert statuses(await chat.resend(failed.handle)) == ["sent"]
        [sent] = await chat.send("busy")
        assert sent.status == "sent"
        with pytest.raises(InvalidRequest, match="has no edit"):
            await chat.edit(sent.handle, "changed")
        sink.call_timeout_s = 0.1
        assert statuses(await chat.send("hangs")) == ["unconfirmed"]
    assert "secret-token" not in caplog.text


async def test_a_sink_may_call_its_own_session(opened):
    class CallsBack(Recorder):
        async def send(self, message):
            if message.text == "echo: first":
                await pool.session("chat").send("from send")
                await pool.session("chat").ask("second")
            return await super().send(message)

        async def turn_ended(self, reply, route):
            if reply.text == "echo: second":
                await pool.session("chat").close()
                await pool.session("chat").send("from turn_ended")
            await super().turn_ended(reply, route)

    async with opened(sink=(sink := CallsBack())) as pool:
        await pool.session("chat").ask("first")
        await until(lambda: len(sink.ended) == 2)
        assert sink.texts == ["echo: first", "from send", "echo: second", "from turn_ended"]
        assert await pool.session("chat").info() is None


async def test_a_refusal_keeps_its_type_and_leaves_no_session(opened, tmp_path):
    async with opened(max_queued=1, max_file_bytes=10) as pool:
        chat = pool.session("chat")
        for wrong in (
            lambda: chat.ask(" "),
            lambda: chat.ask(5),
            lambda: chat.ask("lone \ud800"),
            lambda: chat.ask("x" * 1_000_001),
            lambda: chat.ask("x", metadata={1, 2}),
            lambda: chat.ask("x", when_busy="later"),
            lambda: chat.ask("x", not_before=datetime.now()),
            lambda: chat.ask("x", files=[("big", b"x" * 11)]),
            lambda: chat.ask("x", files=[tmp_path / "missing"]),
            lambda: chat.history(limit=-1),
            lambda: chat.turn("unknown"),
            lambda: chat.export(tmp_path / "archive"),
            lambda: pool.session(""),
            lambda: pool.session("x" * 10_001).ask("x"),
            lambda: pool.session("chat", agent="unknown").ask("x"),
            lambda: pool.session("chat", cwd=tmp_path / "missing").ask("x"),
            lambda: pool.import_session(__file__),
            lambda: pool.sessions(after="unknown"),
        ):
            with pytest.raises(InvalidRequest):
                await wrong()
        with pytest.raises(HandleNotFound):
            await chat.edit("m1", "x")
        assert await pool.sessions() == []
        await chat.submit("{{slow:30}}")
        await in_state(chat, "working")
        await chat.submit("waits")
        with pytest.raises(QueueFull):
            await chat.submit("one too many")


async def test_those_who_wait_when_the_block_ends_get_pool_closed(opened):
    async with opened() as pool:
        later = await pool.session("chat").submit("x", not_before=datetime.now(UTC) + timedelta(1))
        waits = [asyncio.ensure_future(later), asyncio.ensure_future(anext(later.stream()))]
        await pool.session("chat").info()
    for wait in waits:
        with pytest.raises(PoolClosed):
            await wait


async def test_calls_on_all_sessions(opened, tmp_path):
    async with opened(sink=Recorder()) as pool:
        await pool.session("a").wake()
        for id in "bc":
            await pool.session(id).send("hello")
        assert [info.id for info in await pool.sessions(live_only=True)] == ["a"]
        assert [info.id for info in await pool.sessions(after="a", limit=1)] == ["b"]
        assert [one.session_id for one in await pool.sweep()] == ["a"]
        assert [one.outcome for one in await pool.suspend_all()] == ["no_live_worker"] * 3
        await pool.backup(tmp_path / "backup")
        assert [*(tmp_path / "backup").iterdir()]
        assert sorted(await pool.purge(inactive_for=timedelta(0))) == [*"abc"]
        await speaking(turn := await pool.session("a").submit("running {{slow:0.2}}"))
        await pool.drain()
        assert await pool.session("a").turns(open_only=True) == []
        assert (await turn).outcome == "replied"


async def test_settings_authors_schemas_and_commands(opened):
    async with opened() as pool:
        chat = pool.session("chat", options=1, model="small", instructions="Be brief.")
        await chat.configure(model="large")
        await chat.configure(2)
        await chat.configure(instructions="Be kind.")
        assert (await chat.ask("{{settings}}")).text == "large: Be kind."
        assert (await chat.info()).options == 2
        reply = await chat.ask("{{say:[1]}}", schema=list[int], author="ann", deliver=False)
        assert (reply.data, reply.author) == ([1], "ann")
        assert [one.name for one in await chat.commands()] == ["echo"]
        assert (await (await chat.command("echo", "hi"))).text == "echo: /echo hi"
        with pytest.raises(InvalidRequest, match="not one of"):
            await chat.command("clear")
        assert "/echo hi" in [entry.text for entry in await chat.history()]
