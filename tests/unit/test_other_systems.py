"""What the pool assumes of macOS, which is imitated here."""

import fcntl
import os
import sys

import psutil
import pytest

from worker_pool._store import connection
from worker_pool._store.folder import Folder
from worker_pool._system import files, processes


def test_a_step_of_the_clock_changes_no_identity(monkeypatch):
    """On macOS, psutil then shifts each start time and the boot time."""
    monkeypatch.setattr(processes, "LINUX", False)
    me, boot = processes.myself(), processes.boot_id.__wrapped__()
    create_time, boot_time = psutil.Process.create_time, psutil.boot_time()
    monkeypatch.setattr(psutil.Process, "create_time", lambda self: create_time(self) + 3600)
    monkeypatch.setattr(psutil, "boot_time", lambda: boot_time + 3600)
    assert me.is_running() and processes.boot_id.__wrapped__() == boot
    assert not processes.Process(me.pid, processes.Process.find(os.getppid()).started).exists()


@pytest.mark.parametrize("is_supported", [True, False])
def test_a_sync_empties_the_drives_cache_where_it_can(monkeypatch, tmp_path, is_supported):
    def control(fd, command):
        calls.append(command)
        if not is_supported:
            raise OSError("not supported")

    calls = []
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", "full", raising=False)
    monkeypatch.setattr(fcntl, "fcntl", control)
    monkeypatch.setattr(os, "fsync", lambda fd: calls.append("plain"))
    with files.DurableFile(tmp_path / "file"):
        pass
    files.sync_folder(tmp_path)
    assert calls == (["full"] if is_supported else ["full", "plain"]) * 2


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has syncfs")
@pytest.mark.parametrize(("release", "is_used"), [("5.7.19-generic", False), ("5.10.0", True)])
def test_a_whole_file_system_is_synced_only_where_that_reports_failures(
    monkeypatch, release, is_used
):
    monkeypatch.setattr(os, "uname", lambda: os.uname_result(("", "", release, "", "")))
    with open("/proc/self/stat") as on_no_disk:
        assert files.sync_file_system(on_no_disk.fileno()) is is_used


def test_the_store_asks_sqlite_for_the_same(tmp_path):
    db = connection.connect(Folder(tmp_path))
    assert db.execute("PRAGMA fullfsync").fetchone()[0] == 1
    db.close()
