"""The result log gives back what the host has not committed, through damage and a full disk."""

import errno
import os
from dataclasses import replace

import pytest

from worker_pool._ipc.protocol import Bookmark, ResultReport, TurnResult
from worker_pool._worker.result_log import RESERVED_BYTES, ResultLog, replay

START = Bookmark("claude", "conversation", "pattern")
FIRST_FORMAT = (
    '{"key":"k1","prompted":true,"result":{"outcome":"replied","text":"one","later":1},"later":1,'
    '"joined":[],"maybe_joined":[],"conversation":"conversation",'
    '"position":{"results":1,"offset":10,"later":1}}\n'
)


def result(number, text):
    after = replace(START, results=number, offset=10 * number)
    return ResultReport(f"k{number}", True, TurnResult("replied", text), after)


@pytest.fixture
def lock(tmp_path):
    return str(tmp_path / "1.lock")


@pytest.fixture
def file(tmp_path):
    return tmp_path / "1.results"


def test_only_what_follows_the_hosts_bookmark_is_replayed(lock):
    log, results = ResultLog(lock), [result(1, "one"), result(2, "two \ud800")]
    for one in (results[0], result(2, "replaced"), result(3, "replaced"), results[1]):
        log.append(one)
    assert replay(lock, START) == results
    assert replay(lock, results[0].bookmark) == results[1:]
    assert replay(lock, replace(START, conversation="another")) == []


def test_the_log_is_erased_once_all_of_it_is_committed(lock, file):
    log = ResultLog(lock)
    log.append(result(1, "long " * 10_000))
    log.append(result(2, "two"))
    log.committed(1)
    assert len(replay(lock, START)) == 2
    log.committed(2)
    assert file.read_bytes() == bytes(RESERVED_BYTES)


def test_a_torn_entry_hides_only_itself_and_unknown_keys_are_ignored(lock, file):
    file.write_text(FIRST_FORMAT + FIRST_FORMAT[:50] + "\0" * 100)
    assert replay(lock, START) == [result(1, "one")]


def test_a_full_disk_has_room_for_a_short_result_and_leaves_no_hole(lock, monkeypatch):
    log, pwrite = ResultLog(lock), os.pwrite

    def within_the_file(fd, data, offset):
        if (room := os.fstat(fd).st_size - offset) <= 0:
            raise OSError(errno.ENOSPC, "No space left on device")
        return pwrite(fd, data[:room], offset)

    results = [result(1, "short"), result(2, "long " * 10_000), result(3, "short")]
    with monkeypatch.context() as full_disk:
        full_disk.setattr(os, "pwrite", within_the_file)
        for one in results:
            log.append(one)
    assert replay(lock, START) == results[:1]
    log.flush()
    assert replay(lock, START) == results
