"""Reaches the worker that an earlier host left running."""

import fcntl
import socket

from worker_pool._ipc.beside_lock import socket_path
from worker_pool._ipc.protocol import Attach
from worker_pool._records import record
from worker_pool._system import processes
from worker_pool._system.processes import Process
from worker_pool._system.sockets import address_of


@record
class Orphan:
    process: Process
    """The worker that the store names. It may have ended long ago, or be another folder's."""
    lock_path: str
    attach: Attach

    def holds_session(self) -> bool:
        try:
            with open(self.lock_path, "rb") as lock:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
                fcntl.flock(lock, fcntl.LOCK_UN)  # A child that the host forks now would keep it.
        except OSError as error:
            return isinstance(error, BlockingIOError) and self.process.is_running()
        return False

    def connect(self) -> socket.socket | None:
        """Return None if nobody listens, as before the worker has missed its last host.

        Raise `OSError` if there is no point in trying again.
        """
        pipe = socket.socket(socket.AF_UNIX)
        try:
            pipe.setblocking(False)
            with address_of(socket_path(self.lock_path)) as address:
                pipe.connect(address)
            # An agent with no sandbox could have put a socket of its own in the worker's place.
            if processes.peer(pipe) != self.process:
                raise PermissionError("another process than the worker is listening")
        except OSError as error:
            pipe.close()
            if isinstance(error, FileNotFoundError | ConnectionRefusedError | BlockingIOError):
                return None
            raise
        return pipe
