"""An archive carries a whole session to another pool, and a bad one changes nothing there."""

import asyncio
import io
import json
import os
import shutil
import tarfile
import threading
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from tests.support.delivery import failing, files_with, lines, statuses
from tests.support.sinks import Recorder
from tests.support.waiting import PATIENCE_S, in_state, until
from worker_pool import Allow, Demo, InvalidRequest, Pool, RetryLater, StoreError
from worker_pool._system import tree


async def test_a_session_goes_on_in_another_pool_when_the_first_is_gone(pool_at, archive, tmp_path):
    async with pool_at("a", sink=failing("unlucky")) as pool:
        chat = pool.session("chat", route="room", options={"model": "small"})
        first = await chat.ask("walnut", turn_id="seen", metadata={"to": 7})
        await chat.send("unlucky")
        folder = Path((await chat.info()).cwd)
        (folder / "bin").mkdir()
        (folder / "bin/run").write_text("#!/bin/sh")
        (folder / "bin/run").chmod(0o755)
        (folder / "link").symlink_to("bin/run")
        await chat.export(archive)
        assert (await chat.info()).state == "dormant"
        history = await lines(chat)
    shutil.rmtree(tmp_path / "a")
    starts = []
    async with pool_at("b", Demo(env=starts.append), sink=(sink := Recorder())) as pool:
        await pool.session("other").ask("This turn has the number that the archive's had.")
        chat = await pool.import_session(archive)
        assert await lines(chat) == history
        assert await chat.ask("repeated", turn_id="seen") == first
        reply = await chat.ask("{{recall}}", proactive=True)
        assert (reply.text, reply.context_lost) == ("walnut", False)
        assert statuses(await chat.resend("m2")) == ["sent"]
        assert "(m2) was not delivered" not in (await chat.ask("next")).text
        moved = Path((await chat.info()).cwd)
    assert moved == pool.work_dir / folder.name
    assert (moved / "link").is_symlink() and (moved / "link").stat().st_mode & 0o777 == 0o755
    assert starts[-1].options == {"model": "small"}
    assert [(m.handle, m.route) for m in sink.sent[1:3]] == [("m3", "room"), ("m2", "room")]


async def test_a_stale_archive_runs_no_prompt_that_its_source_may_have_run(pool_at, archive):
    async with pool_at("a") as pool:
        chat = pool.session("chat")
        await chat.ask("walnut")
        await chat.suspend()
        now = datetime.now(UTC)
        await chat.submit("tomorrow", turn_id="later", not_before=now + timedelta(days=1))
        soon = await chat.submit("soon", not_before=now + timedelta(seconds=2))
        await chat.export(archive)
        assert (await soon).outcome == "replied"
    async with pool_at("b", sink=(sink := Recorder())) as pool:
        chat = await pool.import_session(archive, stale=True)
        await until(lambda: sink.ended)
        assert (sink.ended[0][0].turn_id, sink.ended[0][0].outcome) == (soon.id, "interrupted")
        assert [turn.id for turn in await chat.turns(open_only=True)] == ["later"]
        reply = await chat.ask("{{recall}}")
        assert (reply.text, reply.context_lost) == ("walnut", True)
        assert not (await chat.ask("next")).context_lost


async def test_a_copy_under_another_id_shares_nothing_with_its_source(pool_at, archive):
    async with pool_at("a") as pool:
        chat = pool.session("chat")
        await chat.ask("walnut")
        await chat.export(archive)
        with pytest.raises(InvalidRequest, match="in use"):
            await pool.import_session(archive)
        copy = await pool.import_session(archive, id="copy")
        await copy.ask("almond")
        assert (await copy.info()).route == "copy"
        assert (await chat.ask("{{recall}}")).text == "walnut"
        await chat.delete()
        assert (await copy.ask("{{recall}}")).text == "walnut\nalmond"
        await copy.delete()
        assert files_with("walnut", pool.state_dir) == []


async def test_an_export_waits_for_the_running_and_the_queued_turns(pool_at, archive):
    async with pool_at("a") as pool:
        chat = pool.session("chat")
        await chat.submit("{{slow:0.2}}")
        await chat.submit("queued", turn_id="t")
        await chat.export(archive)
        copy = await pool.import_session(archive, id="copy")
        assert await copy.turns(open_only=True) == []
        assert (await copy.turn("t")).text == "echo: queued"


