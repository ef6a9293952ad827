"""Decides whether a CLI resumes its conversation, and whether earlier turns are then missing."""

import json
import os
from collections.abc import Callable

from bridge.files import open_plain
from bridge.tail import cursor_at, is_intact, parse_row
from worker_pool._agents import kind_of
from worker_pool._ipc.protocol import Bookmark, FromWorker, RunCli
from worker_pool._records import record, replace
from worker_pool._system import copying
from worker_pool._system.tree import Tree
from worker_pool._worker.drivers import driver_class
from worker_pool._worker.drivers.base import ConversationOpened, Driver
from worker_pool._worker.transcripts.follower import cursor_of, has_context, lacks_turns, locate
from worker_pool._worker.transcripts.matcher import TurnMatcher

Report = Callable[[FromWorker], None]

MAX_HEADER_BYTES = 4 * 1024 * 1024


@record
class ResumePlan:
    bookmark: Bookmark | None
    """The conversation to resume, with its cursor at the end. None starts a fresh one."""
    loss: str | None = None
    """Why a fresh start loses earlier turns, if there were any."""


def plan_resume(job: RunCli, report: Report) -> ResumePlan:
    """Report the turns that are still unread in the transcript, and decide how to start."""
    if job.bookmark is None:
        return ResumePlan(None)
    if job.bookmark.driver != job.driver:
        return start_afresh(job.bookmark, "the session's agent is now another CLI")
    if not job.resumable:
        return start_afresh(job.bookmark, "the agent has resumable=False")
    bookmark = _catch_up(_update_header(job, job.bookmark), report)
    # A transcript that we can't find may only have moved, so the CLI is asked before we give up.
    return ResumePlan(bookmark if bookmark.path or has_context(bookmark) else None)


def start_afresh(old: Bookmark, reason: str) -> ResumePlan:
    return ResumePlan(None, reason if has_context(old) else None)


def open_bookmark(
    driver: Driver, plan: ResumePlan, opened: ConversationOpened, report: Report
) -> tuple[Bookmark, str | None]:
    """Return the bookmark of the opened conversation, and why it lacks earlier turns if it does."""
    job = driver.job
    fresh = Bookmark(
        job.driver, opened.conversation, opened.pattern, turn_ids=[], folder=job.folder
    )
    if (old := plan.bookmark) is None:
        return fresh, plan.loss
    if old.conversation != opened.conversation:
        return fresh, start_afresh(old, "the CLI opened another conversation").loss
    bookmark = replace(old, pattern=opened.pattern)
    if old.path is None or old.pattern != opened.pattern:
        bookmark = _catch_up(bookmark, report)
    if not driver.resumes_from_transcript:
        start = bookmark if bookmark.path else replace(bookmark, offset=0, check=0)
        return replace(start, incomplete=False, late_rows={}), opened.missing
    if bookmark.path is None:
        return fresh, start_afresh(old, "its transcript is gone").loss
    loss = opened.missing
    if lacks_turns(bookmark):
        loss = loss or "its transcript was cut short, or the CLI could not write to it"
    return replace(bookmark, incomplete=False, late_rows={}), loss


def _update_header(job: RunCli, bookmark: Bookmark) -> Bookmark:
    """Rewrite the transcript if its driver needs another first row, and move the cursor too."""
    if not (path := locate(bookmark)):
        return bookmark
    with open_plain(path) as reader:
        old_line = reader.readline(MAX_HEADER_BYTES)
        old = parse_row(old_line) or {}
        if (new := driver_class(job.driver).current_header(job, old)) == old:
            return bookmark
        new_line = json.dumps(new, separators=(",", ":")).encode() + b"\n"
        was_in_step = is_intact(path, cursor_of(bookmark))
        with Tree(job.folder) as tree, tree.replacing(os.path.relpath(path, job.folder)) as writer:
            writer.write(new_line)
            copying.copy_data(reader, writer, start=len(old_line))
    if bookmark.offset < len(old_line) or not was_in_step:
        return bookmark
    growth = len(new_line) - len(old_line)
    offset, counted_to = bookmark.offset + growth, max(0, bookmark.counted_to + growth)
    check = cursor_at(path, offset).check
    return replace(bookmark, offset=offset, check=check, counted_to=counted_to)


def _catch_up(bookmark: Bookmark, report: Report) -> Bookmark:
    """Return the bookmark at the end of its transcript, with no path if there is no transcript."""
    matcher = TurnMatcher(kind_of(bookmark.driver).format, bookmark, report)
    matcher.catch_up()
    return matcher.bookmark if matcher.has_transcript else replace(matcher.bookmark, path=None)
