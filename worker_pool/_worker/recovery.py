"""The job of a worker with no CLI: find out what became of the last generation's turn."""

from worker_pool._ipc.messages import Ending, Farewell, Recover, Report, TurnOver
from worker_pool._worker.drivers import DRIVERS
from worker_pool._worker.lock import SessionLock
from worker_pool._worker.parent import Parent
from worker_pool._worker.replies import Expected, Replies


def recover(parent: Parent, lock: SessionLock, job: Recover) -> Farewell:
    key = job.key if lock.take_over_turn(job.key) else None
    noted = Ending(**lock.notes.ending) if key and lock.notes.ending else None

    def report(found: Report) -> None:
        if isinstance(found, TurnOver) and found.asked and noted:
            found = TurnOver(found.key, True, _better(found.ending, noted), found.bookmark)
        parent.send(found)

    if job.bookmark is None:
        return Farewell(unwritten=key is None)
    replies = Replies(DRIVERS[job.bookmark.driver].format, job.bookmark, report)
    if key:
        replies.expected = Expected(key, job.dispatch_time)
    replies.collect_last(finished=bool(noted and noted.outcome == "replied"))
    if key and replies.expected and noted and (noted.text or noted.outcome != "replied"):
        parent.send(TurnOver(key, True, noted, replies.bookmark))
    return Farewell(replies.bookmark, unwritten=key is None)


def _better(read: Ending, noted: Ending) -> Ending:
    """The last worker also heard the CLI's end event, but noted only a short text."""
    if read.outcome != "replied":
        return noted if noted.text or noted.outcome != "replied" else read
    return Ending(read.outcome, read.text, usage=noted.usage or read.usage)