async def test_files_merges_approvals_and_waiting_prompts_are_carried(pool_at, archive, tmp_path):
    asked, next_year = [], datetime.now(UTC) + timedelta(days=365)

    async def approve(request):
        asked.append(request)
        return Allow(remember=True)

    async with pool_at("a", approver=approve) as pool:
        chat = pool.session("chat")
        await chat.submit("{{tool:ls}}")
        await chat.submit("first", turn_id="merged", when_busy="merge")
        await chat.ask("second", turn_id="carrier", when_busy="merge")
        await chat.submit("later", turn_id="scheduled", not_before=next_year)
        await pool.drain()
        await chat.submit("{{tool:ls}}", turn_id="parked", files=[("notes.txt", b"walnut")])
        await chat.export(archive)
        usage = (await chat.info()).usage
    shutil.rmtree(tmp_path / "a")
    async with pool_at("b", approver=approve) as pool:
        await pool.session("other").ask("This turn has a number that the archive's had.")
        chat = await pool.import_session(archive)
        assert (await chat.turn("merged")).merged_into == "carrier"
        parked = await chat.turn("parked")
        (file,) = pool.state_dir.glob("sessions/*/inbox/*/notes.txt")
        assert str(file) in parked.text and file.read_bytes() == b"walnut"
        assert [turn.id for turn in await chat.turns(open_only=True)] == ["scheduled"]
        total = (await chat.info()).usage.input_tokens
        assert total == usage.input_tokens + parked.usage.input_tokens
    assert len(asked) == 1


async def test_imported_prompts_run_once_each_in_their_order_and_at_their_time(pool_at, archive):
    async with pool_at("a") as pool:
        chat = pool.session("chat")
        await chat.ask("walnut")
        await pool.drain()
        soon = datetime.now(UTC) + timedelta(seconds=1)
        await chat.submit("{{recall}}", turn_id="scheduled", not_before=soon)
        await chat.submit("one")
        for prompt in ("two", "three"):
            await chat.submit(prompt, when_busy="merge")
        await (await chat.submit("cancelled")).cancel()
        await chat.export(archive)
    async with pool_at("b", sink=(sink := Recorder())) as pool:
        chat = await pool.import_session(archive)
        await until(lambda: len(sink.ended) == 4)
        assert max(entry.at for entry in await chat.history()) >= soon
        recalled = (await chat.turn("scheduled")).text
    assert recalled == "walnut\none\ntwo\n\nthree"
    assert [m.text for m in sink.sent] == ["echo: one", "echo: two\n\nthree", recalled]


async def test_a_message_that_was_unsent_is_sent_after_the_import(pool_at, archive):
    async with pool_at("a", sink=(stuck := Recorder(retry_later)), send_timeout_s=0.2) as pool:
        await pool.session("chat").ask("walnut")
        await pool.session("chat").export(archive)
    async with pool_at("b", sink=(sink := Recorder())) as pool:
        await pool.import_session(archive)
        await until(lambda: sink.ended)
    assert [(m.key, m.redelivered) for m in sink.sent] == [(stuck.offered[0].key, True)]


@pytest.mark.parametrize("event", ["falls due", "is cancelled"])
async def test_a_scheduled_prompt_that_ends_during_the_export_does_not_run_again(
    event, pool_at, archive, monkeypatch
):
    writing, may_write, write = threading.Event(), threading.Event(), os.replace

    def slow_disk(source, target):
        if os.fspath(target) == str(archive):
            writing.set()
            may_write.wait(PATIENCE_S)
        write(source, target)

    monkeypatch.setattr(os, "replace", slow_disk)
    async with pool_at("a") as pool, pool_at("b", sink=(sink := Recorder())) as other:
        chat, soon = pool.session("chat"), timedelta(seconds=1 if event == "falls due" else 600)
        turn = await chat.submit("walnut", not_before=datetime.now(UTC) + soon)
        exporting = asyncio.create_task(chat.export(archive))
        await until(writing.is_set)
        if event == "is cancelled":
            await turn.cancel()
        reply = await turn
        may_write.set()
        await exporting
        copy = await other.import_session(archive)
        assert await copy.turns(open_only=True) == []
        assert await copy.turn(turn.id) == reply and not sink.offered


async def test_a_cancelled_export_frees_its_session_at_once_and_leaves_no_file(
    pool_at, archive, monkeypatch
):
    writing, may_write, add_file = threading.Event(), threading.Event(), tarfile.TarFile.addfile

    def slow_disk(*args):
        writing.set()
        may_write.wait()
        add_file(*args)

    monkeypatch.setattr(tarfile.TarFile, "addfile", slow_disk)
    async with pool_at("a") as pool:
        await (chat := pool.session("chat")).ask("walnut")
        exporting = asyncio.create_task(chat.export(archive))
        await until(writing.is_set)
        exporting.cancel()
        try:
            async with asyncio.timeout(PATIENCE_S):
                await chat.ask("almond")
        finally:
            may_write.set()
        await asyncio.wait([exporting])
        assert exporting.cancelled() and not [*archive.parent.glob(f"*{archive.name}*")]


