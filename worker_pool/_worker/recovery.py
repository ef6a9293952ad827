"""The job of a worker with no CLI: it replays the last worker's results, and reads on."""

from worker_pool._agents import kind_of
from worker_pool._ipc.protocol import (
    Bookmark,
    ExitReport,
    FromWorker,
    Log,
    Recover,
    ResultReport,
    TurnResult,
)
from worker_pool._records import replace
from worker_pool._worker.drivers import driver_class
from worker_pool._worker.host_link import HostLink
from worker_pool._worker.lock import SessionLock
from worker_pool._worker.notes import noted_result
from worker_pool._worker.result_log import replay
from worker_pool._worker.transcripts.expected import ExpectedTurn
from worker_pool._worker.transcripts.matcher import TurnMatcher


def recover(host: HostLink, lock: SessionLock, job: Recover) -> ExitReport:
    found_clean = (left := lock.read()) is not None and not left.tree_alive
    key = job.key if lock.take_over_turn(job.key, job.steers) else None
    notes, bookmark = lock.notes, job.bookmark
    steers = notes.steers if key else {}
    exit_report = ExitReport(
        unwritten=key is None,
        unwritten_steers=[one for one in job.steers if one not in steers],
        found_clean=found_clean,
    )
    if bookmark is None:
        return exit_report
    settings = bookmark.settings if notes.settings is None else notes.settings
    bookmark = replace(bookmark, settings=settings)
    for logged in replay(job.lock_path, bookmark):
        host.send(logged)
        bookmark = logged.bookmark or bookmark
        key = None if logged.key == key else key
    noted = noted_result(notes) if key else None
    replied = noted is not None and noted.outcome == "replied"

    unsaved = False

    def for_host(read: Bookmark) -> Bookmark:
        return replace(read, incomplete=read.incomplete or unsaved)

    def report(found: FromWorker) -> None:
        nonlocal unsaved
        if isinstance(found, ResultReport):
            result = (
                _merge_results(found.result, noted) if found.prompted and noted else found.result
            )
            unsaved |= result.text != found.result.text
            read = found.bookmark and for_host(found.bookmark)
            found = replace(found, result=result, bookmark=read)
        host.send(found)

    matcher = TurnMatcher(kind_of(bookmark.driver).format, bookmark, report)
    try:
        driver_class(bookmark.driver).complete_transcript(bookmark, key)
    except OSError as error:
        if key:
            raise  # The turn may have an answer, so another recovery worker must try again.
        host.send(Log(f"an unprompted turn may be lost in recovery: {error.strerror}"))
    if key:
        joined = set(notes.joined)
        matcher.expected = ExpectedTurn(key, job.dispatch_time, notes.compaction, steers, joined)
    matcher.collect_last(answered_row=notes.answered_row, completed=replied)
    bookmark = for_host(matcher.bookmark)
    if key and noted and matcher.expected:
        if replied:
            host.send(Log("a finished answer is missing from the transcript"))
            bookmark = replace(bookmark, incomplete=True)
        if noted.text or not replied:
            unsure = [one for one in steers if one not in notes.joined]
            host.send(ResultReport(key, True, noted, bookmark, notes.joined, unsure))
    return replace(exit_report, bookmark=bookmark)


def _merge_results(read: TurnResult, noted: TurnResult) -> TurnResult:
    """The noted result comes from the CLI's end event too, but it may lack all or some text."""
    if not read.text.endswith(noted.text):
        return noted
    if read.outcome == "replied":
        return replace(read, usage=noted.usage or read.usage)
    return read if noted.outcome == "replied" else noted
