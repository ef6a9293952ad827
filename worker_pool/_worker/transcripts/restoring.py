"""Puts the state folder's copy of a transcript back where the CLI looks for it, before a resume."""

import json
import os
from contextlib import suppress
from dataclasses import replace

from bridge.tail import cursor_at, is_intact, parse_row
from worker_pool._ipc.protocol import Bookmark, Job, RunCli
from worker_pool._ipc.transcript_copy import BESIDE, TRANSCRIPT, originals
from worker_pool._system import files
from worker_pool._worker.drivers import driver_class
from worker_pool._worker.transcripts.follower import cursor_of, locate
from worker_pool._worker.transcripts.restored_paths import note_for_delete

MAX_HEADER_BYTES = 4 * 1024 * 1024


def find_copy(job: Job) -> str | None:
    """Return the path of the state folder's copy of the transcript, if there is one."""
    copy = os.path.join(job.transcript_copy, TRANSCRIPT)
    return copy if job.transcript_copy and files.is_regular(copy) else None


def restore_transcript(job: RunCli) -> RunCli:
    """Return the job with a bookmark for the transcript as it now is.

    An `OSError` must fail the start, since going on would give up a conversation that we have.
    """
    bookmark, copy = job.bookmark, find_copy(job)
    if not (bookmark and job.resumable and bookmark.driver == job.driver):
        return job
    found = locate(bookmark)
    _refuse_links(job, found)
    if copy and not (found and _size(found) >= min(bookmark.offset, _size(copy))):
        bookmark = _restore(job, replace(bookmark, path=found or bookmark.path), copy)
        found = locate(bookmark)
    if found:
        bookmark = _update_header(job, bookmark, found)
        with suppress(OSError):
            os.utime(found)  # Claude Code deletes old transcripts as it starts, even this one.
    return replace(job, bookmark=bookmark)


def relocate_transcript(job: RunCli, bookmark: Bookmark) -> RunCli | None:
    """Copy a transcript that the CLI did not find to where it looks now, as after a change of HOME.

    Return the job that resumes it there, or None if there is nothing else to try.
    """
    source = bookmark.path if driver_class(job.driver).resumes_from_transcript else None
    if not (source and job.transcript_copy and files.is_regular(source)):
        return None
    header = parse_row(_first_line(source)) or {}
    location = driver_class(job.driver).transcript_location(job, bookmark.conversation, header)
    if location is None or os.path.lexists(location[0]):
        return None
    path, pattern = location
    _refuse_links(job, source, path, originals(path)[BESIDE])
    note_for_delete(job.transcript_copy, path)
    # These are not links, because another pool may still use the old files.
    files.copy(originals(source)[BESIDE], originals(path)[BESIDE])
    files.copy(source, files.partial_path(path))
    os.replace(files.partial_path(path), path)
    return replace(job, bookmark=replace(bookmark, path=path, pattern=pattern))


def _restore(job: RunCli, bookmark: Bookmark, copy: str) -> Bookmark:
    first_line = _first_line(copy)
    location: tuple[str, str] | None
    if bookmark.path and os.path.isdir(os.path.dirname(bookmark.path)):
        location = bookmark.path, bookmark.pattern  # A wrapper command may have chosen this folder.
    else:
        header = parse_row(first_line) or {}
        location = driver_class(job.driver).transcript_location(job, bookmark.conversation, header)
    if location is None:
        return bookmark
    path, pattern = location
    _refuse_links(job, path)
    note_for_delete(job.transcript_copy, path)
    for name, original in originals(path).items():
        if name != TRANSCRIPT and not os.path.lexists(original):
            files.mirror(os.path.join(job.transcript_copy, name), original)
    if _size(path) <= _size(copy) or _first_line(path) != first_line:
        files.mirror(copy, path)
    return replace(bookmark, path=path, pattern=pattern)


def _refuse_links(job: RunCli, *paths: str | None) -> None:
    """A sandboxed agent can make a link to files that only the worker is able to reach."""
    for path in filter(None, paths):
        if files.leads_out_of(job.own_folder, path):
            problem = f"a symbolic link leads {path} out of the session's folder"
            raise PermissionError(f"{problem}: remove the link, or close the session")


def _update_header(job: RunCli, bookmark: Bookmark, path: str) -> Bookmark:
    """Rewrite the transcript if its driver needs another first row, and move the cursor too."""
    old_line = _first_line(path)
    old = parse_row(old_line) or {}
    new = driver_class(job.driver).current_header(job, bookmark.conversation, old)
    if new == old:
        return bookmark
    new_line = json.dumps(new, separators=(",", ":")).encode() + b"\n"
    was_in_step = is_intact(path, cursor_of(bookmark))
    with open(path, "rb") as reader, files.replacing(path) as writer:
        writer.write(new_line)
        reader.seek(len(old_line))
        files.copy_bytes(reader, writer)
    if bookmark.offset < len(old_line) or not was_in_step:
        return bookmark
    growth = len(new_line) - len(old_line)
    offset, counted_to = bookmark.offset + growth, max(0, bookmark.counted_to + growth)
    check = cursor_at(path, offset).check
    return replace(bookmark, offset=offset, check=check, counted_to=counted_to)


def _first_line(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.readline(MAX_HEADER_BYTES)


def _size(path: str) -> int:
    return os.path.getsize(path) if os.path.exists(path) else 0