@pytest.mark.parametrize("syncs_file_system", [True, False])
async def test_an_import_of_many_files_is_on_disk_after_few_flushes_of_the_drive(
    pool_at, archive, monkeypatch, syncs_file_system
):
    def sync_file_system(fd):
        if syncs_file_system:
            synced.update(path.stat().st_ino for path in Path(pool.work_dir).rglob("*"))
        return syncs_file_system

    async with pool_at("a") as pool:
        await (chat := pool.session("chat")).ask("walnut")
        work, count = Path((await chat.info()).cwd), 2 * tree.FEW_PATHS
        for number in range(count):
            (work / str(number)).write_text(str(number))
        await chat.export(archive)
        synced, flushes, fsyncs = set(), [], []
        monkeypatch.setattr(tree, "sync_file_system", sync_file_system)
        monkeypatch.setattr(tree, "sync", flushes.append)
        monkeypatch.setattr(os, "fsync", lambda fd: fsyncs.append(os.fstat(fd).st_ino))
        copy = Path((await (await pool.import_session(archive, id="copy")).info()).cwd)
    assert {(copy / str(number)).stat().st_ino for number in range(count)} <= {*synced, *fsyncs}
    assert len(flushes) == 2 and (len(fsyncs) < count) == syncs_file_system


async def test_a_write_that_fails_behind_an_import_fails_the_import(pool_at, archive, monkeypatch):
    def sync_file_system(fd):
        has_failed.set()
        raise OSError("the disk failed")

    async with pool_at("a") as pool:
        await pool.session("chat").send("walnut")
        await pool.session("chat").export(archive)
        has_failed = threading.Event()
        monkeypatch.setattr("worker_pool._system.files.sync_file_system", sync_file_system)
        monkeypatch.setattr(tree.Tree, "sync", lambda _: has_failed.wait(PATIENCE_S))
        with pytest.raises(StoreError, match="the disk failed"):
            await pool.import_session(archive, id="copy")
        assert await pool.session("copy").info() is None


async def retry_later(_):
    raise RetryLater(600)


async def test_an_agent_whose_history_cannot_be_carried_says_so(pool_at, archive, caplog):
    async with pool_at("a", Demo(resumable=False)) as pool:
        await pool.session("chat").ask("walnut")
        await pool.session("chat").export(archive)
        assert "history can't be exported" in caplog.text
        copy = await pool.import_session(archive, id="copy")
        assert [(await copy.ask("hello")).context_lost for _ in range(2)] == [True, False]


async def test_an_archive_can_leave_the_work_folder_out(pool_at, archive):
    async with pool_at("a") as pool:
        chat = pool.session("chat")
        await chat.ask("walnut")
        Path((await chat.info()).cwd, "notes").write_text("mine")
        await chat.export(archive, work_folder=False)
        copy = await pool.import_session(archive, id="copy")
        assert (await copy.ask("{{recall}}")).text == "walnut"
        assert os.listdir((await copy.info()).cwd) == []


async def test_a_closed_session_stays_closed(pool_at, archive):
    async with pool_at("a") as pool:
        await pool.session("chat").ask("walnut")
        await pool.session("chat").close()
        await pool.session("chat").export(archive)
        copy = await pool.import_session(archive, id="copy")
        assert (await copy.info(), len(await copy.history())) == (None, 2)


async def test_the_files_go_to_a_chosen_cwd_or_else_the_sessions_folder(
    pool_at, archive, state_dir, cwd
):
    async with pool_at("a") as pool:
        await pool.session("chat").ask("walnut")
        Path((await pool.session("chat").info()).cwd, "notes").write_text("theirs")
        await pool.session("chat").export(archive)
    (cwd / "notes").write_text("ours")
    async with Pool(Demo(), state_dir=state_dir) as pool:
        inside = await pool.import_session(archive, id="inside")
        assert Path((await inside.info()).cwd, "notes").read_text() == "theirs"
        with pytest.raises(InvalidRequest, match="has a 'notes' already"):
            await pool.import_session(archive, cwd=cwd)
        assert {path.name: path.read_text() for path in cwd.iterdir()} == {"notes": "ours"}
        (cwd / "notes").unlink()
        await (await pool.import_session(archive, cwd=cwd)).delete()
    assert {path.name: path.read_text() for path in cwd.iterdir()} == {"notes": "theirs"}


