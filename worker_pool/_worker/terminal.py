"""placeholder"""

from worker_pool._ipc.messages import AttendTerminal, Farewell
from worker_pool._worker.lock import SessionLock
from worker_pool._worker.parent import Parent


def attend(parent: Parent, lock: SessionLock, job: AttendTerminal) -> Farewell:
    raise NotImplementedError
