"""A host that is out of descriptors can't look at its workers, and must not take them for dead."""

import asyncio
import errno
import os
import resource
import tempfile
from contextlib import contextmanager

import pytest

from tests.support.contract import said
from tests.support.faults import HASTY, gone
from tests.support.processes import freeze, is_alive
from worker_pool import StoreError
from worker_pool._host.processes import link
from worker_pool._system.processes import Process


@contextmanager
def out_of_descriptors():
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (0, limits[1]))
    try:
        with pytest.raises(OSError, match="Too many open files"):
            os.pipe()
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


async def test_a_worker_and_its_approval_outlast_the_hosts_checks(make_pool, monkeypatch, system):
    monkeypatch.setattr(link, "CHECK_PROCESS_EVERY_S", 0.01)
    asked, answer, checks = asyncio.Event(), asyncio.Future(), asyncio.Semaphore(0)

    async def approver(request):
        asked.set()
        return await answer

    async with make_pool(approver=approver) as pool:
        chat = pool.session("chat")
        turn = await chat.submit("go {{tool:true}}")
        await asked.wait()
        before, is_running = await chat.info(), Process.is_running
        monkeypatch.setattr(
            Process, "is_running", lambda self: checks.release() or is_running(self)
        )
        with out_of_descriptors():
            async with asyncio.timeout(20):
                for _ in range(3):
                    await checks.acquire()
            during = await chat.info()
            assert (during.state, during.memory_bytes) == (before.state, None)
            answer.set_result(True)
            assert (await turn).outcome == "replied"
        assert (await chat.info()).worker_pid == before.worker_pid


async def test_a_kill_that_is_due_meanwhile_is_sent_once_there_are_descriptors(make_pool, system):
    async with make_pool(**HASTY) as pool:
        chat = pool.session("chat")
        await chat.ask("hello")
        freeze(worker := (await chat.info()).worker_pid)
        with out_of_descriptors():
            suspending = asyncio.create_task(chat.suspend())
            await asyncio.wait([suspending], timeout=2 * HASTY["sigkill_after_s"])
        assert is_alive(worker), "a pid that can't be checked may be another process by now"
        await gone(worker)
        await suspending
        assert said(await chat.ask("{{recall}}")) == ("replied", "hello")


@pytest.mark.parametrize("call", ["fork", "rewind", "export"])
async def test_a_call_that_copies_files_is_refused_and_can_be_made_again(call, make_pool, tmp_path):
    async with make_pool() as pool:
        chat = pool.session("chat")
        await chat.ask("walnut")
        await chat.ask("pecan", turn_id="last")
        await chat.suspend()
        argument = {"fork": "copy", "rewind": "last", "export": tmp_path / "archive"}[call]
        with out_of_descriptors(), pytest.raises(StoreError):
            await getattr(chat, call)(argument)
        result = await getattr(chat, call)(argument)
        recalled = (await (result or chat).ask("{{recall}}")).text
        assert recalled == ("walnut" if call == "rewind" else "walnut\npecan")


async def test_what_a_failed_fork_could_not_erase_keeps_no_id_in_use(make_pool, monkeypatch):
    def fail(*_):
        raise OSError(errno.EMFILE, "Too many open files")

    async with make_pool() as pool:
        chat = pool.session("chat")
        await chat.ask("walnut")
        with monkeypatch.context() as failing, pytest.raises(StoreError):
            failing.setattr("worker_pool._branching.forking.copy_files", fail)
            failing.setattr("worker_pool._system.tree.remove", fail)
            await chat.fork("copy")
        assert (await (await chat.fork("copy")).ask("{{recall}}")).text == "walnut"


async def test_a_start_with_tools_is_tried_again_if_no_folder_could_be_made(make_pool, monkeypatch):
    async def ping() -> str:
        return "pong"

    def fail_once(**_):
        monkeypatch.setattr(tempfile, "mkdtemp", works)
        raise OSError(errno.EMFILE, "Too many open files")

    works = tempfile.mkdtemp
    async with make_pool(tools=[ping]) as pool:
        monkeypatch.setattr(tempfile, "mkdtemp", fail_once)
        assert (await pool.session("chat").ask("{{call:ping}}")).text == "pong"


async def test_starts_that_fail_meanwhile_leave_no_temporary_folder(
    make_pool, monkeypatch, tmp_path
):
    (temporary := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    async with make_pool() as pool:
        chat = pool.session("chat")
        await chat.ask("hello")
        await chat.suspend()
        with out_of_descriptors():
            assert (await chat.ask("hello")).error.code == "start_failed"
        assert (await chat.ask("{{recall}}")).text == "hello"
    assert list(temporary.iterdir()) == []
