"""The job of a worker with no CLI, which finds out what became of the last generation's turn."""

from dataclasses import replace

from worker_pool._ipc.protocol import (
    ExitReport,
    FromWorker,
    Log,
    Recover,
    TurnFinished,
    TurnResult,
)
from worker_pool._worker.drivers import DRIVERS
from worker_pool._worker.host_link import HostLink
from worker_pool._worker.lock import SessionLock
from worker_pool._worker.notes import result_from_note
from worker_pool._worker.transcripts.expected import ExpectedTurn
from worker_pool._worker.transcripts.matcher import TurnMatcher


def recover(host: HostLink, lock: SessionLock, job: Recover) -> ExitReport:
    key = job.key if lock.take_over_turn(job.key, job.steers) else None
    notes, bookmark = lock.notes, job.bookmark
    steers = notes.steers if key else {}
    exit_report = ExitReport(
        unwritten=key is None, unwritten_steers=[one for one in job.steers if one not in steers]
    )
    if bookmark is None:
        return exit_report
    if notes.settings is not None:
        bookmark = replace(bookmark, settings=notes.settings)
    noted = result_from_note(notes.ending) if key else None
    replied = noted is not None and noted.outcome == "replied"

    def report(found: FromWorker) -> None:
        if isinstance(found, TurnFinished) and found.prompted and noted:
            found = replace(found, result=_better(found.result, noted))
        host.send(found)

    matcher = TurnMatcher(DRIVERS[bookmark.driver].format, bookmark, report)
    if key:
        DRIVERS[bookmark.driver].complete_transcript(bookmark)
        joined = set(notes.joined)
        matcher.expected = ExpectedTurn(key, job.dispatch_time, notes.compaction, steers, joined)
    matcher.collect_last(completed=replied)
    bookmark = matcher.bookmark
    if key and noted and matcher.expected:
        if replied:
            host.send(Log("a finished answer is missing from the transcript"))
            bookmark = replace(bookmark, incomplete=True)
        if noted.text or not replied:
            unsure = [one for one in steers if one not in notes.joined]
            host.send(TurnFinished(key, True, noted, bookmark, notes.joined, unsure))
    return replace(exit_report, bookmark=bookmark)


def _better(read: TurnResult, noted: TurnResult) -> TurnResult:
    """The last worker also had the CLI's end event, but it noted a text only if that was short."""
    if noted.text:
        return noted
    if read.outcome == "replied":
        return replace(read, usage=noted.usage or read.usage)
    return read if noted.outcome == "replied" else noted
