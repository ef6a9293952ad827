"""Checks the state folder and the work folder. It changes neither, so a pool may be running."""

import os
import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import psutil

from worker_pool._cli.doctor.finding import Finding
from worker_pool._cli.text import size

STATE = "state folder"
TOO_LITTLE_BYTES = 10_000_000
"""The pool keeps about this much in reserve, or a quarter of a small disk."""
LITTLE_BYTES = 200_000_000
REMOTE_TYPES = ("nfs", "cifs", "smb", "afpfs", "afs", "9p", "ceph", "glusterfs", "lustre", "webdav")
REMOTE_FUSE_TYPES = ("sshfs", "s3fs", "gcsfuse", "rclone", "glusterfs", "ceph")
IN_MEMORY_TYPES = ("tmpfs", "ramfs")


def check_all(state_dir: Path, work_dir: Path | None) -> Iterator[Finding]:
    yield (rights := _check_rights(STATE, state_dir))
    if rights.status != "problem":
        yield _check_space(state_dir)
        yield _check_file_system(state_dir)
        if (state_dir / "pool.db").exists():
            yield _check_store(state_dir / "pool.db")
    if work_dir:
        yield _check_rights("work folder", work_dir)


def _nearest_existing(path: Path) -> Path:
    return next(one for one in (path, *path.parents) if os.path.lexists(one))


def _check_rights(subject: str, folder: Path) -> Finding:
    existing = _nearest_existing(folder)
    cure = "run the pool as the folder's owner, or name a folder that this user can write to"
    try:
        tempfile.TemporaryFile(dir=existing).close()
    except OSError as error:
        message = f"nothing can be written in {existing}: {error.strerror}"
        return Finding(subject, "rights", "problem", message, cure)
    if existing != folder:
        return Finding(subject, "rights", "ok", f"{folder} can be created")
    if subject == STATE:
        # A pool sets its folder's mode when it opens, which only the owner may do.
        if os.geteuid() not in (0, folder.stat().st_uid):
            return Finding(subject, "rights", "problem", f"{folder} is another user's", cure)
        for path in folder.glob("pool.*"):
            if not os.access(path, os.R_OK | os.W_OK):
                return Finding(subject, "rights", "problem", f"{path} can't be written", cure)
    return Finding(subject, "rights", "ok", f"{folder} can be written")


def _check_space(folder: Path) -> Finding:
    disk = shutil.disk_usage(_nearest_existing(folder))
    message, cure = f"{size(disk.free)} free", "free some space, or use a larger disk"
    if disk.free < min(TOO_LITTLE_BYTES, disk.total / 3):
        return Finding(STATE, "space", "problem", f"{message}, so prompts may be refused", cure)
    if disk.free < LITTLE_BYTES:
        return Finding(STATE, "space", "warning", f"only {message}", cure)
    return Finding(STATE, "space", "ok", message)


def _check_file_system(folder: Path) -> Finding:
    real = _nearest_existing(folder).resolve()
    # Of two mounts on one path the later one is in effect, and `max` keeps the first of equals.
    mounts = [
        m for m in psutil.disk_partitions(all=True)[::-1] if real.is_relative_to(m.mountpoint)
    ]
    if not mounts:
        return Finding(STATE, "disk", "skipped", "its file system is not among the mounts")
    return judge_file_system(max(mounts, key=lambda mount: len(mount.mountpoint)).fstype)


def judge_file_system(kind: str) -> Finding:
    cure = "put the state folder on a local disk"
    if kind.startswith(REMOTE_TYPES) or kind.removeprefix("fuse.").startswith(REMOTE_FUSE_TYPES):
        message = f"{kind} is a network file system, where SQLite's log and the locks are unsafe"
        return Finding(STATE, "disk", "problem", message, cure)
    if kind in IN_MEMORY_TYPES:
        message = f"{kind} is in memory, so a reboot erases every session"
        return Finding(STATE, "disk", "warning", message, cure)
    return Finding(STATE, "disk", "ok", f"{kind} is local")


def open_store(path: Path) -> sqlite3.Connection:
    # Without a log there is no writer, and `immutable` keeps SQLite from creating a log.
    mode = "mode=ro" if Path(f"{path}-wal").exists() else "immutable=1"
    return sqlite3.connect(f"{path.as_uri()}?{mode}", uri=True)


def _check_store(path: Path) -> Finding:
    try:
        with closing(open_store(path)) as db:
            ((verdict,),) = db.execute("PRAGMA quick_check(1)")
    except sqlite3.Error as error:
        verdict = str(error)
    if verdict == "ok":
        return Finding(STATE, "store", "ok", f"{path.name} passes SQLite's check")
    message = f"{path} can't be read: {verdict}"
    return Finding(STATE, "store", "problem", message, "restore it, or move the whole folder away")