async def test_an_export_that_cannot_be_made_names_the_cause(pool_at, archive, tmp_path):
    async with pool_at("a") as pool:
        chat = pool.session("chat")
        with pytest.raises(InvalidRequest, match="no session 'chat'"):
            await chat.export(archive)
        await chat.send("hello")
        for path, cause in {
            tmp_path / "missing/file": "does not exist",
            tmp_path: "is no file",
            pool.state_dir / "pool.db": "which it copies",
            Path((await chat.info()).cwd, "self.tar.gz"): "which it copies",
        }.items():
            with pytest.raises(InvalidRequest, match=cause):
                await chat.export(path)
        async with chat.transfer("elsewhere"):
            with pytest.raises(InvalidRequest, match="being transferred"):
                await chat.export(archive)


async def test_an_export_that_waits_can_be_cancelled_and_cuts_no_turn(pool_at, archive):
    async with pool_at("a") as pool:
        chat = pool.session("chat")
        await chat.submit("{{slow:600}}")
        exporting = asyncio.create_task(chat.export(archive))
        await in_state(chat, "working")
        exporting.cancel()
        await asyncio.wait([exporting])
        assert (await chat.info()).state == "working" and not archive.exists()


def repacked(archive, *, change=lambda name, data: data, add=()):
    """Return the archive with its files changed, or left out for None, and with more members."""
    result = io.BytesIO()
    with tarfile.open(archive) as old, tarfile.open(mode="w:gz", fileobj=result) as new:
        for member in filter(tarfile.TarInfo.isreg, old):
            if (data := change(member.name, old.extractfile(member).read())) is not None:
                member.size = len(data)
                new.addfile(member, io.BytesIO(data))
        for name, link in add:
            member = tarfile.TarInfo(name)
            if link:
                member.type, member.linkname = tarfile.SYMTYPE, link
            new.addfile(member, io.BytesIO())
    return result.getvalue()


def first_row(archive):
    with tarfile.open(archive) as tar:
        return tar.extractfile("rows.jsonl").readline()


def bad_archives(archive, outside):
    whole = archive.read_bytes()

    def changed(wanted, change):
        return repacked(archive, change=lambda name, data: change(data) if name == wanted else data)

    def with_manifest(**fields):
        return changed("manifest.json", lambda data: json.dumps(json.loads(data) | fields).encode())

    def with_row(*row):
        return changed("rows.jsonl", lambda data: data + json.dumps(row).encode())

    yield "damaged", b""
    yield "damaged", b"my notes\n"
    yield "damaged", whole[: len(whole) // 2]
    yield "damaged", whole[:-1]
    yield "damaged", whole[:-8] + bytes(4) + whole[-4:]
    yield "newer release", with_manifest(format=3)
    yield "newer release", with_manifest(store_format=99)
    yield "unknown shape", with_manifest(session={})
    yield "unknown shape", with_manifest(turn_count=0)
    yield "unknown shape", with_row("sessions", {"id": "other"})
    yield "unknown shape", with_row("turns", {"no such column": 1})
    yield "unknown shape", with_row("transcripts", {"pattern": json.dumps(f"{outside}/*")})
    stray = {"files": json.dumps([{"relative_path": "../../../pool.db"}])}
    stray |= {"id": "stray", "number": None}
    yield "leaves its folder", with_row("turns", json.loads(first_row(archive))[1] | stray)
    yield "is missing", changed("rows.jsonl", lambda _: None)
    yield "leaves its folder", repacked(archive, add=[("work/../../../outside/file", None)])
    yield "leaves its folder", repacked(archive, add=[(f"{outside}/file", None)])
    yield "collide", repacked(archive, add=[("work/out", str(outside)), ("work/out/file", None)])
    yield "leaves", repacked(archive, add=[("work/out", str(outside)), ("work/out/link", "x")])
    yield "is a link", repacked(archive, add=[("files/inbox/link", str(outside))])


async def test_a_bad_archive_is_refused_and_leaves_nothing(pool_at, archive, tmp_path):
    async with pool_at("a") as pool:
        await pool.session("chat").ask("walnut")
        await pool.session("chat").export(archive)
    bad, outside = tmp_path / "bad", tmp_path / "outside"
    outside.mkdir()
    async with pool_at("b") as pool:
        with pytest.raises(InvalidRequest, match="does not exist"):
            await pool.import_session(bad)
        for cause, data in bad_archives(archive, outside):
            bad.write_bytes(data)
            with pytest.raises(InvalidRequest, match=cause):
                await pool.import_session(bad)
            assert await pool.sessions() == await pool.sessions(closed=True) == []
            assert files_with("walnut", tmp_path / "b") == []
            assert [*pool.work_dir.glob("*"), *outside.iterdir()] == []
        assert (await (await pool.import_session(archive)).ask("{{recall}}")).text == "walnut"
    async with pool_at("c", {"other": Demo()}) as pool:
        with pytest.raises(InvalidRequest, match="needs the agent 'demo'"):
            await pool.import_session(archive)
