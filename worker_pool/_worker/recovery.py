"""The job of a worker with no CLI: find out what became of the last generation's turn."""

from worker_pool._ipc.protocol import ExitReport, FromWorker, Recover, TurnFinished, TurnResult
from worker_pool._worker.drivers import DRIVERS
from worker_pool._worker.host_link import HostLink
from worker_pool._worker.lock import SessionLock
from worker_pool._worker.transcripts.matcher import ExpectedTurn, TurnMatcher


def recover(host: HostLink, lock: SessionLock, job: Recover) -> ExitReport:
    key = job.key if lock.take_over_turn(job.key) else None
    noted = TurnResult(**lock.notes.ending) if key and lock.notes.ending else None

    def report(found: FromWorker) -> None:
        if isinstance(found, TurnFinished) and found.prompted and noted:
            found = TurnFinished(found.key, True, _better(found.result, noted), found.bookmark)
        host.send(found)

    if job.bookmark is None:
        return ExitReport(unwritten=key is None)
    matcher = TurnMatcher(DRIVERS[job.bookmark.driver].format, job.bookmark, report)
    if key:
        matcher.expected = ExpectedTurn(key, job.dispatch_time)
    matcher.collect_last(finished=bool(noted and noted.outcome == "replied"))
    if key and matcher.expected and noted and (noted.text or noted.outcome != "replied"):
        host.send(TurnFinished(key, True, noted, matcher.bookmark))
    return ExitReport(matcher.bookmark, unwritten=key is None)


def _better(read: TurnResult, noted: TurnResult) -> TurnResult:
    """The last worker also heard the CLI's end event, but noted only a short text."""
    if read.outcome != "replied":
        return noted if noted.text or noted.outcome != "replied" else read
    return TurnResult(read.outcome, read.text, usage=noted.usage or read.usage)
