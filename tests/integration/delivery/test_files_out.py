"""Files that the host sends, and the lifetime of the pool's copies."""

import asyncio

import pytest

from tests.support.chat import Chat
from tests.support.delivery import files_with, hang, statuses
from tests.support.host import hosted
from tests.support.sinks import Recorder
from tests.support.waiting import until
from worker_pool import InvalidRequest, Sink

PNG = b"\x89PNG\r\n\x1a\n walnut"


class HangsInSendFile(Sink):
    def __init__(self, report):
        self._report = report

    async def send(self, message):
        pass

    async def send_file(self, message):
        self._report(message)
        await hang()

    approve = staticmethod(hang)


async def test_each_file_is_a_message_after_the_text(make_pool, cwd, state_dir):
    chat = Chat()
    (cwd / "notes.txt").write_text("walnut")
    async with make_pool(sink=chat) as pool:
        session = pool.session("chat")
        sent = await session.send("Here.", files=["notes.txt", ("../../photo", PNG)])
        assert [(one.handle, one.status) for one in sent] == [(f"m{n}", "sent") for n in (1, 2, 3)]
        assert files_with("walnut", state_dir) == []
        assert [entry.text for entry in await session.history()] == ["Here.", "notes.txt", "photo"]
        with pytest.raises(InvalidRequest, match="is a file"):
            await session.edit("m2", "other")
    assert chat.files == [("notes.txt", b"walnut"), ("photo", PNG)]
    described = [(one.file.media_type, one.file.size) for one in chat.sent[1:]]
    assert described == [("text/plain", 6), ("image/png", len(PNG))]


async def test_a_large_file_gets_the_time_that_its_upload_needs(make_pool):
    class Slow(Recorder):
        async def send_file(self, message):
            await (hang() if message.file.name == "small" else asyncio.sleep(0.1))

    async with make_pool(sink=Slow(), send_timeout_s=0.01) as pool:
        sent = await pool.session("chat").send(files=[("small", b"1"), ("large", bytes(3_000_000))])
    assert statuses(sent) == ["unconfirmed", "sent"]


async def test_a_bad_call_sends_and_keeps_nothing(make_pool, state_dir):
    chat, good = Chat(), ("good", b"walnut")
    async with make_pool(sink=chat, max_file_bytes=10) as pool:
        for files, cause in [
            ([good, "missing"], "can't be read"),
            ([good, ("big", bytes(11))], "too large"),
            ([good] * 21, "takes 20"),
            ("one path", "must be a list"),
        ]:
            with pytest.raises(InvalidRequest, match=cause):
                await pool.session("chat").send("Here.", files=files)
        with pytest.raises(InvalidRequest, match="empty"):
            await pool.session("chat").send()
    assert (chat.offered, files_with("walnut", state_dir)) == ([], [])


async def test_a_copy_lasts_until_a_resend_works_or_the_session_is_deleted(make_pool, state_dir):
    async with make_pool(sink=Recorder()) as pool:  # This sink has no send_file.
        sent = await pool.session("chat").send(files=[("a", b"walnut"), ("b", b"hazel")])
        assert statuses(sent) == ["failed", "failed"]
    chat = Chat()
    async with make_pool(sink=chat) as pool:
        assert statuses(await pool.session("chat").resend("m1")) == ["sent"]
        assert chat.files == [("a", b"walnut")]
        assert (files_with("walnut", state_dir), files_with("hazel", state_dir)) == ([], ["b"])
        await pool.session("chat").delete()
        assert files_with("hazel", state_dir) == []


async def test_a_file_survives_a_kill_in_mid_send(make_pool, state_dir):
    async with hosted(state_dir, bot=HangsInSendFile) as host:
        host.session("chat").begin("send", files=[("a", b"walnut")])
        await until(lambda: host.calls)
        await host.kill()
    chat = Chat()
    async with make_pool(sink=chat):
        await until(lambda: chat.files and not files_with("walnut", state_dir))
    assert chat.files == [("a", b"walnut")]
    assert (chat.sent[0].key, chat.sent[0].redelivered) == (host.calls[0].key, True)


async def test_a_file_goes_although_its_caller_is_cancelled(make_pool):
    chat = Chat()
    async with make_pool(sink=chat) as pool:
        session = pool.session("chat")
        await session.send("Hello.")
        await until(lambda: chat.sent)
        sending = asyncio.create_task(session.send(files=[("big", bytes(20_000_000))]))
        await until((pool.state_dir / "sessions" / "1" / "outgoing").exists)
        sending.cancel()
        await session.close()
        assert [name for name, _ in chat.files] == ["big"]


async def test_with_no_sink_a_file_counts_as_sent_and_is_not_kept(pool, state_dir):
    assert statuses(await pool.session("chat").send(files=[("a", b"walnut")])) == ["sent"]
    await until(lambda: not files_with("walnut", state_dir))
