"""Says where Codex keeps a thread's transcript, or rollout, and what its first row must hold."""

import glob
import os
import re

from bridge.tail import Row
from worker_pool._ipc.protocol import RunCli
from worker_pool._worker.drivers.programs import home_folder

TIME = re.compile(r"(\d{4})-(\d\d)-(\d\d)T(\d\d):(\d\d):(\d\d)")
ANY_TIME = "2025-01-01T00:00:00"


def patterns(home: str, thread_id: str) -> list[str]:
    """Return globs for the thread's rollout, in each folder that Codex may keep it in."""
    name = f"rollout-*-{glob.escape(thread_id)}.jsonl"
    folders = ("sessions/*/*/*", "archived_sessions")
    return [f"{glob.escape(home)}/{folder}/{name}" for folder in folders]


def location(job: RunCli, thread_id: str, header: Row) -> str:
    """Return a path at which this job's Codex finds the thread. It searches by the file's name."""
    home = os.path.join(job.cwd, job.env.get("CODEX_HOME") or f"{home_folder(job.env)}/.codex")
    began = TIME.match(str(header.get("timestamp"))) or TIME.match(ANY_TIME)
    assert began
    name = f"rollout-{began[0].replace(':', '-')}-{thread_id}.jsonl"
    return os.path.join(home, "sessions", *began.groups()[:3], name)


def with_thread_id(header: Row, thread_id: str) -> Row:
    """Return the first row for a thread that was imported under a new id."""
    meta = header.get("payload")
    if header.get("type") != "session_meta" or not isinstance(meta, dict):
        return header
    ids = {key: thread_id for key in ("id", "session_id") if meta.get(key) == meta.get("id")}
    return header | {"payload": meta | ids}
